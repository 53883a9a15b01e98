"""The loop that both Consul modes share. It keeps Consul as the lifecycle wants, and trusts only reads.

A round reads the local Consul agent and writes whatever differs from what is wanted. Only a round
that finds nothing to change is settled. So a lost reply, a write that lands late and a Consul that
forgot are all one case: the next round sees it. Apart from that, a `CatalogEntry` for each service
follows the catalog, and the withdrawal is judged from those alone.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

from agent.config.consul_variables import ConsulEndpoint
from agent.consul.catalog import CatalogEntry, CatalogState
from agent.consul.client import ConsulClient, Registration
from agent.consul.errors import ConsulError, Failure, FaultLog
from agent.consul.options import Service
from agent.consul.repeater import Repeater, backoff
from agent.lifecycle.interfaces import Withdrawal

INTERVAL = 2.0
QUICK_INTERVAL = 0.5  # This applies while withdrawn, and while waiting to enter service.
ENTRY_SECONDS = 30.0
CLOSING_INTERVAL = 0.05
PROMPT_ROUNDS = 4  # If a change takes more rounds than this, something is undoing it.
NOT_KEPT = "Consul does not keep what the agent writes: does something else use the same service id?"


class Reconciler(ABC):
    mode: str

    def __init__(self, endpoint: ConsulEndpoint) -> None:
        self._client = ConsulClient(endpoint)
        self.requests = self._client.requests
        self.repairs = 0
        self._faults = FaultLog(str(endpoint))
        self._rounds = Repeater(self._run_round)
        self._writes: set[asyncio.Task[None]] = set()
        self._services: dict[str, Service] = {}
        self._local: dict[str, Registration] = {}
        self._entries: dict[str, CatalogEntry] = {}
        self._reached: dict[str, str] = {}  # By service id, the goal that Consul last accepted or showed.
        self._drifted: set[str] = set()
        self._failures = self._unsettled_rounds = 0
        self._running = self._ready = self._withdrawn = self._seen_offered = False
        self._has_written = self._is_settled = False
        self._ready_changed_at = 0.0
        self._closed: asyncio.Event | None = None
        self._on_change: Callable[[], None] | None = None
        self._announced = Withdrawal.NONE

    @abstractmethod
    async def _reconcile(self) -> bool:
        """Run one round, and return True if Consul was already as wanted."""

    def start(self) -> None:
        self._running = True
        self._rounds.restart()

    def set_ready(self, ready: bool) -> None:
        if ready != self._ready:
            self._ready, self._ready_changed_at = ready, time.monotonic()
            if not self._withdrawn:
                self._goal_changed()

    def withdraw(self, on_change: Callable[[], None]) -> None:
        self._withdrawn, self._on_change = True, on_change
        self._goal_changed()
        self._announced = self.withdrawal

    def resume(self) -> None:
        if self._withdrawn and not self._closed:
            self._withdrawn, self._on_change = False, None
            self._goal_changed()

    @property
    def withdrawal(self) -> Withdrawal:
        if not self._seen_offered:
            return Withdrawal.UNCONFIRMED
        entries = self._entries.values()
        if any(entry.state is CatalogState.OFFERED or not entry.is_fresh for entry in entries):
            return Withdrawal.PENDING
        if any(entry.state is CatalogState.UNKNOWN for entry in entries):
            return Withdrawal.UNCONFIRMED
        return Withdrawal.CONFIRMED

    def status(self) -> dict[str, Any]:
        offered = {
            entry.service.id for entry in self._entries.values() if entry.state is CatalogState.OFFERED
        }
        services = [
            {"id": id_, "name": service.name, "registered": id_ in self._local, "offered": id_ in offered}
            for id_, service in self._services.items()
        ]
        return {"mode": self.mode, "services": services, "error": self._faults.current}

    async def close(self, timeout: float) -> None:
        has_work = (self._entries or self._has_written) and not (self._withdrawn and self._is_settled)
        self._withdrawn, self._on_change, self._closed = True, None, asyncio.Event()
        try:
            if self._running and has_work:
                self._rounds.restart()
                async with asyncio.timeout(timeout):
                    await self._closed.wait()
        except TimeoutError:
            self._report(ConsulError(Failure.TIMEOUT, "the last withdrawal could not be read back in time"))
        finally:
            self._running = False
            tasks = [*self._rounds.cancel(), *self._writes]
            tasks += [task for entry in self._entries.values() for task in entry.cancel()]
            for write in self._writes:
                write.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._client.close()

    @property
    def _wants_traffic(self) -> bool:
        return self._ready and not self._withdrawn

    @property
    def _expects_to_enter_service(self) -> bool:
        """Return True if the instance should soon be in service, but has not been seen so yet.

        Nomad's own check puts it there without telling the agent. The agent must see that happen, or it could
        not confirm a withdrawal later.
        """
        is_recent = time.monotonic() < self._ready_changed_at + ENTRY_SECONDS
        return self._ready and is_recent and bool(self._entries) and not self._seen_offered

    def _goal_changed(self) -> None:
        if not self._running:
            return
        self._is_settled = False
        self._failures = self._unsettled_rounds = 0
        for entry in self._entries.values():
            if self._withdrawn:
                entry.begin_withdrawal()
            else:
                entry.end_withdrawal()
        if self._wants_traffic:
            self._rounds.wake()
        else:
            self._rounds.restart()  # A withdrawal cannot wait for a request that hangs.

    def _writes_may_land(self) -> bool:
        return bool(self._writes)

    def _report(self, error: ConsulError) -> None:
        self._faults.report(self, error.headline, str(error))

    async def _run_round(self) -> float:
        self._is_settled = False
        could_be_overtaken = self._writes_may_land()
        try:
            was_in_order = await self._reconcile()
        except ConsulError as error:
            self._report(error)
            if self._closed and error.is_refusal:
                self._closed.set()
            self._failures += 1
            return backoff(1 if self._closed else self._failures)
        self._failures = 0
        self._unsettled_rounds = 0 if was_in_order else self._unsettled_rounds + 1
        if self._unsettled_rounds > PROMPT_ROUNDS:
            self._faults.report(self, NOT_KEPT, "what was written does not show when it is read back")
            return backoff(self._unsettled_rounds - PROMPT_ROUNDS)
        if not was_in_order:
            return 0
        self._faults.clear(self)
        self._is_settled = not could_be_overtaken
        if not self._closed:
            return QUICK_INTERVAL if self._withdrawn or self._expects_to_enter_service else INTERVAL
        if self._is_settled:
            self._closed.set()
        return CLOSING_INTERVAL

    async def _read(self, id_parts: Iterable[str], is_ours: Callable[[Registration], bool]) -> None:
        token = self._client.refresh_token()
        found = await self._client.registrations(id_parts)
        self._local = {id_: registration for id_, registration in found.items() if is_ours(registration)}
        for id_, registration in self._local.items():
            service = self._services.setdefault(id_, registration.service)
            if id_ not in self._entries:
                self._entries[id_] = CatalogEntry(self._client, self._faults, service, self._catalog_changed)
                if self._withdrawn:
                    self._entries[id_].begin_withdrawal()
                else:
                    self._entries[id_].start()
                self._announce()
        for id_, entry in self._entries.items():
            entry.follow(self._local.get(id_), token)

    async def _write(self, call: Coroutine[Any, Any, None]) -> None:
        """Send a write. If its round is cancelled, it still finishes, and its answer starts a new round."""
        self._has_written = True
        task = asyncio.create_task(call)
        self._writes.add(task)
        task.add_done_callback(self._write_ended)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(lambda _: self._rounds.wake())
            raise
        task.result()

    def _write_ended(self, task: asyncio.Task[None]) -> None:
        self._writes.discard(task)
        if not task.cancelled():
            task.exception()  # Nothing awaits an abandoned write, so asyncio would log its error.

    def _observe(self, service_id: str, goal: str, reached: bool) -> None:
        """Count a repair when a service had reached its goal, lost it, and has it again."""
        if self._reached.get(service_id) != goal:
            self._reached.pop(service_id, None)
            self._drifted.discard(service_id)
        if reached:
            self._reached[service_id] = goal
            if service_id in self._drifted:
                self._drifted.remove(service_id)
                self.repairs += 1
                self._faults.warn("repaired a service in Consul", service=service_id, now=goal)
        elif service_id in self._reached:
            self._drifted.add(service_id)

    def _catalog_changed(self) -> None:
        self._seen_offered |= any(entry.state is CatalogState.OFFERED for entry in self._entries.values())
        self._announce()

    def _announce(self) -> None:
        if self._on_change and self.withdrawal is not self._announced:
            self._announced = self.withdrawal
            asyncio.get_running_loop().call_soon(self._on_change)


async def all_of(steps: Iterable[Awaitable[bool]]) -> bool:
    """Run all steps to their end side by side, so that one service's trouble delays no other."""
    results = await asyncio.gather(*steps, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return all(results)
