"""A lone app restarts in place, under clients that never retry."""

import contextlib
import signal
import sys
from collections import Counter

import pytest

from tests.support import app, launcher
from tests.support.load import Load
from tests.support.messages import GET, OK
from tests.support.net import accepts, free_port, wait_until


@pytest.fixture
def restart_under_load(start_agent, tmp_path):
    def run(script, **settings):
        port, record = free_port(), tmp_path / "handled"
        agent = start_agent(port, **settings).wait_phase("starting")
        with contextlib.ExitStack() as stack:
            old = stack.enter_context(
                launcher.launch(agent, app.command(port, name="old", record=record), script)
            )
            agent.wait_phase("serving")
            load = stack.enter_context(Load(agent.port, posts=4, websockets=5, always_in_flight=True))
            load.wait_on("old")
            old.signal()
            wait_until(lambda: not old.running)
            wait_until(lambda: load.failures or agent.status["held_connections"] == len(load.clients))
            was_ready = agent.ready
            stack.enter_context(launcher.launch(agent, app.command(port, name="new", record=record), script))
            load.wait_on("new")
            load.stop()
        return agent, load, was_ready, Counter(record.read_text().split())

    return run


@pytest.mark.parametrize("script", [launcher.CURRENT, launcher.RELEASED], ids=["current", "released"])
def test_a_held_restart_loses_nothing_and_repeats_nothing(restart_under_load, script):
    agent, load, was_ready, handled = restart_under_load(script, HOLD="60s")
    assert (load.losses, was_ready, agent.report["outcome"]) == ({}, True, "clean")
    assert handled == Counter(load.answered["post"])
    assert load.moves("websocket") == {1: 5}
    assert agent.metric("holds_total", result="recovered") == 1
    assert agent.metric("held_connections_total", result="served") >= len(load.clients)


def test_without_a_hold_the_same_restart_fails_clients(restart_under_load):
    agent, load, was_ready, _ = restart_under_load(launcher.CURRENT, TIMEOUT="2s")
    assert load.failed("post") > 0
    assert (was_ready, agent.report["problems"]) == (False, ["listeners_closed_early"])


def test_a_restart_too_quick_for_the_port_checks_still_waits_for_the_new_app(
    start_agent, start_process, tmp_path
):
    def as_launcher(verb):
        (agent.folder / "control/commands").write_text(f"{verb} launcher\n")

    # This server's port never closes, and it is healthy while the file is there.
    port, health = free_port(), tmp_path / "up"
    health.touch()
    start_process([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", tmp_path, str(port)])
    agent = start_agent(port, HOLD="60s", APP_CHECK="/up", APP_CHECK_INTERVAL="1h", APP_CHECK_TIMEOUT="30s")
    agent.wait_phase("serving")
    as_launcher("drain")
    agent.wait_phase("drained")
    health.unlink()
    as_launcher("resume")
    wait_until(lambda: "answered 404" in str(agent.status["waiting_for"]))
    assert agent.status["holding"]
    health.touch()
    agent.wait_phase("serving")
    assert agent.metric("holds_total", result="recovered") == 1


def test_clients_wait_through_a_crash(serve, raw_app):
    agent = serve(HOLD="60s")
    raw_app.stop_listening()
    client = raw_app.connect(agent.port).send(GET)  # perhaps before any check has noticed
    wait_until(lambda: agent.status["holding"] and agent.metric("waiting_connections") == 1)
    assert (agent.ready, agent.get("/servingz")[0]) == (True, 200)
    raw_app.listen()
    raw_app.accept().expect(GET).send(OK)
    client.expect(OK)


def test_a_hold_that_runs_out_refuses_cleanly_and_is_counted(serve, raw_app):
    agent = serve(HOLD="2s")
    raw_app.stop_listening()
    client = raw_app.connect(agent.port).send(GET)
    assert client.read_to_end().startswith(b"HTTP/1.1 503")
    wait_until(lambda: not agent.ready and not accepts(agent.port))
    assert agent.metric("holds_total", result="ran_out") == 1
    assert agent.metric("held_connections_total", result="refused") >= 1
    agent.signal(signal.SIGTERM)
    assert (agent.wait(), agent.report["problems"]) == (0, ["app_stopped_first"])
