"""`drain-agent run`: the one place that wires the parts together."""

import asyncio
import contextlib
import gc
import os
import signal
from collections.abc import Iterator
from typing import Any, NoReturn

import uvloop

from agent import __version__
from agent.admin.metrics import Metrics
from agent.admin.push import push_report
from agent.admin.report_file import report_origin, write_report
from agent.admin.server import AdminServer
from agent.admin.status import read_status
from agent.base import capabilities, logs, signals
from agent.base.capabilities import Capability
from agent.config.settings import MAIN_PORT, Address, Settings
from agent.consul import create_discovery
from agent.consul.options import consul_options
from agent.control.directory import Control, ControlError
from agent.lifecycle.drain import describe_oldest
from agent.lifecycle.from_settings import timing_from
from agent.lifecycle.machine import Caller, Lifecycle, Phase
from agent.lifecycle.report import Report
from agent.lifecycle.start_gate import StartGate
from agent.relay import descriptors
from agent.relay.listener import bind
from agent.relay.server import Relay
from agent.workload.bypass import count_bypassed
from agent.workload.health import HealthMonitor
from agent.workload.process import AppProcess

log = logs.Logger(__name__)

# With the push, which runs beside it, these fit the 2 s that the platform allows after the deadline.
CONSUL_CLOSE_TIMEOUT = 1.0
LOG_FLUSH_TIMEOUT = 0.25
INTERRUPTED = 128 + signal.SIGINT
_POINT_THEM = "unless they are scrapers or checks, point the service at DRAIN_LISTEN, not at the app's port"
_STEER_THEM = "run `drain-agent intercept` before the app starts; those older than this agent are not steered"


class StartError(Exception):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def run(settings: Settings, command: list[str]) -> NoReturn:
    handler = logs.configure(settings.log_format, settings.log_level)
    try:
        status = uvloop.new_event_loop().run_until_complete(_run(settings, command, handler))
    except StartError as error:
        log.error("cannot start", reason=str(error))
        status = error.status
    except Exception:
        log.exception("the agent has crashed")
        status = 1
    handler.finish(LOG_FLUSH_TIMEOUT)
    os._exit(status)  # closing the loop would wait for a hung DNS look-up, past the deadline


async def _run(settings: Settings, command: list[str], handler: logs.BackgroundHandler) -> int:
    async with contextlib.AsyncExitStack() as cleanup:
        agent = Agent(settings, handler)
        await agent.start(command, cleanup)
        return await agent.wait_for_exit()


