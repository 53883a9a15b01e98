"""The admin routes, and the commands that talk to a running agent."""

import contextlib
import http.client
import json
import os
import pty
import re
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent import __version__
from tests.support.agent import COMMAND, clean_environment
from tests.support.manual import metrics_in
from tests.support.messages import GET, OK, OK_AND_CLOSE
from tests.support.net import free_port, wait_until


def command(*arguments, **variables):
    environment = clean_environment() | {"DRAIN_ADMIN_LISTEN": str(free_port())} | variables
    return subprocess.run([COMMAND, *arguments], env=environment, capture_output=True, text=True, timeout=60)


def test_callers_share_one_drain_and_resume_brings_the_instance_back(serve, raw_app):
    agent = serve()
    client, app = raw_app.pair(agent.port, GET)
    with ThreadPoolExecutor() as pool:
        drains = [pool.submit(agent.cli, "drain") for _ in range(2)]
        agent.wait_phase("shedding")
        hook = pool.submit(agent.get, "/wait", 60)
        assert json.loads(agent.cli("status").stdout)["waiting_for"] == "1 http1 connection to close"
        assert (agent.get("/livez")[0], agent.get("/readyz")[0]) == (200, 503)
        assert not any(call.done() for call in (*drains, hook))
        app.send(OK)
        assert client.read_to_end() == OK_AND_CLOSE
    assert [drain.result().returncode for drain in drains] == [0, 0]
    assert hook.result() == agent.get("/wait") == (200, "drained\n")
    assert (agent.metric("phase", phase="drained"), agent.metric("drains_total")) == (1, 1)
    assert agent.metric("closed_total", port="main", protocol="http1", outcome="graceful") == 1

    raw_app.pair(agent.port, GET)[0].reset()  # a straggler is relayed
    assert agent.cli("resume").stdout == "resumed\n"
    agent.wait_phase("serving")
    client, app = raw_app.pair(agent.port, GET)
    app.send(OK)
    client.expect(OK)


def test_wait_with_no_drain_answers_by_itself_and_starts_none(serve):
    agent = serve()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", agent.admin_port, timeout=60)) as hook:
        hook.request("GET", "/wait")
        with hook.getresponse() as response:
            assert (response.status, response.headers["Connection"]) == (200, "close")
        for path in ("/wait", "/drain", "/readyz"):
            hook.request("POST", path)
            assert hook.getresponse().read().startswith((b"404", b"405"))
    assert agent.ready


def test_a_final_drain_releases_its_callers_and_cannot_be_resumed(serve, raw_app):
    agent = serve(CONTROL_DIR=None)
    private = Path(f"/tmp/drain-agent-{agent.admin_port}")
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    _, app = raw_app.pair(agent.port, GET)
    hook = raw_app.connect(agent.admin_port).send(b"GET /wait HTTP/1.0\r\n\r\n")
    with ThreadPoolExecutor() as pool:
        drain = pool.submit(agent.cli, "drain")
        agent.wait_phase("shedding").signal()
        wait_until(lambda: agent.status["final"])
        resume = agent.cli("resume")
        app.send(OK)
    assert (resume.returncode, "final" in resume.stderr, drain.result().returncode) == (1, True, 0)
    assert hook.read_to_end().startswith(b"HTTP/1.0 200")
    assert (agent.wait(), private.exists()) == (0, False)


def test_drain_fails_when_the_agent_is_killed_and_a_new_one_takes_over_its_files(serve, start_agent, raw_app):
    agent = serve(MIN_DELAY="15s")
    with ThreadPoolExecutor() as pool:
        drain = pool.submit(agent.cli, "drain")
        agent.wait_phase("withdrawing").kill()
    assert (drain.result().returncode, drain.result().stdout) == (1, "")
    for name in ("drain", "resume", "status"):
        result = agent.cli(name)
        assert (result.returncode, "no agent" in result.stderr) == (1, True)
    successor = start_agent(raw_app.port, port=agent.port, admin_port=agent.admin_port).wait_phase("drained")
    assert [successor.cli(command).returncode for command in ("resume", "drain")] == [0, 0]


def test_the_hook_commands_import_only_the_standard_library(serve):
    agent = serve()
    script = "import sys; old = {*sys.modules}; import agent.cli as c; c.main(); print(*{*sys.modules} - old)"
    for name in ("drain", "resume", "status"):
        result = subprocess.run(
            [sys.executable, "-c", script, name], env=agent.env, capture_output=True, text=True
        )
        imported = {module.partition(".")[0] for module in result.stdout.splitlines()[-1].split()}
        assert imported - sys.stdlib_module_names == {"agent"}


def test_the_hook_commands_find_the_agent_through_an_env_file(serve, tmp_path):
    agent = serve()
    (tmp_path / "env").write_text(
        "".join(f"{k}={v}\n" for k, v in agent.env.items() if k.startswith("DRAIN_"))
    )
    assert command("drain", "--env-file", tmp_path / "env", DRAIN_ADMIN_LISTEN="").returncode == 0
    assert agent.phase == "drained"


