"""Adopt mode, with the test in Nomad's part."""

import pytest

from agent.consul.adopt import OWN_REASON
from tests.support.faults import answer, applied_then, reset
from tests.support.net import free_port, until

ALLOC = "5f1c0c0e-0000-4000-8000-000000000001"
NOMAD = {"NOMAD_ALLOC_ID": ALLOC}


async def test_the_service_and_its_proxy_are_held_until_resumed_and_ready(
    consul, discover, offered, withdraw, warnings
):
    ours = consul.register_as_nomad(ALLOC, "web", proxy=True)
    theirs = consul.register_as_nomad("another", "web", proxy=True)
    discovery = discover(consul.env | NOMAD)
    await offered(discovery, 2)
    discovery.set_ready(False)
    assert await withdraw(discovery) == "confirmed"
    assert consul.offered("web") + consul.offered("web", connect=True) == theirs

    reads = discovery.requests["checks", "ok"]
    discovery.resume()
    await until(lambda: discovery.requests["checks", "ok"] > reads)
    assert [consul.maintenance_reason(id_) for id_ in ours] == [OWN_REASON] * 2
    discovery.set_ready(True)
    await offered(discovery, 2)
    assert (discovery.repairs, warnings()) == (0, [])


async def test_an_entry_that_nomad_removed_before_the_signal_is_confirmed(
    consul, discover, offered, withdraw
):
    (service,) = consul.register_as_nomad(ALLOC, "web")
    discovery = discover(consul.env | NOMAD)
    await offered(discovery)
    consul.deregister(service)
    await until(lambda: not discovery.status()["services"][0]["registered"])
    assert await withdraw(discovery) == "confirmed"


async def test_a_service_that_nomad_registers_again_in_mid_drain_is_held_again(
    consul, discover, offered, withdraw
):
    (service,) = consul.register_as_nomad(ALLOC, "web")
    discovery = discover(consul.env | NOMAD)
    await offered(discovery)
    await withdraw(discovery)
    consul.deregister(service)
    consul.register_as_nomad(ALLOC, "web")
    await until(lambda: discovery.repairs == 1 and discovery.withdrawal == "confirmed")
    assert consul.maintenance_reason(service) == OWN_REASON
    (late,) = consul.register_as_nomad(ALLOC, "api")
    await until(lambda: consul.maintenance_reason(late) == OWN_REASON)


async def test_an_operators_maintenance_is_neither_overwritten_nor_lifted(
    consul, discover, offered, withdraw
):
    (held,) = consul.register_as_nomad(ALLOC, "web")
    consul.register_as_nomad(ALLOC, "api")
    consul.set_maintenance(held, reason="bad disk")
    discovery = discover(consul.env | NOMAD)
    await offered(discovery)
    assert await withdraw(discovery) == "confirmed"
    discovery.resume()
    await offered(discovery)
    await discovery.close(30)
    assert consul.maintenance_reason(held) == "bad disk"


async def test_the_next_agent_lifts_the_maintenance_that_the_last_one_left(consul, discover, offered):
    (service,) = consul.register_as_nomad(ALLOC, "web")
    first = discover(consul.env | NOMAD)
    await offered(first)
    await first.close(30)
    assert consul.maintenance_reason(service) == OWN_REASON
    await offered(discover(consul.env | NOMAD))
    assert consul.maintenance_reason(service) is None


async def test_falling_unready_does_not_wait_for_nomads_check(consul, discover, offered):
    consul.register_as_nomad(ALLOC, "web")
    discovery = discover(consul.env | NOMAD)
    await offered(discovery)
    discovery.set_ready(False)
    await offered(discovery, 0)
    assert consul.offered("web") == []


async def test_a_service_that_appears_late_or_changes_its_id_is_followed(consul, discover, offered, withdraw):
    discovery = discover(consul.env | NOMAD, ready=False)
    await until(lambda: discovery.requests["services", "ok"])
    (old,) = consul.register_as_nomad(ALLOC, "web")
    discovery.set_ready(True)
    await offered(discovery)
    consul.register("web", f"{old}-renamed")
    consul.deregister(old)
    await until(lambda: [service["id"] for service in discovery.status()["services"]] == [f"{old}-renamed"])
    await offered(discovery)
    assert await withdraw(discovery) == "confirmed"


async def test_an_instance_with_a_warning_still_counts_as_offered(consul, discover, offered, withdraw):
    consul.register("web", f"_nomad-task-{ALLOC}-web", Check={"TTL": "10m", "Status": "warning"})
    discovery = discover(consul.env | NOMAD)
    await offered(discovery)
    assert await withdraw(discovery) == "confirmed"


async def test_maintenance_whose_reply_is_lost_is_read_back(consul, proxy, discover, offered, withdraw):
    consul.register_as_nomad(ALLOC, "web")
    discovery = discover(proxy.env | NOMAD)
    await offered(discovery)
    proxy.inject(answer(500, "No cluster leader"), "maintenance", times=2)
    proxy.inject(applied_then(reset), "maintenance")
    assert await withdraw(discovery) == "confirmed"
    discovery.resume()
    await offered(discovery)


@pytest.mark.parametrize(("mode", "outcome"), [("auto", "none"), ("adopt", "unconfirmed")])
@pytest.mark.parametrize("consul_runs", [True, False])
async def test_without_a_service_there_is_one_warning_and_no_wait(
    consul, discover, warnings, mode, outcome, consul_runs
):
    env = consul.env if consul_runs else {"CONSUL_HTTP_ADDR": f"127.0.0.1:{free_port()}"}
    discovery = discover(env | NOMAD, CONSUL_MODE=mode)
    await until(warnings)
    discovery.withdraw(lambda: None)
    assert discovery.withdrawal == outcome
    await until(lambda: discovery.requests.total() >= 3)
    await discovery.close(600)
    assert len(warnings()) == 1
