"""A real Consul behind a proxy that loses, delays and refuses."""

import asyncio
import dataclasses
import itertools
import random
from unittest import mock

import aiohttp
import pytest

from agent.config.consul_variables import read_endpoint
from agent.consul import client, reconciler
from agent.consul.errors import ConsulError
from agent.consul.repeater import MAX_BACKOFF, backoff
from tests.support.faults import Hold, Lag, Reply, answer, applied_then, hang, reset
from tests.support.net import free_port, until

WEB = {"CONSUL_SERVICE": "web", "CONSUL_SERVICE_ID": "web-1"}
LOST_REPLIES = pytest.mark.parametrize("lost", [answer(504), reset, hang], ids=["504", "reset", "silence"])


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(client, "REQUEST_TIMEOUT", 1.0)


@pytest.fixture
def patient(monkeypatch):
    """No timer comes to the rescue: only an event can make the agent act."""
    monkeypatch.setattr(client, "REQUEST_TIMEOUT", 600)
    monkeypatch.setattr(reconciler, "INTERVAL", 600)
    monkeypatch.setattr(reconciler, "QUICK_INTERVAL", 600)


@LOST_REPLIES
async def test_a_registration_whose_reply_is_lost_is_found_by_reading_back(
    consul, proxy, discover, offered, impatient, lost
):
    proxy.inject(applied_then(lost), "service/register")
    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    assert list(consul.services()) == ["web-1"]
    assert sum(n for (operation, _), n in discovery.requests.items() if operation == "register") == 1
    closing = asyncio.create_task(discovery.close(30))
    await until(lambda: not consul.services())
    closing.cancel()


@LOST_REPLIES
async def test_a_deregistration_whose_reply_is_lost_is_still_confirmed(
    consul, proxy, discover, offered, withdraw, impatient, lost
):
    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    proxy.inject(answer(503), "check/fail")
    proxy.inject(applied_then(lost), "deregister")
    assert await withdraw(discovery) == "confirmed"
    await discovery.close(30)
    assert consul.services() == {}


async def test_a_registration_in_flight_at_the_signal_is_removed_when_it_lands(
    consul, proxy, discover, patient
):
    rule = proxy.inject(hold := Hold(), "service/register")
    discovery = discover(proxy.env, **WEB)
    await until(lambda: rule.hits)
    discovery.withdraw(lambda: None)
    assert discovery.withdrawal == "unconfirmed"
    closing = asyncio.create_task(discovery.close(30))
    await until(lambda: discovery.requests["services", "ok"] >= 4)
    assert not closing.done()
    hold.release()
    await closing
    assert (hold.delivered, consul.services()) == (1, {})
    assert not proxy.seen("check/pass")


async def test_a_registration_that_lands_after_its_timeout_is_removed_too(consul, proxy, discover, impatient):
    proxy.inject(hold := Hold(), "service/register")
    discovery = discover(proxy.env, **WEB)
    await until(lambda: discovery.requests["register", "timeout"])
    closing = asyncio.create_task(discovery.close(30))
    reads = discovery.requests["services", "ok"]
    await until(lambda: discovery.requests["services", "ok"] >= reads + 2)
    hold.release()
    await until(lambda: discovery.requests["deregister", "ok"] and not consul.services())
    closing.cancel()


async def test_a_registration_that_lands_after_the_exit_is_never_offered(consul, proxy, discover):
    rule = proxy.inject(hold := Hold(), "service/register")
    discovery = discover(proxy.env, **WEB)
    await until(lambda: rule.hits)
    await discovery.close(0.1)
    hold.release()
    await until(consul.checks)
    assert consul.checks()["service:web-1"]["Status"] == "critical"
    assert b'"DeregisterCriticalServiceAfter": "1m"' in proxy.seen("service/register")[0].body


