"""The start gate and a dying app, with real processes."""

import contextlib
import http.server
import threading

from agent.protocols.http1.goodbye import UNAVAILABLE
from tests.support.messages import GET, OK
from tests.support.net import accepts, free_port, wait_until


def test_an_app_that_keeps_dying_young_is_never_ready_and_reaches_the_limit(start_agent, raw_app):
    agent = start_agent(raw_app.port, MIN_HEALTHY_TIME="60s", MAX_FAILED_STARTS=3)
    for failed_starts in range(3):
        wait_until(lambda: agent.status.get("app_up"))
        assert (agent.ready, agent.metric("app_failed_starts_total")) == (False, failed_starts)
        raw_app.stop_listening()
        wait_until(lambda: not agent.status.get("app_up"))
        raw_app.listen()
    assert agent.wait() == 1
    assert "3 failed starts (DRAIN_MAX_FAILED_STARTS)" in agent.output


def test_an_app_that_never_listens_ends_the_agent_only_with_a_start_timeout(start_agent):
    patient = start_agent(free_port()).wait_phase("starting")
    limited = start_agent(free_port(), START_TIMEOUT="1s", wrap=["sleep", "60"])
    assert limited.wait() == 1
    assert "DRAIN_START_TIMEOUT" in limited.output
    assert (patient.get("/livez")[0], patient.get("/readyz")[0], accepts(patient.port)) == (200, 503, False)
    assert "connection refused" in patient.status["waiting_for"]


def test_a_dead_app_is_never_hidden_and_its_recovery_is_followed(serve, raw_app):
    agent = serve()
    raw_app.stop_listening()
    wait_until(lambda: not agent.ready)
    assert (agent.phase, agent.metric("app_up"), accepts(agent.port)) == ("serving", 0, False)
    raw_app.listen()
    wait_until(lambda: agent.ready)
    client, app = raw_app.pair(agent.port, GET)
    app.send(OK)
    client.expect(OK)


def test_a_connection_accepted_as_the_app_died_gets_a_503_or_a_close(serve, raw_app):
    agent, answers = serve(), {}

    def answer_to(opening):
        raw_app.stop_listening()
        with contextlib.suppress(ConnectionError):  # the agent noticed first
            answers[opening] = raw_app.connect(agent.port).send(opening).read_to_end()
        wait_until(lambda: not agent.ready)
        raw_app.listen()
        wait_until(lambda: agent.ready)
        return opening in answers

    for opening in (GET, b"\0opaque", b""):
        wait_until(lambda opening=opening: answer_to(opening))
    assert answers == {GET: UNAVAILABLE, b"\0opaque": b"", b"": b""}


def test_a_failing_check_url_fails_readiness_but_traffic_is_still_relayed(start_agent, raw_app):
    class Check(http.server.BaseHTTPRequestHandler):
        status = 204

        def do_GET(self):
            known = (self.path, self.headers["Authorization"]) == ("/up?deep", "Basic bWU6aHVzaA==")
            self.send_response_only(Check.status if known else 401)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", free_port()), Check) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://me:hush@127.0.0.1:{server.server_port}/up?deep"
        agent = start_agent(raw_app.port, APP_CHECK=url).wait_phase("serving")
        Check.status = 500
        wait_until(lambda: not agent.ready)
        assert agent.status["waiting_for"] == "the app: DRAIN_APP_CHECK answered 500"
        raw_app.pair(agent.port, GET)
        server.shutdown()
    assert "hush" not in agent.output
