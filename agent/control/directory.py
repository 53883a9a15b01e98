"""The agent's end of the control directory, which is the only way to give the agent a command.

File permissions decide who may do so. The launcher is a shell script with no tools, so everything works
through plain files and FIFOs, which `files.py` lists.
"""

import asyncio
import contextlib
import fcntl
import json
import math
import os
import shutil
import stat
from collections.abc import Callable
from typing import Any

from agent.base.errors import CommandError
from agent.config.settings import Settings
from agent.control import files

_STATE_BYTES = 32  # The state is padded to this length, so that one write replaces all of it.
_LONGEST_COMMAND = 64
_LINE_FOR_EACH_LAUNCHER = b"\n" * 16  # A Nomad group may start several of its tasks through a launcher.


class ControlDirectory:
    def __init__(self, settings: Settings, on_command: Callable[[str], None]) -> None:
        chosen = settings.control_dir or files.nomad_directory()
        self.path = chosen or files.private_directory(settings.admin_listen.port)
        self._is_private = not chosen
        self._on_command = on_command
        self._unfinished_line = b""
        self._draining: int | None = None
        try:
            self._open_directory()
            self._state = self._create(files.STATE, 0o644)
            os.close(self._create(files.TIMEOUT, 0o644, b"%d\n" % math.ceil(settings.timeout)))
            self.drained_by_operator = self._read_operator()
            self._operator = self._create(
                files.OPERATOR, 0o644, _padded("drained" * self.drained_by_operator)
            )
            self._keep(files.HOLD)
            self._keep(files.HANDOVER, fifo=True)
            self.show("starting", final=False)
            self._commands = self._create(files.COMMANDS, self._writers_mode, fifo=True)
            # The launcher writes this file and then sends its command. The agent opens the command FIFO and
            # then checks this file, so it sees at least one of the two.
            self.drained_by_launcher = os.stat(files.HOLD, dir_fd=self._directory).st_size > 0
        except OSError as error:
            raise self._unusable(error.strerror) from None
        asyncio.get_running_loop().add_reader(self._commands, self._read_commands)

    def show(self, phase: str, final: bool) -> None:
        """Publish the agent's state. This needs no new file, so it works on a full disk too."""
        is_drained = phase == "drained"
        with contextlib.ExitStack() as afterwards:  # Callbacks run in reverse, even after a failure.
            if is_drained and self._draining is not None:
                afterwards.callback(os.close, self._draining)
                self._draining = None
            afterwards.callback(self._write_state, f"{phase} {'final' * final}")
            if not is_drained and self._draining is None:
                self._draining = self._open_draining()

    def remember_operator(self, wants_drained: bool) -> None:
        """Keep an operator's drain for the agent that follows if this one is killed."""
        os.pwrite(self._operator, _padded("drained" * wants_drained), 0)

    def show_waiting(self, oldest: list[dict[str, Any]]) -> None:
        """Publish the oldest connections. Only users who may give commands can read their paths."""
        os.close(self._create(files.WAITING, self._writers_mode & 0o644, json.dumps(oldest).encode()))

    def release_waiting_launchers(self) -> None:
        """Wake the launchers that asked for the drain. Each takes a line in the FIFO for its end."""
        if self._draining is not None:
            with contextlib.suppress(BlockingIOError):
                os.write(self._draining, _LINE_FOR_EACH_LAUNCHER)

    def reach_launchers(self, *, stop_app: bool) -> bool:
        """Return True if a launcher listens for a hand-over. A FIFO with no reader cannot be opened."""
        flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        try:
            with open(os.open(files.HANDOVER, flags, dir_fd=self._directory), "wb", buffering=0) as fifo:
                is_fifo = stat.S_ISFIFO(os.fstat(fifo.fileno()).st_mode)
                if is_fifo and stop_app:
                    fifo.write(_LINE_FOR_EACH_LAUNCHER)
                return is_fifo
        except OSError:
            return False

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._commands)
        if self._is_private:
            shutil.rmtree(self.path, ignore_errors=True)
        for descriptor in (self._commands, self._draining, self._state, self._operator, self._directory):
            if descriptor is not None:
                os.close(descriptor)

    def _open_draining(self) -> int:
        """Prefer a new FIFO, so that those who wait on the old one cannot miss its end."""
        try:
            return self._create(files.DRAINING, self._writers_mode, fifo=True)
        except OSError:
            return os.open(files.DRAINING, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=self._directory)

    def _write_state(self, state: str) -> None:
        try:
            os.pwrite(self._state, _padded(state), 0)
        except OSError:
            # Even this can fail on a full copy-on-write disk. The commands must not believe the old state.
            with contextlib.suppress(OSError):
                os.ftruncate(self._state, 0)
            raise

    def _read_operator(self) -> bool:
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        try:
            with open(os.open(files.OPERATOR, flags, dir_fd=self._directory), "rb") as file:
                return file.read(_STATE_BYTES).strip() == b"drained"
        except FileNotFoundError:
            return False

    def _unusable(self, reason: str | None) -> CommandError:
        return CommandError(
            f"cannot use the control directory {self.path}: {reason}. Choose another with DRAIN_CONTROL_DIR."
        )

    def _open_directory(self) -> None:
        # Inside a Nomad allocation, any user may give commands, because its tasks run as different users. The
        # allocation's own directory keeps strangers out.
        allocation = os.environ.get("NOMAD_ALLOC_DIR")
        shared = bool(allocation) and os.path.abspath(self.path).startswith(
            os.path.join(allocation or "", "")
        )
        with contextlib.suppress(FileExistsError):
            os.makedirs(self.path, 0o700)
            if shared:
                os.chmod(self.path, 0o755)
        self._directory = os.open(self.path, os.O_DIRECTORY | (os.O_NOFOLLOW if self._is_private else 0))
        info = os.fstat(self._directory)
        if self._is_private and (info.st_uid != os.geteuid() or info.st_mode & 0o077):
            raise self._unusable("it belongs to another user, or others can use it")
        try:
            fcntl.flock(self._directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise self._unusable("another agent is using it") from None
        # Outside a Nomad allocation, whoever may write to the directory may give commands.
        writers = info.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        self._writers_mode = 0o666 if shared else 0o600 | writers | writers << 1

    def _create(self, name: str, mode: int, content: bytes = b"", fifo: bool = False) -> int:
        """Create a file under another name and move it into place, so nobody sees it half made."""
        draft, directory = f".{name}", self._directory
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=directory)
        if fifo:
            os.mkfifo(draft, 0o600, dir_fd=directory)
        flags = os.O_RDWR | os.O_NOFOLLOW | (os.O_NONBLOCK if fifo else os.O_CREAT | os.O_EXCL)
        descriptor = os.open(draft, flags, 0o600, dir_fd=directory)
        try:
            os.fchmod(descriptor, mode)
            os.write(descriptor, content)
            os.rename(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def _keep(self, name: str, fifo: bool = False) -> None:
        """Create a file only if it is missing, because a launcher keeps it open while the agent restarts."""
        if not os.access(name, os.F_OK, dir_fd=self._directory):
            os.close(self._create(name, self._writers_mode, fifo=fifo))

    def _read_commands(self) -> None:
        with contextlib.suppress(BlockingIOError):
            *lines, rest = (self._unfinished_line + os.read(self._commands, 4096)).split(b"\n")
            self._unfinished_line = rest[:_LONGEST_COMMAND]
            for line in filter(None, map(bytes.strip, lines)):
                self._on_command(line[:_LONGEST_COMMAND].decode(errors="replace"))


def _padded(text: str) -> bytes:
    return text.ljust(_STATE_BYTES).encode() + b"\n"
