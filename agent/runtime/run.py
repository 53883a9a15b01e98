"""Builds the agent's parts, starts them in order, and passes the lifecycle's decisions on to them."""

import asyncio
import contextlib
import gc
import importlib
import os
import socket
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import uvloop

from agent.admin.status import read_status
from agent.base import capabilities, logs, signals
from agent.base.capabilities import Capability
from agent.base.errors import CommandError
from agent.base.ports import Address
from agent.config.settings import Settings
from agent.config.variables import port_variable
from agent.consul import create_discovery
from agent.consul.options import consul_options
from agent.control.commands import Commands
from agent.lifecycle.machine import Caller, Lifecycle, Phase
from agent.lifecycle.report import Report
from agent.relay import descriptors
from agent.relay.listener import bind
from agent.relay.server import Relay
from agent.runtime import messages
from agent.runtime.supervisor import Supervisor

if TYPE_CHECKING:
    from agent.admin.server import AdminServer

log = logs.Logger(__name__)

# The platform allows 2 s after the deadline, and these two timeouts fit in that. The report is pushed to the
# Pushgateway while the Consul client closes.
CONSUL_CLOSE_TIMEOUT = 1.0
LOG_FLUSH_TIMEOUT = 0.25
_ADMIN_BACKLOG = 1024


def run(settings: Settings, command: list[str]) -> NoReturn:
    handler = logs.configure(settings.log_format, settings.log_level)
    try:
        status = uvloop.new_event_loop().run_until_complete(_run(settings, command, handler))
    except CommandError as error:
        log.error("cannot start", reason=str(error))
        status = error.status
    except Exception:
        log.exception("the agent has crashed")
        status = 1
    handler.finish(LOG_FLUSH_TIMEOUT)
    os._exit(status)  # Closing the loop would wait for a hung DNS lookup, past the deadline.


def import_admin_server() -> None:
    with _without_public_authorities():
        importlib.import_module("agent.admin.server")


async def _run(settings: Settings, command: list[str], handler: logs.BackgroundHandler) -> int:
    async with contextlib.AsyncExitStack() as cleanup:
        agent = Agent(settings, handler)
        await agent.start(command, cleanup)
        return await agent.wait_for_exit()