async def test_failing_readiness_overtakes_a_heartbeat_that_hangs_and_outlasts_it(
    consul, proxy, discover, offered, patient
):
    rule = proxy.inject(hold := Hold(), "check/pass")
    discovery = discover(proxy.env, **WEB)
    await until(lambda: rule.hits)
    discovery.set_ready(False)
    await until(lambda: consul.checks()["service:web-1"]["Output"] == "not ready")
    hold.release()
    await until(lambda: hold.delivered and consul.checks()["service:web-1"]["Output"] == "not ready")


async def test_failing_readiness_does_not_wait_for_a_read(consul, proxy, discover, offered, patient):
    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    proxy.inject(hang, "^GET")
    discovery.set_ready(False)
    await until(lambda: consul.checks()["service:web-1"]["Output"] == "not ready")


async def test_a_deregistration_that_lands_after_the_resume_is_repaired(
    consul, proxy, discover, offered, withdraw, patient
):
    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    rule = proxy.inject(hold := Hold(), "deregister")
    await withdraw(discovery)
    await until(lambda: rule.hits)
    discovery.set_ready(False)
    discovery.resume()
    discovery.set_ready(True)
    hold.release()
    await until(lambda: hold.delivered and consul.offered("web"))


async def test_random_resets_and_errors_delay_but_never_defeat_a_drain(
    consul, proxy, discover, offered, withdraw, warnings
):
    dice = random.Random(26)
    faults = [reset, applied_then(reset), answer(429), answer(500, "No cluster leader")]

    async def sometimes(exchange):
        return await (dice.choice(faults)(exchange) if dice.random() < 0.2 else exchange.forward())

    proxy.inject(sometimes)
    discovery = discover(proxy.env, **WEB)
    for _ in range(3):
        await offered(discovery)
        proxy.reset_connections()
        assert await withdraw(discovery) == "confirmed"
        assert consul.offered("web") == []
        discovery.resume()
    assert sum("unavailable" in line for line in warnings()) == 1


async def test_retries_back_off(consul, proxy, discover, offered):
    proxy.inject(answer(429), "service/register", times=3)
    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    times = [exchange.time for exchange in proxy.seen("service/register")]
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(pause >= least for pause, least in zip(pauses, (0.1, 0.2, 0.4), strict=True))
    assert discovery.requests["register", "error"] == 3
    await until(lambda: discovery.status()["error"] is None)


def test_the_backoff_has_jitter_and_a_ceiling():
    assert 0.1 <= backoff(1) <= 0.15
    pauses = {backoff(1_000_000) for _ in range(20)}
    assert len(pauses) > 1
    assert max(pauses) <= MAX_BACKOFF


async def test_the_withdrawal_is_pending_for_as_long_as_the_catalog_lags(consul, proxy, discover, offered):
    rule = proxy.inject(lag := Lag(), "health/service")
    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    lag.freeze()
    discovery.withdraw(lambda: None)
    await until(lambda: not consul.services())
    hits = rule.hits
    await until(lambda: rule.hits > hits + 2)
    assert discovery.withdrawal == "pending"
    lag.thaw()
    await until(lambda: discovery.withdrawal == "confirmed")


async def test_an_absence_seen_before_consul_hung_confirms_nothing(consul, proxy, discover, offered):
    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    discovery.set_ready(False)
    await offered(discovery, 0)
    proxy.inject(hang, "health/")
    discovery.set_ready(True)
    await until(lambda: consul.offered("web"))
    discovery.withdraw(lambda: None)
    assert discovery.withdrawal == "pending"


async def test_a_changed_definition_and_a_removed_check_are_repaired(consul, discover, offered, monkeypatch):
    monkeypatch.setattr(reconciler, "INTERVAL", 0.1)
    discovery = discover(consul.env, **WEB)
    await offered(discovery)
    consul.register("web", "web-1", 9999)
    await until(lambda: discovery.repairs == 1 and consul.services()["web-1"]["Port"] == 8080)
    consul.put("/v1/agent/check/deregister/service:web-1")
    await until(lambda: discovery.repairs == 2 and consul.checks())


