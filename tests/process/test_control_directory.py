"""What the commands say stays true across a restart of the agent, and when the directory is full."""

import subprocess

import pytest

from tests.support.agent import COMMAND
from tests.support.launcher import CURRENT
from tests.support.messages import GET, OK
from tests.support.net import wait_until


@pytest.fixture
def restart(start_agent, raw_app):
    return lambda old: start_agent(raw_app.port, port=old.port, admin_port=old.admin_port)


def test_an_operators_drain_outlasts_every_kill_until_it_is_resumed(serve, restart):
    agent = serve()
    assert agent.cli("drain").stdout == "drained\n"
    for _ in range(2):
        agent.kill()
        agent = restart(agent).wait_phase("drained")
        assert (agent.ready, agent.status["drained_by"]) == (False, ["operator"])
    assert [line["message"] for line in agent.logs].count("ready") == 1
    assert "staying drained, as an operator asked" in agent.output
    assert agent.cli("resume").stdout == "resumed\n"
    agent.wait_phase("serving").kill()
    assert restart(agent).wait_phase("serving").ready


def test_an_agent_that_had_a_stop_signal_comes_back_serving(serve, restart):
    agent = serve()
    agent.cli("drain").check_returncode()  # as its own preStop hook does
    agent.signal()
    assert agent.wait() == 0
    assert restart(agent).wait_phase("serving").ready


@pytest.mark.parametrize("caller", ["operator", "launcher"])
def test_nobody_is_told_drained_early_when_the_directory_takes_no_new_file(
    serve, raw_app, start_process, caller
):
    agent = serve()
    control = agent.folder / "control"
    agent.cli("drain").check_returncode()
    for name in ("draining", "waiting", "state", "operator"):
        (control / f".{name}").mkdir()  # in the way of each new file, even for root
    assert agent.cli("resume").stdout == "resumed\n"
    agent.wait_phase("serving")
    client, app = raw_app.pair(agent.port, GET)
    if caller == "operator":
        waiter = start_process([COMMAND, "drain"], env=agent.env)
    else:
        waiter = start_process(["sh", CURRENT, "sh", "-c", "echo started; exec sleep 60"], env=agent.env)
        wait_until(lambda: "started" in waiter.output)
        waiter.signal()
    agent.wait_phase("shedding")
    with pytest.raises(subprocess.TimeoutExpired):
        waiter.wait(0.5)
    app.send(OK)
    client.read_to_end()
    assert waiter.wait() == {"operator": 0, "launcher": 143}[caller]
    assert agent.phase == "drained"