@pytest.mark.parametrize("variable", ["LISTEN", "ADMIN_LISTEN"])
def test_a_port_in_use_is_named_before_the_app_is_started(variable, start_agent):
    with socket.create_server(("127.0.0.1", port := free_port())):
        agent = start_agent(free_port(), wrap=["echo", "the app ran"], **{variable: f"127.0.0.1:{port}"})
        assert agent.wait() == 1
    (line,) = agent.output.splitlines()
    assert f"127.0.0.1:{port} (DRAIN_{variable}): Address already in use" in line


def test_two_agents_cannot_share_a_control_directory(serve, start_agent, raw_app):
    first = serve()
    second = start_agent(raw_app.port, CONTROL_DIR=first.folder / "control")
    assert second.wait() == 1
    assert "another agent is using it" in second.output
    assert first.cli("drain").returncode == 0


def test_bad_settings_and_bad_usage_exit_2_without_a_traceback():
    result = command("run", DRAIN_TIMEOUT="soon")
    assert result.returncode == 2
    assert {"DRAIN_TIMEOUT", "DRAIN_LISTEN", "DRAIN_APP_ADDRESS"} <= {
        *re.findall(r"DRAIN_\w+", result.stderr)
    }
    assert "Traceback" not in result.stderr
    assert [command(*words).returncode for words in ([], ["nonsense"], ["run", "--"], ["drain", "now"])] == [
        2
    ] * 4
    assert command("--version").stdout == f"drain-agent {__version__}\n"


def test_a_drains_story_takes_few_lines_and_users_text_cannot_forge_one(serve):
    agent = serve(LOG_FORMAT="text")
    (agent.folder / "control" / "commands").write_text("\x1b[2Jdrain\rnow\n")
    agent.signal()
    agent.wait()
    story = [line.split()[2] for line in agent.output.splitlines()]
    assert [word for word in story if word != "an"] == [
        "starting",
        "ready",
        "withdrawing",
        "shedding",
        "drained",
        "exiting",
    ]
    assert 'command="\\u001b[2Jdrain\\rnow"' in agent.output
    assert "must be at least 22s" in agent.output


def test_the_reference_lists_exactly_the_metrics_that_are_served(serve):
    served = serve().get("/metrics")[1]
    listed = metrics_in("The agent's metrics")
    assert sorted(listed) == sorted(re.findall(r"# TYPE (drain_agent_\w+)", served))
    for name, labels in re.findall(r"^(drain_agent_\w+)(\S*) ", served, re.MULTILINE):
        assert listed[name] == set(re.findall(r'(\w+)="', labels)), name


@pytest.mark.parametrize(("cause", "status"), [("signal", 200), ("hooks", 200), ("operator", 503)])
def test_servingz_passes_through_a_last_drain_while_the_app_is_healthy(cause, status, serve, raw_app):
    agent = serve(MIN_DELAY="100s", TIMEOUT="200s")
    assert agent.get("/servingz")[0] == 200
    if cause == "hooks":
        raw_app.connect(agent.admin_port).send(b"GET /wait HTTP/1.0\r\n\r\n")
    if cause == "signal":
        agent.signal()
    else:
        (agent.folder / "control" / "commands").write_text("drain operator\n")
    agent.wait_phase("withdrawing")
    assert (agent.get("/servingz")[0], agent.get("/readyz")[0]) == (status, 503)
    raw_app.close()
    wait_until(lambda: agent.get("/servingz")[0] != 200)


def test_status_names_what_a_drain_waits_for_but_the_admin_port_does_not(serve, raw_app):
    agent = serve(TIMEOUT="200s")
    client, _ = raw_app.pair(agent.port, b"POST /orders/7?token=secret HTTP/1.1\r\nHost: a\r\n\r\n")
    peer = "{}:{}".format(*client.sock.getsockname())
    agent.shed()
    (oldest,) = json.loads(agent.cli("status").stdout)["oldest"]
    assert (oldest["peer"], oldest["method"], oldest["path"]) == (peer, "POST", "/orders/7")
    assert stat.S_IMODE((agent.folder / "control" / "waiting").stat().st_mode) == 0o600
    public = agent.get("/status")[1] + agent.get("/metrics")[1]
    assert ("/orders" in public, peer in public) == (False, False)

    screen, terminal = pty.openpty()
    subprocess.run([COMMAND, "status"], env=agent.env, stdout=terminal, check=True)
    text = os.read(screen, 4096).decode()
    for descriptor in (screen, terminal):
        os.close(descriptor)
    assert re.search(rf"^oldest +[\d.]+s  {peer}  http1 POST /orders/7  \(.+\)", text, re.MULTILINE)
    assert text.startswith("phase         shedding, final")
    assert not re.search("[{}]|consul|secret", text)

    wait_until(lambda: "/orders/7" in agent.output)
    assert not re.search("consul|secret", agent.output.replace(str(agent.folder), ""), re.IGNORECASE)


def test_hooks_read_variable_names_as_the_agent_does(serve):
    agent = serve()
    assert (
        command(
            "status", drain_admin_listen=str(agent.admin_port), DRAIN_ADMIN_LISTEN=str(free_port())
        ).returncode
        == 1
    )
    assert (
        command(
            "status", drain_admin_listen="nonsense", DRAIN_ADMIN_LISTEN=f"'{agent.admin_port}'"
        ).returncode
        == 0
    )
