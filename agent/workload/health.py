"""Keeps checking the app. Each check has its own loop, so a slow one holds up no other."""

import asyncio
import contextlib
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable

from agent.base.ports import Port
from agent.config.settings import Settings
from agent.relay.server import Relay
from agent.workload import backlog, dial, probe
from agent.workload.http_check import HttpCheck, app_check
from agent.workload.verdict import Verdict

LONGEST_PORT_INTERVAL = 0.4  # Checking a port costs the app nothing.
LONGEST_START_INTERVAL = 0.4  # Under DRAIN_HOLD, clients may be waiting for the app's first pass.
SHORTEST_INTERVAL = 0.1  # This applies while the app is down, and after a client could not be connected.


class HealthMonitor:
    """Runs the checks. `on_result` gets the app's problem, if any, and whether all of its ports refuse."""

    def __init__(
        self, settings: Settings, traffic: Relay, on_result: Callable[[str | None, bool], None]
    ) -> None:
        self._on_result = on_result
        self._ports = [_PortCheck(port, settings, traffic, self._report) for port in settings.all_ports]
        check = app_check(settings)
        self._http = _HttpCheck(check, settings, traffic, self._report) if check else None
        self._checks: list[_Check] = [*self._ports, *filter(None, [self._http])]

    async def run(self) -> None:
        await asyncio.gather(*(check.repeat() for check in self._checks))

    def check_soon(self) -> None:
        for port in self._ports:
            port.check_soon()

    def expect_a_new_app(self) -> None:
        """Make the app pass its checks anew, because a quick restart can fall between two port checks."""
        self.check_soon()
        if self._http:
            self._http.forget()

    def _report(self) -> None:
        if self._http:
            self._http.forget_if_among([port.name for port in self._ports if port.refuses])
        problems = (check.verdict.problem for check in self._checks)
        self._on_result(next(filter(None, problems), None), all(port.refuses for port in self._ports))


class _Check(ABC):
    def __init__(
        self, settings: Settings, traffic: Relay, report: Callable[[], None], interval: float
    ) -> None:
        self.verdict = Verdict(settings.app_check_failures)
        self.refuses = False
        self._settings = settings
        self._traffic = traffic
        self._report = report
        self._interval = interval
        self._woken = asyncio.Event()

    async def repeat(self) -> None:
        while True:
            self._woken.clear()
            with contextlib.suppress(dial.Inconclusive):
                await self._check_once()
                self._report()
            await asyncio.sleep(min(SHORTEST_INTERVAL, self._interval))
            if not self.refuses:
                longest = LONGEST_START_INTERVAL if self.verdict.is_starting else self._interval
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(self._interval, longest) - SHORTEST_INTERVAL):
                        await self._woken.wait()

    def check_soon(self) -> None:
        self._woken.set()

    @abstractmethod
    async def _check_once(self) -> None:
        """Check once, and record the result in `verdict`."""

    def _timed_out(self, problem: str, port_names: list[str]) -> None:
        began_at = asyncio.get_running_loop().time() - self._settings.app_check_timeout
        self.verdict.timed_out(problem, began_at, max(map(self._traffic.last_answer_at, port_names)))


class _PortCheck(_Check):
    def __init__(self, port: Port, settings: Settings, traffic: Relay, report: Callable[[], None]) -> None:
        # Under DRAIN_HOLD the port is checked more often, because only a closed port shows a crash, and a
        # supervisor may have the next app listening very soon.
        longest = SHORTEST_INTERVAL if settings.hold else LONGEST_PORT_INTERVAL
        super().__init__(settings, traffic, report, min(settings.app_check_interval, longest))
        self.name = port.name
        self._address = port.app_address
        self._known_to_listen = False

    def check_soon(self) -> None:
        self._known_to_listen = False
        super().check_soon()

    async def _check_once(self) -> None:
        try:
            async with asyncio.timeout(self._settings.app_check_timeout):
                host = await self._probe()
        except TimeoutError:
            self.refuses = False
            self._timed_out(f"{self._address} is too busy to take a connection", [self.name])
        except OSError as error:
            self.verdict.unreachable(probe.port_failure(self._address, error, self._settings.transparent))
            # When only the name cannot be looked up, the address that last answered may still serve.
            self.refuses = not isinstance(error, socket.gaierror)
            if self.refuses:
                self._traffic.set_app_listens(self.name, False, None)
        else:
            self.refuses = False
            if cannot_listen := self._traffic.set_app_listens(self.name, True, host):
                self.verdict.unreachable(cannot_listen)
            else:
                self.verdict.passed()

    async def _probe(self) -> str | None:
        # A connection to a Unix socket always takes a place in its queue, so one is made only when in doubt.
        if self._address.path and self._known_to_listen and probe.is_bound(self._address.path):
            return None
        self._known_to_listen = False
        host = await probe.probe_port(self._address, self._settings.transparent)
        self._known_to_listen = True
        return host


class _HttpCheck(_Check):
    def __init__(
        self, check: HttpCheck, settings: Settings, traffic: Relay, report: Callable[[], None]
    ) -> None:
        super().__init__(settings, traffic, report, settings.app_check_interval)
        self._check = check
        self._port_names = (
            [check.port_name] if check.port_name else [port.name for port in settings.all_ports]
        )
        self._socket: socket.socket | None = None

    def forget_if_among(self, refusing_ports: list[str]) -> None:
        if set(self._port_names) <= set(refusing_ports) and not self.verdict.is_starting:
            self.forget()

    def forget(self) -> None:
        """Forget earlier passes. An app that comes back is a new process, and must pass for itself."""
        self.verdict.unreachable("DRAIN_APP_CHECK has not passed since the app came back")
        self.check_soon()

    async def _check_once(self) -> None:
        self.refuses, self._socket = False, None
        request = asyncio.create_task(self._request())
        try:
            patience = self._settings.app_check_timeout
            while not (await asyncio.wait([request], timeout=patience))[0]:
                self._timed_out(
                    f"DRAIN_APP_CHECK got no answer within {self._settings.app_check_timeout:g}s",
                    self._port_names,
                )
                # Keep waiting on a connection that is still in the app's queue. A closed one would keep its
                # place there, so new ones would fill the queue.
                if not (self._socket and backlog.is_queued(self._socket)):
                    return
                self._report()
                patience = self._interval + self._settings.app_check_timeout
            request.result()
        finally:
            request.cancel()

    async def _request(self) -> None:
        try:
            self._socket = await dial.connect(self._check.address, self._settings.transparent)
        except OSError as error:
            self.refuses = isinstance(error, ConnectionRefusedError | FileNotFoundError)
            self.verdict.unreachable(f"DRAIN_APP_CHECK failed: {dial.reason(error)}")
            return
        if problem := await probe.http_problem(self._socket, self._check):
            self.verdict.answered_badly(problem)
        else:
            self.verdict.passed()
