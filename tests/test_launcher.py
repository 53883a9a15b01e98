"""The shipped launcher, under real shells with no other program at hand, beside the real agent."""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from agent.control.launcher import main as write_launcher
from tests.support import app
from tests.support.agent import clean_environment
from tests.support.launcher import CURRENT, RELEASED
from tests.support.load import Load
from tests.support.net import accepts, free_port, wait_until
from tests.support.process import Process, children
from tests.support.programs import require

# Prints each signal's name, and exits with the status that it reads.
REPORTER = """
import os, select, signal, sys
for name in "HUP INT QUIT TERM USR1 USR2 ALRM WINCH TTIN TTOU".split():
    signal.signal(signal.Signals["SIG" + name], lambda *_, name=name: os.write(1, f"{name}\\n".encode()))
os.write(1, b"ready\\n")
while not select.select([0], [], [], 0.05)[0]: pass
os._exit(int(sys.stdin.readline()))
"""


def command_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text()
    return ""


class Launcher(Process):
    @property
    def lines(self):
        return self.output.splitlines()

    def wait_line(self, line):
        wait_until(lambda: line in self.lines, f"the line {line!r}")
        return self

    def app_exits(self, status):
        self.popen.stdin.write(b"%d\n" % status)
        self.popen.stdin.close()
        return self.wait()

    def left_a_process(self):
        try:
            os.killpg(self.pid, 0)
        except ProcessLookupError:
            return False
        return True


@pytest.fixture(params=["dash", "busybox"])
def launch(request, tmp_path):
    shell = [require("dash")] if request.param == "dash" else [require("busybox"), "sh"]
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sleep").symlink_to(shutil.which("sleep"))
    with contextlib.ExitStack() as stack:

        def start(
            command=(sys.executable, "-c", REPORTER), *, agent=None, with_sleep=False, script=CURRENT, **env
        ):
            env = {
                "PATH": str(tmp_path / "bin") if with_sleep else "",
                "NOMAD_ALLOC_DIR": str(tmp_path / "no such allocation"),
                **({"DRAIN_CONTROL_DIR": agent.env["DRAIN_CONTROL_DIR"]} if agent else {}),
                **env,
            }
            log = tmp_path / f"launcher-{time.monotonic_ns()}.log"
            launcher = Launcher(
                [*shell, script, *command], log, env=clean_environment() | env, cwd=tmp_path, stdin=PIPE
            )
            stack.callback(launcher.popen.stdin.close)
            stack.callback(lambda: print(launcher.output))
            return stack.enter_context(launcher)

        yield start


@pytest.fixture
def serving(start_agent, tmp_path):
    """An agent in front of an app of its own, so that the launcher's child is free to report signals."""
    port = free_port()
    with Process(app.command(port), tmp_path / "app.log"):
        yield lambda **settings: start_agent(port, **settings).wait_phase("serving")


def test_the_app_gets_its_arguments_its_environment_and_its_input(launch):
    script = "import os, sys; print(sys.argv[1:], os.environ['app'], sys.stdin.read(), sep='|')"
    launcher = launch([sys.executable, "-c", script, "two words", "", "*", "$HOME"], app="mine")
    launcher.popen.stdin.write(b"typed")
    launcher.popen.stdin.close()
    assert launcher.wait() == 0
    assert launcher.lines == ["['two words', '', '*', '$HOME']|mine|typed"]


@pytest.mark.parametrize("status", [0, 7, 143])
def test_the_apps_exit_status_is_the_launchers(launch, status):
    assert launch().app_exits(status) == status


def test_an_app_that_a_signal_kills_gives_128_plus_its_number(launch):
    assert launch([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"]).wait() == 137


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"command": ["/no/such/app"]}, 127, "/no/such/app"),
        ({"command": []}, 2, "the app's command"),
        ({"DRAIN_STOP_SIGNAL": "SIGNOPE"}, 2, "DRAIN_STOP_SIGNAL"),
    ],
)
def test_bad_usage_names_its_cause(launch, options, status, cause):
    launcher = launch(**options)
    assert launcher.wait() == status
    assert cause in launcher.output
    assert "ready" not in launcher.lines


