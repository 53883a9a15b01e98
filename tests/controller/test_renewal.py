"""At every step of a renewal, the published bundle trusts what each replica serves."""

import base64
import contextlib
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from agent.controller.api import ApiError
from agent.controller.renewal import SERVE_AFTER, WITHDRAW_AFTER, Renewal
from tests.controller.objects import metadata
from tests.controller.stand_in import WEBHOOKS

HOST = "drain-agent.system.svc"
LIFETIME = timedelta(minutes=60)
DUE = 40 * 60 + 1


class World:
    def __init__(self, stand_in, cluster, lifetime=LIFETIME):
        self.stand_in, self.began = stand_in, datetime.now(UTC)
        self.replicas = [Renewal(cluster, "system", "drain-agent", lifetime) for _ in range(2)]

    async def step(self, seconds, *indexes):
        """Let these replicas take a step, and check all of them after each."""
        for index in indexes or (0, 1):
            await self.replicas[index].step(self.began + timedelta(seconds=seconds), seconds)
            self.served()

    def served(self):
        return [
            shake_hands(each.context, self.stand_in.bundle) if each.expiry else None for each in self.replicas
        ]

    @property
    def authorities(self):
        return self.stand_in.bundle.count(b"BEGIN CERTIFICATE")


def shake_hands(server_context, bundle):
    """Return the server's certificate, as a strict client that trusts only `bundle` accepts it."""
    context = ssl.create_default_context(cadata=bundle.decode())
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    sides = (
        context.wrap_bio(down, up, server_hostname=HOST),
        server_context.wrap_bio(up, down, server_side=True),
    )
    for side in sides * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return sides[0].getpeercert(binary_form=True)


@pytest.fixture
async def world(stand_in, cluster):
    world = World(stand_in, cluster)
    await world.step(0)
    assert world.served() == [None, None]
    await world.step(SERVE_AFTER)
    return world


async def test_a_renewal_publishes_both_authorities_before_either_replica_changes(world):
    old, same = world.served()
    assert old == same is not None
    await world.step(DUE - 5)
    assert world.authorities == 1
    await world.step(DUE, 0)
    assert (world.authorities, world.served()) == (2, [old, old])
    await world.step(DUE + SERVE_AFTER)
    new, lagging = world.served()
    assert new != old == lagging
    await world.step(DUE + 2 * SERVE_AFTER)
    await world.step(DUE + WITHDRAW_AFTER)
    assert (world.authorities, world.served()) == (1, [new, new])


@pytest.mark.parametrize("damage", [None, {}, {"tls.crt": "Zm9v", "tls.key": "Zm9v", "ca.crt": "Zm9v"}])
async def test_a_deleted_or_damaged_secret_is_replaced_with_no_gap(world, stand_in, damage):
    old = world.served()[0]
    secret = stand_in.objects["secrets"]["drain-agent"]
    stand_in.delete("secrets", secret) if damage is None else stand_in.put(
        "secrets", secret | {"data": damage}
    )
    await world.step(10)
    await world.step(10 + SERVE_AFTER)
    assert len({old, *world.served()}) == 2


async def test_a_bundle_that_an_upgrade_wiped_is_published_again(world, stand_in):
    bundle = stand_in.bundle
    stand_in.objects[WEBHOOKS]["drain-agent"]["webhooks"][0]["clientConfig"] = {"caBundle": "Cg=="}
    await world.step(10)
    assert stand_in.bundle == bundle


async def test_a_certificate_whose_authority_cannot_be_published_is_not_served(world, stand_in):
    before = world.served()
    for seconds in (DUE, DUE + 60):
        stand_in.faults["patch", WEBHOOKS] = [403]
        with pytest.raises(ApiError):
            await world.step(seconds, 0)
    await world.step(DUE + 120, 0)
    assert world.served() == before


async def test_an_external_certificate_is_published_and_never_written(stand_in, cluster):
    world = World(stand_in, cluster, lifetime=None)
    await world.step(0)
    seen = set()
    for seconds in (10, 20):
        authority = trustme.CA()
        pair = authority.issue_cert(HOST)
        files = {
            "ca.crt": authority.cert_pem,
            "tls.crt": pair.cert_chain_pems[0],
            "tls.key": pair.private_key_pem,
        }
        data = {key: base64.b64encode(blob.bytes()).decode() for key, blob in files.items()}
        stand_in.put("secrets", {"metadata": metadata("drain-agent", "system"), "data": data})
        await world.step(seconds)
        await world.step(seconds + SERVE_AFTER)
        seen.update(world.served())
    assert len(seen - {None}) == 2
    assert [call for call in stand_in.calls if call[:2] == ("patch", "secrets")] == []
