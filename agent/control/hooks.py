"""`drain`, `resume` and `status`. They run in hooks under tight CPU limits, so they import very little."""

import errno
import os
import select
import sys
import time

from agent.base.address import ALL_INTERFACES, join_host_port, reachable_host, split_host_port
from agent.base.errors import CommandError, SettingsError
from agent.config.environment import read_environment
from agent.control import files

_PATIENCE = 3.0  # A command waits this many seconds beyond the agent's own deadline.
_POLL = 0.02
_RECHECK_MS = 100
_DESCRIBE_PATIENCE = 2.0


def run(command: str, env_file: str | None = None, as_json: bool = False) -> int:
    try:
        host, port, directory = _locate_agent(env_file)
        if command == "status":
            print(_status(host, port, directory, as_json or not sys.stdout.isatty()))
        else:
            print(_drain(directory) if command == "drain" else _resume(directory))
    except CommandError as error:
        print(f"drain-agent {command}: {error}", file=sys.stderr)
        return error.status
    return 0


def _locate_agent(env_file: str | None) -> tuple[str, int, str]:
    try:
        variables = read_environment(env_file)[0]
        host, port = split_host_port(variables.get("DRAIN_ADMIN_LISTEN", "7711"), ALL_INTERFACES)
    except SettingsError as error:
        raise CommandError(str(error), 2) from None
    except ValueError as error:
        problem = f"DRAIN_ADMIN_LISTEN is not valid: {error}. Example: DRAIN_ADMIN_LISTEN=7711"
        raise CommandError(problem, 2) from None
    directory = variables.get("DRAIN_CONTROL_DIR") or files.nomad_directory() or files.private_directory(port)
    return reachable_host(host), port, directory


class _Agent:
    """A running agent. Its files are opened at once, because an agent that exits may remove them."""

    def __init__(self, directory: str) -> None:
        try:
            self._commands = os.open(f"{directory}/{files.COMMANDS}", os.O_WRONLY | os.O_NONBLOCK)
            self._draining = os.open(f"{directory}/{files.DRAINING}", os.O_RDONLY | os.O_NONBLOCK)
            self._state = os.open(f"{directory}/{files.STATE}", os.O_RDONLY)
            with open(f"{directory}/{files.TIMEOUT}", "rb") as timeout:
                self.deadline = time.monotonic() + int(timeout.read()) + _PATIENCE
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENXIO):
                raise CommandError(
                    f"no agent is running in {directory}. "
                    "Give this command the agent's DRAIN_CONTROL_DIR and DRAIN_ADMIN_LISTEN."
                ) from None
            raise CommandError(
                f"cannot use {directory}: {error.strerror}. Run this as the agent's user."
            ) from None

    @property
    def state(self) -> list[bytes]:
        return os.pread(self._state, 64, 0).split()

    def send(self, line: bytes) -> bool:
        try:
            os.write(self._commands, line + b"\n")
        except OSError:
            return False
        return True

    def wait_until_drained(self) -> None:
        """Wait for the agent to close the FIFO, but do not read it: any lines in it are for launchers."""
        closing = select.poll()
        closing.register(self._draining, select.POLLHUP)
        # `poll` never reports a close that came before we opened the FIFO, so the state is checked too.
        while b"drained" not in self.state and not closing.poll(_RECHECK_MS):
            if not self.send(b""):
                return
            if time.monotonic() > self.deadline:
                raise CommandError("the agent did not answer by its deadline. It may be hung: read its log.")


def _drain(directory: str) -> str:
    agent = _Agent(directory)
    agent.send(b"drain operator")
    agent.wait_until_drained()
    if b"drained" not in agent.state:
        time.sleep(_POLL)  # A dying agent closes its files one by one, so wait before testing for it.
        if not agent.send(b""):  # If it still lives, it was resumed the moment that it was drained.
            raise CommandError("the agent ended before it was drained")
    return "drained"


def _resume(directory: str) -> str:
    agent = _Agent(directory)
    if _is_in_service(agent.state):
        return "not drained, so there is nothing to resume"
    agent.send(b"resume operator")
    while not _is_in_service(state := agent.state):
        if not state:
            raise CommandError(f"the agent cannot write its state to {directory}. Ask `drain-agent status`.")
        if b"final" in state:
            raise CommandError("the agent has been told to stop, so its drain is final")
        if time.monotonic() > agent.deadline or not agent.send(b""):
            raise CommandError("the agent did not resume. Read its log for the reason.")
        time.sleep(_POLL)
    return "resumed"


def _is_in_service(state: list[bytes]) -> bool:
    return b"starting" in state or b"serving" in state


def _status(host: str, port: int, directory: str, as_json: bool) -> str:
    import json
    import socket

    address = join_host_port(host, port)
    try:
        with socket.create_connection((host, port), timeout=5) as admin, admin.makefile("rb") as answer:
            admin.sendall(f"GET /status HTTP/1.0\r\nHost: {address}\r\n\r\n".encode())
            status = json.loads(answer.read(1 << 20).partition(b"\r\n\r\n")[2])
        fields = {"phase": status["phase"], **status}
    except OSError as error:
        raise CommandError(
            f"no agent answers on {address} (DRAIN_ADMIN_LISTEN): {error.strerror or error}"
        ) from None
    except (ValueError, KeyError, TypeError):
        raise CommandError(f"what answers on {address} (DRAIN_ADMIN_LISTEN) is not an agent") from None
    if fields["phase"] in ("withdrawing", "shedding", "drained") and (oldest := _describe(directory)):
        fields["oldest"] = json.loads(oldest)
    if as_json:
        return json.dumps(fields)
    from agent.base.printable import encodable
    from agent.control.status_text import status_text

    return encodable(status_text(fields), sys.stdout)


def _describe(directory: str) -> bytes | None:
    """Return the oldest connections as JSON, or None if this user may not use the control directory."""
    path = f"{directory}/{files.WAITING}"

    def version() -> tuple[int, int] | None:
        return ((info := os.stat(path)).st_ino, info.st_mtime_ns) if os.path.exists(path) else None

    try:
        agent, old = _Agent(directory), version()
        agent.send(b"describe")
        give_up_at = time.monotonic() + _DESCRIBE_PATIENCE
        while version() == old:
            if time.monotonic() > give_up_at:
                return None
            time.sleep(_POLL)
        with open(path, "rb") as file:
            return file.read()
    except (CommandError, OSError):
        return None
