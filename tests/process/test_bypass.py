"""Connections that go straight to the app, as the real kernel lists them."""

import asyncio
import contextlib
import socket
import sys

import pytest

from agent.base.ports import Address
from agent.workload import bypass
from tests.support.messages import GET, OK
from tests.support.net import free_port, until, wait_until

# Accepts on argv[1], and dials itself at each further argument.
APP = """
import socket, sys
host, port, *targets = sys.argv[1:]
six = ":" in host
server = socket.create_server(
    (host, int(port)), family=socket.AF_INET6 if six else socket.AF_INET, dualstack_ipv6=host == "::"
)
kept = [socket.create_connection((target, int(port))) for target in targets]
print("listening", flush=True)
while True:
    kept.append(server.accept())
    print("accepted", flush=True)
"""


@pytest.mark.parametrize(
    ("listens", "strangers", "dialled", "count"),
    [
        ("127.0.0.1", [], "127.0.0.1", 0),
        ("127.0.0.1", ["127.0.0.1"] * 2, "localhost", 2),
        ("0.0.0.0", ["127.0.0.2"], "127.0.0.1", 1),
        ("::", ["127.0.0.1", "::1"], "127.0.0.1", 2),
    ],
)
async def test_only_other_processes_connections_count(listens, strangers, dialled, count, start_process):
    port = free_port()
    app = start_process([sys.executable, "-c", APP, listens, port, *strangers])
    await until(lambda: "listening" in app.output)
    with socket.create_connection(("127.0.0.1", port)):
        await until(lambda: app.output.count("accepted") == len(strangers) + 1)
        assert await bypass.count_bypassed([Address(dialled, port)]) == count


async def test_a_neighbour_with_the_same_port_on_another_address_does_not_count(start_process):
    port = free_port()
    neighbour = start_process([sys.executable, "-c", APP, "127.0.0.2", port, "127.0.0.2"])
    await until(lambda: "accepted" in neighbour.output)
    assert await bypass.count_bypassed([Address("127.0.0.1", port), Address(path="/app.sock")]) == 0


async def test_a_long_table_is_read_over_many_turns_of_the_loop(tmp_path, monkeypatch):
    row = "0: 0100007F:0BB8 0200000A:{:04X} 01 0:0 0:0 0 0 0 {} 1\n"
    (tmp_path / "tcp").write_text("sl\n" + "".join(row.format(n, 10**12 + n) for n in range(20_000)))
    monkeypatch.setattr(bypass, "TABLES", [tmp_path / "tcp"])
    real_sleep, turns = asyncio.sleep, []
    monkeypatch.setattr(asyncio, "sleep", lambda delay: turns.append(delay) or real_sleep(delay))
    assert await bypass.count_bypassed([Address("127.0.0.1", 3000)]) == 20_000
    assert len(turns) >= 200


def test_the_report_counts_them_with_a_warning_and_stays_clean(serve, raw_app):
    agent = serve()
    with contextlib.ExitStack() as stack:
        relayed = [raw_app.pair(agent.port, GET) for _ in range(3)]
        for _ in range(2):
            stack.callback(raw_app.pair(raw_app.port, GET)[0].close)
        agent.signal()
        (warning,) = wait_until(lambda: [line for line in agent.logs if "fix" in line])
        for client, app in relayed:
            app.send(OK)
            client.expect(b"HTTP/1.1 200").reset()
        assert agent.wait() == 0
    assert (agent.report["bypassed_connections"], agent.report["outcome"]) == (2, "clean")
    assert (warning["level"], "DRAIN_LISTEN" in warning["fix"]) == ("warning", True)