def test_other_signals_pass_through_and_start_no_drain(launch, serving):
    agent = serving()
    launcher = launch(agent=agent).wait_line("ready")
    names = ["HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "TTIN", "TTOU"]
    for name in names:
        launcher.signal(signal.Signals[f"SIG{name}"])
        launcher.wait_line(name)
    assert agent.phase == "serving"
    assert launcher.app_exits(3) == 3
    assert launcher.lines == ["ready", *names]


def test_sigint_stops_an_app_that_has_no_handler_for_it(launch):
    """raw_exec stops a task with SIGINT, which a shell's background child ignores."""
    launcher = launch([sys.executable, "-uc", "import time; print('ready'); time.sleep(60)"])
    launcher.wait_line("ready").signal(signal.SIGINT)
    assert launcher.wait(20) == 128 + signal.SIGTERM


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGQUIT])
def test_the_stop_signal_can_be_chosen(launch, serving, sent):
    agent = serving()
    launcher = launch(agent=agent, DRAIN_STOP_SIGNAL="SIGQUIT").wait_line("ready")
    launcher.signal(sent)
    launcher.wait_line("QUIT")
    assert agent.phase == "drained"
    assert launcher.app_exits(0) == 0
    assert launcher.lines == ["ready", "QUIT"]


@pytest.mark.parametrize("with_sleep", [False, True], ids=["builtins", "sleep"])
def test_the_stop_signal_waits_for_the_drain_while_other_signals_do_not(launch, serving, with_sleep):
    agent = serving()
    launcher = launch(agent=agent, with_sleep=with_sleep).wait_line("ready")
    with Load(agent.port, posts=1, pause=0.05) as load:  # its reconnecting keeps the drain going
        load.wait_on()
        launcher.signal()
        agent.wait_phase("shedding")
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            launcher.signal(number)
        launcher.wait_line("USR1")
        assert launcher.lines == ["ready", "USR1"]
    launcher.wait_line("TERM")
    assert agent.phase == "drained"
    assert launcher.app_exits(5) == 5
    assert launcher.lines == ["ready", "USR1", "TERM"]
    assert not launcher.left_a_process()


@pytest.mark.parametrize("with_sleep", [False, True], ids=["builtins", "sleep"])
def test_an_app_that_exits_in_mid_drain_keeps_its_status(launch, serving, with_sleep):
    agent = serving(MIN_DELAY="1s")
    launcher = launch(agent=agent, with_sleep=with_sleep).wait_line("ready")
    launcher.signal()
    agent.wait_phase("withdrawing", "shedding", "drained")
    assert launcher.app_exits(9) == 9
    assert not launcher.left_a_process()


@pytest.mark.parametrize("script", [CURRENT, RELEASED], ids=["current", "released"])
def test_when_only_the_app_restarts_it_is_drained_restarted_and_ready_again(launch, start_agent, script):
    port = free_port()
    agent = start_agent(port)
    for name in ("first", "second"):
        launcher = launch(app.command(port, name=name), agent=agent, script=script)
        agent.wait_phase("serving")
        with Load(agent.port, posts=0, websockets=1) as load:
            load.wait_on(name)
            launcher.signal()
            wait_until(lambda: load.closes)
        assert load.closes[0][1] == 1001
        assert launcher.wait() == 128 + signal.SIGTERM
        assert (agent.phase, agent.report["outcome"]) == ("drained", "clean")


def test_an_agent_that_restarts_does_not_offer_an_app_that_is_still_shutting_down(launch, start_agent):
    port = free_port()
    old_agent = start_agent(port)
    old_app = launch(app.command(port, shutdown_seconds=60), agent=old_agent)
    old_agent.wait_phase("serving")
    old_agent.signal()
    old_app.signal()
    assert old_agent.wait() == 0
    wait_until(lambda: "got SIGTERM" in old_app.output)

    agent = start_agent(port, admin_port=old_agent.admin_port).wait_phase("drained")
    assert accepts(port)
    assert not agent.ready

    old_app.kill()
    wait_until(lambda: not accepts(port))
    launch(app.command(port), agent=agent)
    agent.wait_phase("serving")