async def test_an_unready_entry_that_consul_reaps_comes_back_as_no_repair(
    consul, discover, warnings, monkeypatch
):
    monkeypatch.setattr(reconciler, "INTERVAL", 0.1)
    discovery = discover(consul.env, ready=False, **WEB)
    await until(lambda: discovery.requests["fail", "ok"])
    consul.deregister("web-1")  # Consul itself would take over a minute
    await until(lambda: discovery.requests["register", "ok"] == 2)
    failed = discovery.requests["fail", "ok"]
    await until(lambda: discovery.requests["fail", "ok"] > failed)
    assert (list(consul.services()), discovery.repairs, warnings()) == (["web-1"], 0, [])


async def test_writes_that_never_stick_are_reported_and_slowed(proxy, discover, warnings):
    proxy.inject(answer(200), "service/register")
    discovery = discover(proxy.env, **WEB)
    await until(lambda: len(proxy.seen("service/register")) > reconciler.PROMPT_ROUNDS + 2)
    *_, earlier, later = proxy.seen("service/register")
    assert later.time - earlier.time >= 0.2
    assert warnings() == [reconciler.NOT_KEPT]
    assert not discovery.status()["services"][0]["registered"]


async def test_an_empty_answer_with_a_lower_index_confirms_nothing(consul, proxy, discover, offered):
    async def from_before_the_registration(_):
        return Reply(200, b"[]", 1)

    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    rule = proxy.inject(from_before_the_registration, "health/service")
    discovery.withdraw(lambda: None)
    await until(lambda: rule.hits >= 3 and not consul.services())
    assert discovery.withdrawal == "pending"
    rule.end()
    await until(lambda: discovery.withdrawal == "confirmed")


async def test_the_lower_index_of_a_restored_consul_is_taken_up(proxy, discover, offered, withdraw):
    async def from_the_future(exchange):
        return dataclasses.replace(await exchange.forward(), index=10**9)

    rule = proxy.inject(from_the_future, "health/service")
    discovery = discover(proxy.env, ready=False, **WEB)
    await until(lambda: discovery.requests["health", "ok"])
    rule.end()
    discovery.set_ready(True)
    await offered(discovery)
    assert await withdraw(discovery) == "confirmed"


async def test_a_catalog_that_hangs_holds_up_no_heartbeat(consul, proxy, discover, patient):
    rule = proxy.inject(hang, "health/service")
    discovery = discover(proxy.env, ready=False, **WEB)
    await until(lambda: rule.hits)
    discovery.set_ready(True)
    await until(lambda: consul.offered("web"))


async def test_an_answer_that_is_not_consuls_is_an_error_like_any_other(proxy, discover, offered):
    for body in ("<html>It works</html>", "null", "[1]", '{"web-1": 1}', '{"web-1": {}}'):
        proxy.heal()
        proxy.inject(answer(200, body))
        discovery = discover(proxy.env, **WEB)
        assert await until(lambda: discovery.status()["error"]) == "services: the answer is not Consul's"  # noqa: B023
    proxy.heal()
    await offered(discovery)


async def test_closing_is_bounded_while_consul_hangs(proxy, discover, offered, patient, warnings):
    discovery = discover(proxy.env, **WEB)
    await offered(discovery)
    proxy.inject(hang)
    await discovery.close(0.1)
    assert len(warnings()) == 1
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_an_error_with_no_text_is_named_by_its_type(monkeypatch):
    monkeypatch.setattr(aiohttp.ClientSession, "request", mock.Mock(side_effect=ConnectionResetError()))
    endpoint, _ = read_endpoint({"CONSUL_HTTP_ADDR": f"127.0.0.1:{free_port()}"})
    consul = client.ConsulClient(endpoint)
    with pytest.raises(ConsulError, match="the connection broke: ConnectionResetError"):
        await consul.registrations(["web-1"])
    await consul.close()
