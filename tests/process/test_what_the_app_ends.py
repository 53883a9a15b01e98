"""Calls and responses that the agent has no goodbye for, with a wrapped app and a real stop signal."""

import http.client
import socket
import sys

import pytest

from tests.support.net import free_port, wait_until

# It answers a raw query once a file exists, and dies at once on SIGTERM.
DATABASE = """
import os, socket, sys, time
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while not (client := server.accept()[0]).recv(100):
    client.close()
print("got a query", flush=True)
while not os.path.exists(sys.argv[2]):
    time.sleep(0.02)
client.sendall(b"rows")
time.sleep(60)
"""

# It sends JSON lines for ever, and ends the response properly on SIGTERM.
WATCH = """
import asyncio, sys, uvicorn

async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    while not server.should_exit:
        await send({"type": "http.response.body", "body": b"{}\\n", "more_body": True})
        await asyncio.sleep(0.1)
    await send({"type": "http.response.body", "body": b"last\\n"})

server = uvicorn.Server(uvicorn.Config(app, port=int(sys.argv[1]), lifespan="off"))
server.run()
"""


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_raw_query_is_answered_before_the_app_is_stopped(is_answered, start_agent, tmp_path):
    port, go = free_port(), tmp_path / "go"
    command = [sys.executable, "-c", DATABASE, port, go]
    agent = start_agent(port, wrap=command, HANDOVER="0", TIMEOUT="60s" if is_answered else "4s")
    with socket.create_connection(("127.0.0.1", agent.wait_phase("serving").port), 60) as client:
        client.sendall(b"\0query")
        wait_until(lambda: "got a query" in agent.output)
        agent.signal()
        if is_answered:
            wait_until(lambda: any(line["message"] == "waiting" for line in agent.logs))
            go.touch()
        assert b"".join(iter(lambda: client.recv(100), b"")) == b"rows" * is_answered
    agent.wait()
    assert (agent.report["handed_over"], agent.report["unsure"]) == (1, 0 if is_answered else 1)
    if not is_answered:
        assert "has not answered" in agent.report["waited_for"]
        (warning,) = [line for line in agent.logs if line["message"].startswith("unsure")]
        assert "raw TCP" in warning["kind"] and "DRAIN_TLS_CERT" in warning["fix"]


@pytest.mark.parametrize("handover", ["0", "off"])
def test_an_endless_response_is_ended_by_the_app(handover, start_agent):
    port = free_port()
    agent = start_agent(port, wrap=[sys.executable, "-c", WATCH, port], HANDOVER=handover, TIMEOUT="4s")
    client = http.client.HTTPConnection("127.0.0.1", agent.wait_phase("serving").port, timeout=60)
    client.request("GET", "/watch")
    with client.getresponse() as response:
        response.read(len(b"{}\n") * 45)  # That many lines take longer than DRAIN_TIMEOUT.
        agent.signal()
        if handover == "off":
            with pytest.raises(ConnectionResetError):
                response.read()
        else:
            assert response.read().endswith(b"last\n")
    client.close()
    agent.wait()
    expected = ("forced", 0) if handover == "off" else ("clean", 1)
    assert (agent.report["outcome"], agent.report["handed_over"]) == expected
