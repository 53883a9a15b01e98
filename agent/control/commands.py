"""Connects the control directory to the lifecycle: commands come in, and the agent's state goes out."""

import contextlib
from collections.abc import Callable, Iterator

from agent.base.logs import Logger
from agent.config.settings import Settings
from agent.control.directory import ControlDirectory
from agent.lifecycle.interfaces import Traffic
from agent.lifecycle.machine import Caller, Lifecycle
from agent.lifecycle.tally import describe_oldest

log = Logger(__name__)


class Commands:
    def __init__(
        self, settings: Settings, lifecycle: Lifecycle, traffic: Traffic, check_app_soon: Callable[[], None]
    ) -> None:
        self.directory = ControlDirectory(settings, self._obey)
        self._lifecycle = lifecycle
        self._traffic = traffic
        self._check_app_soon = check_app_soon

    def restore_drains(self) -> None:
        """Continue the drains that were asked of the agent that ran here before."""
        if self.directory.drained_by_operator:
            log.warning("staying drained, as an operator asked before this restart", fix="drain-agent resume")
            self._lifecycle.drain(Caller.OPERATOR)
        if self.directory.drained_by_launcher:
            self._lifecycle.drain(Caller.LAUNCHER)

    def publish_state(self) -> None:
        lifecycle = self._lifecycle
        # After a stop signal, an operator's drain is not saved for the next agent, because a preStop hook
        # asks for such a drain before every restart.
        with self._logging_failure():
            self.directory.remember_operator(Caller.OPERATOR in lifecycle.callers and not lifecycle.final)
        with self._logging_failure():
            self.directory.show(lifecycle.phase, lifecycle.final)

    def _obey(self, line: str) -> None:
        verb, _, caller = line.partition(" ")
        action = {"drain": self._lifecycle.drain, "resume": self._lifecycle.resume}.get(verb)
        if action and caller in list(Caller):
            action(Caller(caller))
            self.publish_state()
            self._check_app_soon()  # A launcher resumes just before it starts the app, after a crash too.
        elif line == "describe":
            with self._logging_failure():
                self.directory.show_waiting(describe_oldest(self._traffic.open_connections))
        else:
            log.warning("an unknown command was ignored", command=line)

    @contextlib.contextmanager
    def _logging_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("cannot update the control directory", path=self.directory.path, error=error.strerror)