class Agent:
    def __init__(self, settings: Settings, handler: logs.BackgroundHandler) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._finished: asyncio.Future[str | None] = self._loop.create_future()
        self._app: AppProcess | None = None
        self._interrupts = 0
        self._bypass_count: asyncio.Task[None] | None = None
        self._capabilities = _take_up_steering() if settings.transparent else None
        budget = descriptors.Budget.within(descriptors.highest_file_limit(), len(settings.all_ports))
        self._relay = Relay(settings, min(settings.max_connections or budget.connections, budget.connections))
        self._discovery = create_discovery(consul_options(settings))
        self._lifecycle = Lifecycle(
            self._loop,
            timing_from(settings),
            StartGate(settings.min_healthy_time, settings.start_timeout, settings.max_failed_starts),
            self._relay,
            self._discovery,
            self,
        )
        self._health = HealthMonitor(settings, self._relay, self._app_checked)
        self._relay.observer, self._relay.on_app_doubt = self._lifecycle, self._health.check_soon
        registry = Metrics(self._lifecycle, self._relay, self._discovery, handler).registry
        self._admin = AdminServer(
            self._lifecycle,
            lambda: read_status(self._lifecycle, self._relay, self._discovery),
            registry,
            budget.admin_connections,
            self._relay.note_limit,
        )

    async def start(self, command: list[str], cleanup: contextlib.AsyncExitStack) -> None:
        """All that can fail comes before the app is started."""
        settings = self._settings
        cleanup.callback(self._relay.close)
        for port in settings.all_ports:
            name = "DRAIN_LISTEN" if port.name == MAIN_PORT else f"DRAIN_PORTS__{port.name.upper()}__LISTEN"
            with _naming_failure(name, port.listen):
                self._relay.add_port(port)
        with _naming_failure("DRAIN_ADMIN_LISTEN", settings.admin_listen):
            admin_socket = cleanup.enter_context(bind(settings.admin_listen))
        try:
            self._control = Control(settings, self._on_command)
        except ControlError as error:
            raise StartError(f"{error}. Choose another with DRAIN_CONTROL_DIR.") from None
        cleanup.callback(self._control.close)
        cleanup.push_async_callback(self._admin.close)
        with _naming_failure("DRAIN_ADMIN_LISTEN", settings.admin_listen):
            await self._admin.start(admin_socket.dup())
        self._log_start(command)

        cleanup.enter_context(signals.handled_by(self._loop, self._on_signal))
        if command:
            self._start_app(command)
        self._give_up_capabilities()
        descriptors.raise_file_limit()
        self._discovery.start()
        if self._control.drained_by_operator:
            log.warning("staying drained, as an operator asked before this restart", fix="drain-agent resume")
            self._lifecycle.drain(Caller.OPERATOR)
        if self._control.held_by_launcher:
            self._lifecycle.drain(Caller.LAUNCHER)
        self._checks = self._loop.create_task(self._health.run())
        cleanup.callback(self._checks.cancel)
        gc.freeze()  # what was imported lives for good, and need not be scanned again

    async def wait_for_exit(self) -> int:
        endings: list[asyncio.Future[Any]] = [self._finished, self._checks]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if self._checks.done():
            self._checks.result()  # they never end, but for a fault
        if failure := self._finished.result():
            log.error("giving up", reason=failure)
        self._relay.close()
        last_steps = [self._discovery.close(CONSUL_CLOSE_TIMEOUT)]
        if report := self._lifecycle.report:
            last_steps.append(push_report(self._settings, report.as_dict()))
        if self._app:
            self._stop_wrapped_app()
            last_steps.append(self._app.stop(self._settings.stop_signal))
        await asyncio.gather(*last_steps)
        status = 1 if failure else (self._app and self._app.exit_status) or 0
        status = INTERRUPTED if self._interrupts > 1 else status
        log.info("exiting", status=status)
        return status

    # As the lifecycle's owner.

    def triggered(self) -> None:
        self._health.check_soon()
        if self._bypass_count:
            self._bypass_count.cancel()
        self._bypass_count = self._loop.create_task(self._count_bypassed())

    def reported(self, report: Report) -> None:
        fields = report.as_dict() | report_origin()
        (log.info if report.outcome == "clean" else log.warning)("drained", **fields)
        if self._settings.report_file:
            write_report(self._settings.report_file, fields)

    def state_changed(self) -> None:
        if self._lifecycle.phase is Phase.DRAINED:
            self._admin.release_waiters()
        elif self._lifecycle.phase is Phase.STARTING:  # again, after a resume
            self._health.expect_a_new_app()
        self._remember_operator()
        with self._updating_control():
            self._control.show(self._lifecycle.phase, self._lifecycle.final)

    def can_stop_app(self) -> bool:
        """A wrapped app, and one whose launcher has had no signal, stop only when the agent does."""
        if self._admin.has_waiters:
            return True
        if not self._lifecycle.final:
            return False
        return self._app is not None or self._control.reach_listening_launchers(stop_app=False)

    def hand_over(self) -> None:
        self._admin.release_waiters()
        if Caller.LAUNCHER in self._lifecycle.callers:
            self._control.release_waiting_launchers()
        if self._lifecycle.final:
            self._control.reach_listening_launchers(stop_app=True)
            self._stop_wrapped_app()

    def finished(self, failure: str | None) -> None:
        self._finished.set_result(failure)

    # Events from outside.

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            if self._app:
                self._app.reap()
        elif number in (signal.SIGTERM, signal.SIGINT, self._settings.stop_signal):
            self._lifecycle.stop(signal.Signals(number).name)
            if number == signal.SIGINT and (os.isatty(0) or os.isatty(2)):
                self._on_ctrl_c()
        elif self._app:
            self._app.pass_on(number)

    def _on_ctrl_c(self) -> None:
        self._interrupts += 1
        if self._interrupts == 1:
            log.info("press Ctrl-C again to end everything now")
            return
        self._lifecycle.cut_short()
        if self._app:
            self._app.signal_group(signal.SIGKILL)

    def _on_command(self, line: str) -> None:
        verb, _, caller = line.partition(" ")
        action = {"drain": self._lifecycle.drain, "resume": self._lifecycle.resume}.get(verb)
        if action and caller in list(Caller):
            action(Caller(caller))
            self._remember_operator()
            self._health.check_soon()  # a launcher resumes just before it starts the app, after a crash too
        elif line == "describe":
            with self._updating_control():
                self._control.show_waiting(describe_oldest(self._relay.open_connections))
        else:
            log.warning("an unknown command was ignored", command=line)

    def _remember_operator(self) -> None:
        """A stop signal ends an operator's drain: a preStop hook asks for one before every restart."""
        lifecycle = self._lifecycle
        with self._updating_control():
            self._control.remember_operator(Caller.OPERATOR in lifecycle.callers and not lifecycle.final)

    def _app_checked(self, problem: str | None, gone: bool) -> None:
        if self._app and self._app.exit_status is not None:
            problem, gone = "it has exited", gone or self._app.group_is_gone
        if problem and self._lifecycle.app.up and self._lifecycle.hold.enabled:
            self._health.check_soon()  # the other checks show whether it has gone, which is held
        self._lifecycle.app_checked(problem, gone)

    def _on_app_exit(self) -> None:
        if self._app and not self._finished.done():
            if not self._app.was_told_to_stop:
                log.warning("the app exited by itself", status=self._app.exit_status)
            self._health.check_soon()
            self._app_checked(None, gone=False)
            self._lifecycle.stop("the app's exit")

    def _start_app(self, command: list[str]) -> None:
        try:
            self._app = AppProcess(command, self._on_app_exit)
        except OSError as error:
            shell_status = 127 if isinstance(error, FileNotFoundError) else 126
            raise StartError(f"cannot run {command[0]!r}: {error.strerror}", shell_status) from None

    def _stop_wrapped_app(self) -> None:
        if self._app and not (self._app.was_told_to_stop or self._app.group_is_gone):
            log.info("stopping the app", signal=self._settings.stop_signal.name)
            self._app.tell_to_stop(self._settings.stop_signal)

    def _give_up_capabilities(self) -> None:
        if (needed := self._capabilities) is None:
            return
        if self._app:
            needed |= Capability.KILL  # the app may change to another user
        if any(port.listen.port < 1024 for port in self._settings.all_ports):
            needed |= Capability.NET_BIND_SERVICE  # a listener is bound again after the app was down
        capabilities.keep_only(needed)

    # What operators are told.

    async def _count_bypassed(self) -> None:
        try:
            count = await count_bypassed(port.app_address for port in self._settings.all_ports)
        except OSError as error:
            log.debug("cannot look for connections that bypass the agent", error=str(error))
            count = 0
        self._lifecycle.note_bypassed(count)
        if count:
            log.warning(
                "some connections go straight to the app, and are not drained",
                bypassed_connections=count,
                fix=_STEER_THEM if self._settings.transparent else _POINT_THEM,
            )

    @contextlib.contextmanager
    def _updating_control(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("cannot update the control directory", path=self._control.path, error=error.strerror)

    def _log_start(self, command: list[str]) -> None:
        settings, mode = self._settings, self._settings.effective_consul_mode
        shared = "plus" if command else "plus, on Kubernetes or under the launcher,"
        log.info(
            "starting",
            version=__version__,
            ports={port.name: f"{port.listen} -> {port.app_address}" for port in settings.all_ports},
            admin=str(settings.admin_listen),
            **({} if mode == "off" else {"consul": mode}),
            kill_timeout=f"must be at least {settings.kill_timeout:g}s, {shared} the app's own shutdown time",
        )
        for warning in settings.warnings:
            log.warning("check the settings", problem=warning)
        if (settings.max_connections or 0) > self._relay.max_connections:
            log.warning(
                "DRAIN_MAX_CONNECTIONS is more than the file limit allows; raise the hard limit",
                max_connections=self._relay.max_connections,
            )


def _take_up_steering() -> Capability:
    try:
        return capabilities.enable_steering()
    except capabilities.CapabilityError as error:
        raise StartError(str(error)) from None


@contextlib.contextmanager
def _naming_failure(variable: str, address: Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartError(f"cannot listen on {address} ({variable}): {reason}") from None
