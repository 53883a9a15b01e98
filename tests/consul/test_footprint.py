"""What an agent costs the Consul that it shares with its neighbours."""

import asyncio
from pathlib import Path

import pytest

from agent.consul import catalog, reconciler, transport
from tests.support.faults import Lag
from tests.support.net import until

NOMAD = {"NOMAD_ALLOC_ID": "alloc"}
THREE_SERVICES = {"CONSUL_SERVICE": "web"} | {
    f"PORTS__{name}__{variable}": value
    for name, port in (("A", 8081), ("B", 8082))
    for variable, value in (("LISTEN", port), ("APP_ADDRESS", port - 5000), ("CONSUL_SERVICE", name.lower()))
}


@pytest.fixture(autouse=True)
def quick_rounds(monkeypatch):
    monkeypatch.setattr(reconciler, "INTERVAL", 0.05)
    monkeypatch.setattr(reconciler, "QUICK_INTERVAL", 0.05)
    monkeypatch.setattr(transport, "LONGEST_TURN", 600)  # a loaded machine must not look like a hang


def connections_to(port):
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return {row[1] for row in rows if row[2] == f"0100007F:{port:04X}" and row[3] == "01"}


async def rounds(discovery, count):
    goal = discovery.requests["services", "ok"] + count
    await until(lambda: discovery.requests["services", "ok"] >= goal)


@pytest.mark.parametrize("mode", ["register", "adopt"])
async def test_while_serving_there_is_one_connection_and_no_read_of_the_catalog(
    consul, proxy, discover, offered, withdraw, mode
):
    if mode == "adopt":
        consul.register_as_nomad("alloc", "web", proxy=True)
        consul.register_as_nomad("alloc", "api")
    discovery = discover(proxy.env | NOMAD) if mode == "adopt" else discover(proxy.env, **THREE_SERVICES)
    for _ in range(2):
        await offered(discovery, 3)
        await rounds(discovery, 3)
        (kept,), reads = connections_to(proxy.port), len(proxy.seen("/v1/health"))
        for neighbour in range(3):
            consul.register("web", f"neighbour-{neighbour}")
            await rounds(discovery, 1)
            consul.deregister(f"neighbour-{neighbour}")
        assert (connections_to(proxy.port), len(proxy.seen("/v1/health"))) == ({kept}, reads)
        assert await withdraw(discovery) == "confirmed"
        discovery.resume()
    assert proxy.seen("index=|wait=") == []


async def test_a_catalog_that_stays_behind_is_read_less_and_less_often(proxy, discover):
    proxy.inject(lag := Lag(), "health/service")
    discovery = discover(proxy.env, ready=False, CONSUL_SERVICE="web")
    await until(lambda: discovery.requests["health", "ok"])
    lag.freeze()
    discovery.set_ready(True)
    await until(lambda: discovery.requests["pass", "ok"] >= 2)
    reads, began = len(proxy.seen("health/service")), asyncio.get_running_loop().time()
    await until(lambda: len(proxy.seen("health/service")) >= reads + 6)
    assert asyncio.get_running_loop().time() - began >= catalog.FIRST_PAUSE * (2**5 - 1)


async def test_the_nodes_maintenance_shows_in_the_status(consul, discover, offered):
    discovery = discover(consul.env, CONSUL_SERVICE="web")
    await offered(discovery)
    consul.put("/v1/agent/maintenance", enable="true")
    try:
        await offered(discovery, 0)
    finally:
        consul.put("/v1/agent/maintenance", enable="false")
    await offered(discovery)
