"""Keeps checking the app. Each port and the URL have their own loop, so a slow one holds up no other."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from agent.config.settings import Port, Settings
from agent.workload.probe import Inconclusive, probe_port, probe_url

INTERVAL = 0.4
SHORTEST_INTERVAL = 0.1  # while a port is closed, and after a client could not be connected
_URL = ""  # among the ports' names
_UNCHECKED = "it has not been checked yet"


class TrafficPorts(Protocol):
    def set_app_listens(self, port_name: str, listens: bool, host: str | None) -> str | None: ...


class HealthMonitor:
    def __init__(
        self,
        settings: Settings,
        ports: TrafficPorts,
        on_result: Callable[[str | None, bool], None],
    ) -> None:
        self._settings = settings
        self._ports = ports
        self._on_result = on_result
        self._checks: dict[str, Callable[[], Awaitable[str | None]]] = {
            port.name: partial(self._check_port, port) for port in settings.all_ports
        }
        self._refusing = dict.fromkeys(self._checks, False)
        if settings.app_check:
            self._checks[_URL] = partial(probe_url, settings.app_check, settings)
        self._problems: dict[str, str | None] = dict.fromkeys(self._checks, _UNCHECKED)
        self._doubts = {name: asyncio.Event() for name in self._checks}

    async def run(self) -> None:
        await asyncio.gather(*map(self._repeat, self._checks))

    def check_soon(self) -> None:
        for doubt in self._doubts.values():
            doubt.set()

    async def _repeat(self, name: str) -> None:
        while True:
            self._doubts[name].clear()
            with contextlib.suppress(Inconclusive):
                self._problems[name] = await self._checks[name]()
                self._on_result(
                    next(filter(None, self._problems.values()), None), all(self._refusing.values())
                )
            await asyncio.sleep(SHORTEST_INTERVAL)
            if not any(self._refusing.values()):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._doubts[name].wait(), INTERVAL - SHORTEST_INTERVAL)

    async def _check_port(self, port: Port) -> str | None:
        state = await probe_port(port.app_address, self._settings)
        self._refusing[port.name] = state.listens is False
        if state.listens is None:
            return state.problem
        return self._ports.set_app_listens(port.name, state.listens, state.host) or state.problem
