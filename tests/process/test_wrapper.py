import contextlib
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import app as sample_app
from tests.support.messages import GET
from tests.support.net import free_port, wait_until
from tests.support.process import children
from tests.support.programs import unavailable

PID_NAMESPACE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]


def test_the_whole_process_group_is_signalled_after_the_drain_and_awaited(start_agent):
    app_port = free_port()
    server = sample_app.command(app_port, name="server", shutdown_seconds=1)
    agent = start_agent(app_port, wrap=["sh", "-c", '"$@"; echo unreachable', "sh", *server]).wait_phase(
        "serving"
    )
    (shell,) = children(agent.pid)
    (server_pid,) = children(shell)
    agent.signal()
    assert agent.wait() == 128 + signal.SIGTERM
    assert not Path(f"/proc/{server_pid}").exists()
    assert agent.output.index('"drained"') < agent.output.index("server got SIGTERM")


def test_as_pid_1_it_reaps_100_orphans_and_still_takes_signals(serve):
    if subprocess.run([*PID_NAMESPACE, "true"], capture_output=True).returncode:
        unavailable("this user may not make a PID namespace")
    script = 'for i in $(seq 100); do (true &); done; echo "orphaned under $PPID"; exec sleep 60'
    outer = serve(prefix=PID_NAMESPACE, wrap=["sh", "-c", script])
    wait_until(lambda: "orphaned under 1\n" in outer.output)
    (agent,) = children(outer.pid)
    wait_until(lambda: len(children(agent)) == 1)
    os.kill(agent, signal.SIGTERM)
    assert outer.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such-app"], 127),
        (["/"], 126),
    ],
)
def test_when_the_app_exits_first_its_status_is_the_agents(command, status, start_agent):
    agent = start_agent(free_port(), wrap=command, MIN_DELAY="100s", TIMEOUT="200s")
    assert agent.wait() == status
    assert "Traceback" not in agent.output


def test_what_the_app_sent_before_it_exited_is_flushed(start_agent, raw_app):
    app_port = free_port()
    script = (
        f"import socket\nserver = socket.create_server(('127.0.0.1', {app_port}))\n"
        "while not (client := server.accept()[0]).recv(100): pass\n"
        "client.sendall(bytes(2_000_000)); exit(3)"
    )
    agent = start_agent(app_port, wrap=[sys.executable, "-c", script]).wait_phase("serving")
    client = raw_app.connect(agent.port).send(b"\0go")
    agent.wait_phase("shedding")
    assert client.read_to_end() == bytes(2_000_000)
    assert (agent.wait(), agent.report["problems"]) == (3, ["app_stopped_first"])
    assert agent.report["connections"]["tcp"]["forced"] == 0


def test_other_signals_pass_through_and_the_stop_signal_can_be_chosen(serve):
    names = ["HUP", "USR1", "USR2", "WINCH"]
    traps = "".join(f"trap 'echo got {name}' {name}; " for name in names)
    script = f"{traps} trap 'exit 5' QUIT; echo listening; while :; do sleep 0.05; done"
    agent = serve(wrap=["sh", "-c", f"ulimit -c 0; {script}"], STOP_SIGNAL="SIGQUIT")
    wait_until(lambda: "listening" in agent.output)
    for name in names:
        agent.signal(signal.Signals[f"SIG{name}"])
        wait_until(lambda name=name: f"got {name}" in agent.output)
    assert agent.ready
    agent.signal(signal.SIGQUIT)
    assert (agent.wait(), agent.report["outcome"]) == (5, "clean")


def test_the_app_inherits_no_ignored_or_blocked_signal(start_agent):
    spoil = (
        "import os, signal as s, sys; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR1, s.SIGTTIN]);"
        "[s.signal(n, s.SIG_IGN) for n in (s.SIGINT, s.SIGHUP, s.SIGCHLD, s.SIGTSTP)];"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    agent = start_agent(free_port(), prefix=[sys.executable, "-c", spoil], wrap=["cat", "/proc/self/status"])
    assert agent.wait() == 0
    masks = dict(line.split(":\t") for line in agent.output.splitlines() if line.startswith("Sig"))
    usable = sum(1 << number - 1 for number in signal.valid_signals())
    assert [int(masks[name], 16) & usable for name in ("SigIgn", "SigBlk")] == [0, 0]


def test_a_sidecar_outlives_stray_signals_and_repeated_ones_change_nothing(serve, raw_app):
    agent = serve(TIMEOUT="2s")
    raw_app.pair(agent.port, GET)
    for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGINT):
        agent.signal(number)
    agent.wait_phase("shedding")
    agent.signal(signal.SIGINT)
    agent.signal(signal.SIGTERM)
    assert agent.wait() == 0
    assert agent.report["duration_seconds"] >= 2


def test_a_second_ctrl_c_on_a_terminal_ends_everything_now(serve, raw_app):
    with contextlib.ExitStack() as stack:
        for descriptor in (terminal := pty.openpty()):
            stack.callback(os.close, descriptor)
        deaf_app = ["sh", "-c", "trap '' TERM; sleep 100"]
        agent = serve(wrap=deaf_app, MIN_DELAY="100s", TIMEOUT="200s", popen={"stdin": terminal[1]})
        raw_app.pair(agent.port, GET)
        agent.signal(signal.SIGINT)
        agent.wait_phase("withdrawing").signal(signal.SIGINT)
        assert (agent.wait(), agent.report["outcome"]) == (130, "forced")


@pytest.mark.parametrize("given", [None, "/etc/own-authorities.pem"])
def test_the_app_gets_the_certificate_file_that_the_agent_was_given(given, start_agent):
    script = 'echo "the app trusts ${SSL_CERT_FILE-the usual}"'
    agent = start_agent(
        free_port(),
        wrap=["sh", "-c", script],
        prefix=["env", *([f"SSL_CERT_FILE={given}"] if given else ["-u", "SSL_CERT_FILE"])],
    )
    agent.wait()
    assert f"the app trusts {given or 'the usual'}\n" in agent.output
