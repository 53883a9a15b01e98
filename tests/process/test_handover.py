"""uvicorn serves TLS and stops gracefully. Its request outlasts the moment when the agent would cut it."""

import contextlib
import http.client
import os
import signal
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from tests.support import launcher
from tests.support.net import free_port, wait_until
from tests.support.process import Process

# It finishes its answer only once the server has begun to stop, which no timing could arrange.
# The head goes first, since the agent would not hand over while the client had spoken last.
APP = """
import asyncio, sys, uvicorn

async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    while not server.should_exit:
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.3)
    await send({"type": "http.response.body", "body": b"whole"})

server = uvicorn.Server(uvicorn.Config(app, port=int(sys.argv[1]), ssl_certfile=sys.argv[2], lifespan="off"))
server.run()
"""


class Service:
    def __init__(self, folder, stack):
        authority, self.port, self.stack = trustme.CA(), free_port(), stack
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "pair.pem")
        self.command = [sys.executable, "-c", APP, self.port, folder / "pair.pem"]
        self._context = ssl.create_default_context()
        authority.configure_trust(self._context)

    def begin_request(self, agent):
        agent.wait_phase("serving")
        self._client = http.client.HTTPSConnection("127.0.0.1", agent.port, context=self._context, timeout=60)
        self.stack.callback(self._client.close)
        self._client.request("POST", "/")
        self._response = self._client.getresponse()

    def answer(self):
        with contextlib.closing(self._client), self._response as response:
            return response.read()


@pytest.fixture
def service(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Service(tmp_path, stack)


def assert_handed_over(agent):
    report = wait_until(lambda: agent.report_path.exists() and agent.report_path.read_text() and agent.report)
    assert (report["outcome"], report["handed_over"], report["connections"]["tcp"]["graceful"]) == (
        "clean",
        1,
        1,
    )


def test_a_wrapped_app_finishes_its_request(service, start_agent):
    agent = start_agent(service.port, wrap=service.command, HANDOVER="0")
    service.begin_request(agent)
    agent.signal()
    assert service.answer() == b"whole"
    assert agent.wait() == 128 + signal.SIGTERM
    assert_handed_over(agent)
    assert [line for line in agent.logs if line["level"] != "info"] == []


def test_without_a_handover_the_same_request_is_cut(service, start_agent):
    agent = start_agent(service.port, wrap=service.command, HANDOVER="off", TIMEOUT="2s")
    service.begin_request(agent)
    agent.signal()
    with pytest.raises((OSError, http.client.IncompleteRead)):
        service.answer()
    agent.wait()
    assert (agent.report["outcome"], agent.report["handed_over"]) == ("forced", 0)


def test_the_apps_hook_is_released_while_the_agents_own_waits_on(service, start_agent, tmp_path):
    agent = start_agent(service.port, HANDOVER="0")
    app = service.stack.enter_context(Process(service.command, tmp_path / "app.log"))
    service.begin_request(agent)
    with ThreadPoolExecutor() as pool:
        drain = pool.submit(agent.cli, "drain")
        agent.wait_phase("shedding")
        assert agent.get("/wait", 60) == agent.get("/wait") == (200, "handed over\n")
        assert not drain.done()
        app.signal()
        assert service.answer() == b"whole"
    assert drain.result().returncode == 0
    assert_handed_over(agent)


@pytest.mark.parametrize("script", [launcher.CURRENT, launcher.RELEASED], ids=["current", "released"])
def test_a_launcher_that_restarts_the_app_is_released(service, start_agent, script):
    agent = start_agent(service.port, HANDOVER="0").wait_phase("starting")
    app = service.stack.enter_context(launcher.launch(agent, service.command, script))
    service.begin_request(agent)
    app.signal()
    assert service.answer() == b"whole"
    assert app.wait() == 128 + signal.SIGTERM
    assert_handed_over(agent)


def test_in_a_stop_the_launcher_is_told_and_then_waits_for_its_own_signal(service, start_agent):
    agent = start_agent(service.port, HANDOVER="0").wait_phase("starting")
    app = service.stack.enter_context(launcher.launch(agent, service.command))
    service.begin_request(agent)
    agent.signal()
    wait_until(lambda: "Shutting down" in app.output)
    assert service.answer() == b"whole"
    assert agent.wait() == 0
    assert_handed_over(agent)
    app.signal(signal.SIGINT)
    assert app.wait() == 128 + signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        os.killpg(app.pid, 0)