def test_a_restart_leaves_an_operators_drain_in_force(launch, serving):
    agent = serving()
    launcher = launch(agent=agent).wait_line("ready")
    assert agent.cli("drain").returncode == 0
    launcher.signal()
    assert launcher.wait_line("TERM").app_exits(0) == 0
    launch(agent=agent).wait_line("ready")
    assert agent.phase == "drained"
    assert agent.cli("resume").returncode == 0
    agent.wait_phase("serving")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_with_the_agent_already_gone_it_does_not_wait(launch, serving, ending):
    agent = serving(TIMEOUT="10m")
    launcher = launch(agent=agent, with_sleep=True).wait_line("ready")
    agent.signal(ending)
    agent.wait()
    launcher.signal()
    assert launcher.wait_line("TERM").app_exits(0) == 0
    assert launcher.lines == ["ready", "TERM"]
    assert not launcher.left_a_process()


def test_it_stops_waiting_when_the_agent_dies_in_mid_drain(launch, serving):
    agent = serving(MIN_DELAY="5m", TIMEOUT="10m")
    launcher = launch(agent=agent).wait_line("ready")
    launcher.signal()
    agent.wait_phase("withdrawing")
    assert launcher.lines == ["ready"]
    agent.kill()
    assert launcher.wait_line("TERM").app_exits(0) == 0


def test_it_gives_up_on_a_hung_agent_after_the_deadline(launch, serving):
    agent = serving(TIMEOUT="1s")
    launcher = launch(agent=agent, with_sleep=True).wait_line("ready")
    agent.signal(signal.SIGSTOP)
    asked = time.monotonic()
    launcher.signal()
    launcher.wait_line("TERM")
    assert time.monotonic() - asked >= 1
    assert launcher.app_exits(0) == 0
    assert launcher.lines == ["ready", "launcher: gave up waiting for drain-agent", "TERM"]
    assert not launcher.left_a_process()


def test_an_images_own_stop_signal_starts_a_drain_and_is_the_one_passed_on(launch, serving):
    agent = serving(MIN_DELAY="0", QUIET="50ms")
    for name in ("QUIT", "WINCH", "TERM"):
        launcher = launch(agent=agent, DRAIN_STOP_SIGNAL="auto").wait_line("ready")
        agent.wait_phase("serving")
        launcher.signal(signal.Signals[f"SIG{name}"])
        launcher.wait_line(name)
        assert agent.phase == "drained"
        assert (launcher.app_exits(0), launcher.lines) == (0, ["ready", name])


def test_the_command_replaces_the_file_with_the_launcher_that_the_recipes_ship(tmp_path):
    path = tmp_path / "new folder" / "launcher.sh"
    assert write_launcher([str(path)]) == 0
    running = path.stat().st_ino
    assert write_launcher([str(path)]) == 0
    assert path.read_text() == (CURRENT.parents[2] / "deploy/nomad/launcher.sh").read_text()
    assert (path.stat().st_mode & 0o777, path.stat().st_ino != running) == (0o755, True)
    assert list(path.parent.iterdir()) == [path]


def test_the_command_says_why_it_cannot_write(tmp_path, capsys):
    assert write_launcher([str(tmp_path)]) == 1
    assert "Is a directory" in capsys.readouterr().err


def test_after_a_handover_the_app_is_signalled_once_and_the_launcher_outlives_it(launch, serving):
    agent = serving()
    launcher = launch(agent=agent).wait_line("ready")
    with open(agent.folder / "control" / "handover", "w") as handover:
        handover.write("\n\n")
    launcher.wait_line("TERM")
    launcher.popen.stdin.write(b"4\n")
    launcher.popen.stdin.close()
    wait_until(lambda: not any("python" in command_of(child) for child in children(launcher.pid)))
    assert launcher.running
    launcher.signal()
    assert (launcher.wait(), launcher.lines) == (4, ["ready", "TERM"])
    assert not launcher.left_a_process()
