import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from agent.tools.traffic import demo, redeploy
from tests.support.agent import COMMAND
from tests.support.net import free_port, wait_until
from tests.support.process import Process


def processes_of(folder):
    """The demo and all that it started: they share its TMPDIR."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={folder}\0".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def start(command, folder, **environment):
    (scratch := folder / "scratch").mkdir()
    environment = os.environ | environment | {"TMPDIR": str(scratch)}
    return Process(command, folder / "output", cwd=folder, env=environment), scratch


def test_the_demo_loses_traffic_only_without_the_agent_whatever_surrounds_it(tmp_path):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/__init__.py").write_text("raise SystemExit('the wrong agent')")
    process, scratch = start(
        [COMMAND, "demo", "--json", "demo.json", "--html", "demo.html"],
        tmp_path,
        DRAIN_TIMEOUT="nonsense",
        DRAIN_CONSUL_SERVICE="web",
        CONSUL_HTTP_ADDR=f"127.0.0.1:{free_port()}",
        NOMAD_ALLOC_ID="0123",
        http_proxy=f"http://127.0.0.1:{free_port()}",
    )
    with process:
        assert process.wait(110) == 0, process.output
    figures = json.loads((tmp_path / "demo.json").read_text())
    without, with_agent = (figures[run]["traffic"] for run in ("without_agent", "with_agent"))
    posts, websockets, streams = (target["counts"]["failed"] for target in without["targets"])
    assert (posts > 0, websockets, streams) == (True, 100, 10)
    assert [target["counts"]["moves"] for target in with_agent["targets"]] == [16, 100, 10]
    assert figures["with_agent"]["agent_report"]["withdrawal"] == "none"
    assert "WebSockets cut 100 of 100 0 of 100" in " ".join(process.output.split())
    assert "With drain-agent" in (tmp_path / "demo.html").read_text()
    assert (processes_of(scratch), list(scratch.iterdir())) == ([], [])


@pytest.fixture
def only_the_agents_run(monkeypatch):
    """Runs the demo in this process with other settings for the agent, and skips the run without it."""

    def run(**settings):
        async def twice(_):
            result = await redeploy.redeploy(redeploy.AGENT_SETTINGS | settings)
            return result, result

        monkeypatch.setattr(demo, "_redeploy_twice", twice)
        return demo.main([])

    return run


def test_the_demo_exits_1_when_the_agent_loses_traffic(only_the_agents_run, capsys):
    assert only_the_agents_run(DRAIN_PROTOCOL="tcp", DRAIN_MIN_DELAY="100ms", DRAIN_TIMEOUT="1s") == 1
    assert "WebSocket cut with no Close" in capsys.readouterr().out


def test_an_agent_that_cannot_start_is_reported_with_its_own_words(only_the_agents_run, capsys):
    assert only_the_agents_run(DRAIN_TIMEOUT="nonsense") == 1
    error = capsys.readouterr().err
    assert "the agent exited with status 2" in error
    assert "DRAIN_TIMEOUT" in error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_demo_that_is_stopped_leaves_no_process(tmp_path, number):
    agent_first = (
        "from agent.tools.traffic import demo; real = demo.redeploy;"
        "demo.redeploy = lambda _: real(demo.AGENT_SETTINGS); raise SystemExit(demo.main([]))"
    )
    process, scratch = start([sys.executable, "-c", agent_first], tmp_path)
    with process:
        wait_until(lambda: " ok, " in process.output)
        assert len(processes_of(scratch)) == 5
        process.signal(number)
        if number == signal.SIGINT:
            assert process.wait() == 130
            assert (processes_of(scratch), list(scratch.iterdir())) == ([], [])
            assert "Traceback" not in process.output
        wait_until(lambda: not processes_of(scratch))


def test_an_unwritable_page_is_refused_before_anything_starts(tmp_path, capsys):
    assert demo.main(["--html", str(tmp_path / "missing/demo.html")]) == 2
    assert "1 of 2" not in capsys.readouterr().err