class Agent:
    def __init__(self, settings: Settings, handler: logs.BackgroundHandler) -> None:
        self._settings = settings
        self._log_handler = handler
        self._loop = asyncio.get_running_loop()
        self._finished: asyncio.Future[str | None] = self._loop.create_future()
        self._push_report = None
        if settings.pushgateway_url:  # It is imported now, because the exit has no time for that.
            from agent.admin.push import push_report

            self._push_report = push_report
        self._bypass_count: asyncio.Task[None] | None = None
        self._capabilities = capabilities.enable_steering() if settings.transparent else None
        budget = descriptors.Budget.within(descriptors.highest_file_limit(), len(settings.all_ports))
        self._relay = Relay(settings, min(settings.max_connections or budget.connections, budget.connections))
        with _without_public_authorities():
            self._discovery = create_discovery(consul_options(settings))
        self._lifecycle = Lifecycle(
            self._loop,
            settings,
            self._relay,
            self._discovery,
            self,
        )
        self._supervisor = Supervisor(settings, self._lifecycle, self._relay)
        self._health = self._supervisor.health
        self._relay.observer, self._relay.on_app_doubt = self._lifecycle, self._health.check_soon
        self._admin: AdminServer | None = None
        self._admin_connections = budget.admin_connections

    async def start(self, command: list[str], cleanup: contextlib.AsyncExitStack) -> None:
        """Start the parts. Whatever can fail comes first, so that a failure leaves no wrapped app behind."""
        settings = self._settings
        cleanup.callback(self._relay.close)
        for port in settings.all_ports:
            with _naming_failure(port_variable(port.name, "LISTEN"), port.listen):
                self._relay.add_port(port)
        with _naming_failure("DRAIN_ADMIN_LISTEN", settings.admin_listen):
            admin_socket = cleanup.enter_context(bind(settings.admin_listen))
        self._commands = Commands(settings, self._lifecycle, self._relay, self._health.check_soon)
        cleanup.callback(self._commands.directory.close)
        with _naming_failure("DRAIN_ADMIN_LISTEN", settings.admin_listen):
            admin_socket.listen(_ADMIN_BACKLOG)
        messages.log_start(settings, bool(command), self._relay.max_connections)

        cleanup.enter_context(signals.handled_by(self._loop, self._supervisor.on_signal))
        if command:
            self._supervisor.start_app(command)
        self._give_up_capabilities()
        descriptors.raise_file_limit()
        self._discovery.start()
        self._commands.restore_drains()
        self._checks = self._loop.create_task(self._health.run())
        cleanup.callback(self._checks.cancel)
        await self._start_admin(admin_socket.dup(), cleanup)
        gc.freeze()  # What was imported lives for good, and need not be scanned.
        gc.enable()

    async def _start_admin(self, sock: socket.socket, cleanup: contextlib.AsyncExitStack) -> None:
        """Load aiohttp, the slowest import, while traffic already flows. Probes wait in the backlog."""
        # With Consul on, aiohttp is loaded already, and Consul's client must still see the public CAs.
        if "aiohttp" not in sys.modules:
            with _without_public_authorities():
                await asyncio.to_thread(importlib.import_module, "agent.admin.server")
        from agent.admin.server import AdminServer

        self._admin = AdminServer(
            self._lifecycle,
            lambda: read_status(self._lifecycle, self._relay, self._discovery),
            self._read_metrics,
            self._admin_connections,
            self._relay.note_limit,
        )
        cleanup.push_async_callback(self._admin.close)
        await self._admin.start(sock, _ADMIN_BACKLOG)

    async def wait_for_exit(self) -> int:
        endings: list[asyncio.Future[Any]] = [self._finished, self._checks]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if self._checks.done():
            self._checks.result()  # The checks end only by a bug, which this raises.
        if failure := self._finished.result():
            log.error("giving up", reason=failure)
        self._relay.close()
        last_steps = [self._discovery.close(CONSUL_CLOSE_TIMEOUT), self._supervisor.finish()]
        if self._push_report and (report := self._lifecycle.report):
            last_steps.append(self._push_report(self._settings, report.as_dict()))
        await asyncio.gather(*last_steps)
        status = self._supervisor.exit_status(has_failed=bool(failure))
        log.info("exiting", status=status)
        return status

    # The lifecycle calls the methods below.

    def triggered(self) -> None:
        self._health.check_soon()
        if self._bypass_count:
            self._bypass_count.cancel()
        self._bypass_count = self._loop.create_task(
            messages.look_for_bypasses(self._settings, self._lifecycle)
        )

    def reported(self, report: Report) -> None:
        messages.publish_report(self._settings, report)

    def state_changed(self) -> None:
        if self._lifecycle.phase is Phase.DRAINED and self._admin:
            self._admin.release_waiters()
        elif self._lifecycle.phase is Phase.STARTING:  # The instance has been resumed.
            self._health.expect_a_new_app()
        self._commands.publish_state()

    def can_stop_app(self) -> bool:
        """Return True if a hand-over would reach the app: by a preStop hook, as its parent or by a launcher.

        The last two stop the app only if the agent itself has been told to stop.
        """
        if self._admin and self._admin.has_waiters:
            return True
        if not self._lifecycle.final:
            return False
        return bool(self._supervisor.app) or self._commands.directory.reach_launchers(stop_app=False)

    def hand_over(self) -> None:
        if self._admin:
            self._admin.release_waiters()
        if Caller.LAUNCHER in self._lifecycle.callers:
            self._commands.directory.release_waiting_launchers()
        if self._lifecycle.final:
            self._commands.directory.reach_launchers(stop_app=True)
            self._supervisor.stop_app()

    def finished(self, failure: str | None) -> None:
        self._finished.set_result(failure)

    def _read_metrics(self) -> bytes:
        from agent.admin.metrics import Metrics  # Loading prometheus-client is left to the first scrape.

        return Metrics(self._lifecycle, self._relay, self._discovery, self._log_handler.dropped).as_text()

    def _give_up_capabilities(self) -> None:
        if (needed := self._capabilities) is None:
            return
        if self._supervisor.app:
            needed |= Capability.KILL  # The agent must be able to signal an app that changes its user.
        if any(port.listen.port < 1024 for port in self._settings.all_ports):
            needed |= Capability.NET_BIND_SERVICE  # A listener is bound again after the app was down.
        capabilities.keep_only(needed)


@contextlib.contextmanager
def _naming_failure(variable: str, address: Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CommandError(f"cannot listen on {address} ({variable}): {reason}") from None


@contextlib.contextmanager
def _without_public_authorities() -> Iterator[None]:
    """Keep aiohttp's import from reading every public certificate authority, which is slow and takes 2 MiB.

    It reads them for default TLS contexts that the agent never uses.
    """
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        yield
    finally:
        if given is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = given
