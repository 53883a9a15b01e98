"""Runs the app as the agent's child, and reaps orphans as PID 1 must."""

import asyncio
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable

_PR_SET_CHILD_SUBREAPER = 36
_GROUP_POLL = 0.05


class AppProcess:
    def __init__(self, command: list[str], on_exit: Callable[[], None]) -> None:
        if sys.platform == "linux":  # Orphans then become the agent's children even where it is not PID 1.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # The app gets its own session, so that a terminal's Ctrl-C reaches only the agent. The agent's
        # descriptors are close-on-exec, so the app inherits only those that the platform passed in.
        self._popen = subprocess.Popen(command, start_new_session=True, close_fds=False)
        self._on_exit = on_exit
        self.pid = self._popen.pid
        self.was_told_to_stop = False

    @property
    def exit_status(self) -> int | None:
        """Return the app's exit status as a shell would give it, or None while it runs."""
        code = self._popen.returncode
        return code if code is None or code >= 0 else 128 - code

    @property
    def group_is_gone(self) -> bool:
        try:
            os.killpg(self.pid, 0)
        except PermissionError:
            return False
        except ProcessLookupError:
            return self.exit_status is not None
        return False

    def reap(self) -> None:
        was_running = self.exit_status is None
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.pid:
                    self._popen.returncode = os.waitstatus_to_exitcode(child[1])
        if was_running and self.exit_status is not None:
            self._on_exit()

    def pass_on(self, number: int) -> None:
        """Signal only the app's main process, because its workers expect a reload to come from it."""
        if self.exit_status is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def tell_to_stop(self, number: signal.Signals) -> None:
        """Signal the app's group, but only once: many servers drop everything on a second signal."""
        if not self.was_told_to_stop:
            self.was_told_to_stop = True
            self.signal_group(number)

    async def stop(self, number: signal.Signals) -> None:
        """Signal the whole group, and wait for all of it, however long that takes."""
        self.tell_to_stop(number)
        while not self.group_is_gone:
            await asyncio.sleep(_GROUP_POLL)
            self.reap()
