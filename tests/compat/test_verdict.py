"""How `make compat` counts and judges, and that it fails an agent that says no goodbye."""

import subprocess
import sys

import pytest

from agent.inject.plan import Platform, usual_settings
from benchmarks.machine import ROOT
from tests.compat import table, tally, verdict
from tests.compat.model import INJECTED, Way
from tests.compat.redeploy import Result
from tests.compat.rows import ROWS
from tests.support.programs import require


def run(failed=0, repeated=0, stranded=0, **report):
    losses = tally.Losses(dict.fromkeys(range(failed), "reset"), frozenset(range(repeated)), stranded)
    return Result(losses, 1.0, {"outcome": "forced", "duration_seconds": 1.0} | report)


def faults(name, **results):
    return list(verdict.faults(ROWS[name], {Way[way.upper()]: result for way, result in results.items()}))


def test_each_kind_of_loss_is_counted():
    client = [
        *("ok 0-0 old", "failed 0-1 reset", "ok 0-2 ", "ok 0-3 new"),
        *("ok 1-0 old", "sent 1-note0", "sent 1-note1", "ok 1-1 new", "sent 1-note2"),
        *("ok 2-0 old", "a library's warning", "ok 2-1 ne"),
    ]
    losses = tally.count(3, "\n".join(client), "ran 0-0\nran 1-note0\nran 1-1\nran 1-1\n")
    assert list(losses.failed) == ["0-1", "0-2", "1-note1"]
    assert str(losses) == "3 failed, 1 repeated, 1 stranded"


@pytest.mark.parametrize("way", ["defaults", "injected", "advised"])
@pytest.mark.parametrize("kind", ["failed", "repeated", "stranded"])
def test_one_loss_is_a_fault_however_much_the_delay_loses(kind, way):
    assert faults("go-http1", delay=run(5, 5, 5), **{way: run()}) == []
    assert faults("go-http1", delay=run(5, 5, 5), **{way: run(**{kind: 1})})


def test_a_control_that_must_lose_and_does_not_is_a_fault():
    assert faults("go-http1", delay=run()) == ["A shutdown delay: lost nothing, so the row proves nothing"]
    assert faults("httpx-http1", delay=run()) == []


def test_a_known_loss_is_limited_in_number_and_kind_and_by_the_delay():
    assert faults("undici-http2", delay=run(5), defaults=run(5)) == []
    assert faults("undici-http2", delay=run(9), defaults=run(6))
    assert faults("undici-http2", delay=run(5), defaults=run(repeated=1))
    assert faults("undici-http2", delay=run(4), defaults=run(5))


def test_a_known_loss_is_a_fault_under_the_setting_that_fixes_it():
    assert faults("sockette", delay=run(), defaults=run(stranded=5), advised=run()) == []
    assert faults("sockette", advised=run(stranded=1))


def test_a_report_must_admit_a_known_loss_that_the_agent_can_see():
    assert faults("undici-http2", defaults=run(5, outcome="clean"))
    assert faults("tls-relayed-busy", defaults=run(5, outcome="clean", unsure=5)) == []
    assert faults("mcp-sessions", defaults=run(5, outcome="clean")) == []


def test_waiting_for_idle_clients_is_a_fault():
    assert faults("idle-phoenix", defaults=run(duration_seconds=11)) == []
    assert faults("idle-phoenix", defaults=run(duration_seconds=11.1))


def test_a_run_that_could_not_be_made_is_a_fault():
    assert faults("go-http1", delay=run(5), defaults="the agent exited")


def test_a_cell_shows_a_loss_of_any_round():
    assert table.cell([run(), run(failed=2), run()]) == "**0 to 2 failed** (1 s, forced)"


def test_the_injected_runs_cover_what_inject_sets_on_nomad():
    assert {name.removeprefix("DRAIN_") for name in usual_settings(Platform.NOMAD)} <= INJECTED.keys()


@pytest.mark.timeout(300)  # The first run installs the clients and servers.
def test_an_agent_that_says_no_goodbye_fails():
    require("haproxy")
    mute = ["--set", "DRAIN_PROTOCOL=tcp", "--set", "DRAIN_HANDOVER=off"]
    command = [sys.executable, "-m", "tests.compat", "undici-http1", *mute]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "`undici-http1`, round 1. The agent on defaults: lost " in done.stdout, done.stdout + done.stderr
    assert "A shutdown delay: " not in done.stdout
