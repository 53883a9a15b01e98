"""Watches the app's health, and takes the agent's signals. In wrapper mode it also runs the app."""

import os
import signal

from agent.base.errors import CommandError
from agent.base.logs import Logger
from agent.config.settings import Settings
from agent.lifecycle.machine import Lifecycle
from agent.relay.server import Relay
from agent.workload.health import HealthMonitor
from agent.workload.process import AppProcess

log = Logger(__name__)


class Supervisor:
    def __init__(self, settings: Settings, lifecycle: Lifecycle, relay: Relay) -> None:
        self.app: AppProcess | None = None  # It is set only in wrapper mode.
        self.health = HealthMonitor(settings, relay, self._app_checked)
        self._stop_signal = settings.stop_signal
        self._lifecycle = lifecycle
        self._ctrl_c_presses = 0
        self._is_exiting = False

    def start_app(self, command: list[str]) -> None:
        try:
            self.app = AppProcess(command, self._on_app_exit)
        except OSError as error:
            shell_status = 127 if isinstance(error, FileNotFoundError) else 126
            raise CommandError(f"cannot run {command[0]!r}: {error.strerror}", shell_status) from None

    def stop_app(self) -> None:
        if self.app and not (self.app.was_told_to_stop or self.app.group_is_gone):
            log.info("stopping the app", signal=self._stop_signal.name)
            self.app.tell_to_stop(self._stop_signal)

    async def finish(self) -> None:
        """Stop a wrapped app, and wait until all of its processes are gone."""
        self._is_exiting = True
        self.stop_app()
        if self.app:
            await self.app.stop(self._stop_signal)

    def exit_status(self, has_failed: bool) -> int:
        if self._ctrl_c_presses > 1:
            return 128 + signal.SIGINT
        return 1 if has_failed else (self.app and self.app.exit_status) or 0

    def on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            if self.app:
                self.app.reap()
        elif number in (signal.SIGTERM, signal.SIGINT, self._stop_signal):
            self._lifecycle.stop(signal.Signals(number).name)
            if number == signal.SIGINT and (os.isatty(0) or os.isatty(2)):
                self._on_ctrl_c()
        elif self.app:
            self.app.pass_on(number)

    def _on_ctrl_c(self) -> None:
        self._ctrl_c_presses += 1
        if self._ctrl_c_presses == 1:
            log.info("press Ctrl-C again to end everything now")
            return
        self._lifecycle.cut_short()
        if self.app:
            self.app.signal_group(signal.SIGKILL)

    def _app_checked(self, problem: str | None, gone: bool) -> None:
        if self.app and self.app.exit_status is not None:
            problem, gone = "it has exited", gone or self.app.group_is_gone
        if problem and self._lifecycle.app.up and self._lifecycle.hold.enabled:
            # Check the ports now, because DRAIN_HOLD applies only if all of the app's ports are closed.
            self.health.check_soon()
        self._lifecycle.app_checked(problem, gone)

    def _on_app_exit(self) -> None:
        if self.app and not self._is_exiting:
            if not self.app.was_told_to_stop:
                log.warning("the app exited by itself", status=self.app.exit_status)
            self.health.check_soon()
            self._app_checked(None, gone=False)
            self._lifecycle.stop("the app's exit")
