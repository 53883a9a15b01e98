"""Turns the end of each agent into one Event, and one count.

A running agent owes a report. It pays when the pod's status shows a termination message. If the pod goes away
first, or its agent exits without a readable report, the drain is counted as missed. The Event is named after
the pod and that run of the agent's container, whatever the outcome, so one drain can never get two Events.
"""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from agent.base.logs import Logger
from agent.controller import events, pods, reports
from agent.controller.api import Json
from agent.controller.events import Event, EventWriter, Workload
from agent.controller.metrics import Metrics

log = Logger(__name__)

# Another replica may have seen the report that this one missed. It gets this many seconds to write its Event.
MISSED_DELAY = 5.0
# An evicted pod keeps its report for days. Its Event expires after an hour, and must not be written again.
_OLDEST_REPORT = timedelta(minutes=30)


class Debt(NamedTuple):
    """A report that a pod's agent still owes."""

    pod_uid: str
    pod_name: str
    event_name: str
    workload: Workload


class _Ending(NamedTuple):
    event_name: str
    finished: datetime
    message: str
    report: reports.Report | None


@dataclass(frozen=True, slots=True)
class _Pod:
    workload: Workload
    debt: Debt | None
    ended: tuple[str, ...]  # the names of the Events for the endings that its status shows


class Drains:
    def __init__(self, writer: EventWriter, metrics: Metrics, replica_sets: pods.ReplicaSets) -> None:
        self._writer, self._metrics, self._replica_sets = writer, metrics, replica_sets
        self._pods: dict[str, _Pod] = {}
        self._unwritten: dict[asyncio.Task[None], Debt] = {}
        self._is_stopping = False
        self.debts_changed = asyncio.Event()

    def debts(self) -> list[Debt]:
        return [*(pod.debt for pod in self._pods.values() if pod.debt), *self._unwritten.values()]

    def workloads(self) -> set[Workload]:
        return {pod.workload for pod in self._pods.values()}

    def changed(self, pod: Json) -> None:
        if (status := pods.agent_status(pod)) is None:
            return
        uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
        known = self._pods.get(uid)
        # The workload is remembered, because a ReplicaSet may be deleted before its pods have drained.
        workload = self._replica_sets.resolve(known.workload if known else pods.owner_of(pod["metadata"]))
        self._metrics.start_at_zero(workload)
        endings = {ending.event_name: ending for ending in _endings(pod, status)}
        for ending in endings.values():
            is_new = not known or ending.event_name not in known.ended
            if is_new and datetime.now(UTC) - ending.finished < _OLDEST_REPORT:
                self._publish(Debt(uid, name, ending.event_name, workload), ending.message, ending.report)
        debt = known.debt if known else None
        if "running" in status.get("state", {}):
            debt = Debt(uid, name, events.event_name(name, uid, status.get("containerID", "")), workload)
        if debt and debt.event_name in endings:
            debt = None
        if debt != (known.debt if known else None):
            self.debts_changed.set()
        self._pods[uid] = _Pod(workload, debt, tuple(endings))

    def gone(self, uid: str, last_state: Json | None) -> None:
        if last_state:
            self.changed(last_state)
        known = self._pods.pop(uid, None)
        self.debts_changed.set()
        # A pod also leaves the watch when its label is removed, and then it goes on running.
        if known and known.debt and (last_state is None or pods.is_stopping(last_state)):
            self._publish(known.debt, reports.describe_unseen(known.debt.pod_name), None)

    def inherit(self, debts: Iterable[Debt]) -> None:
        """Take the debts that were saved before this replica started. Call it once the pods are listed."""
        for debt in debts:
            if debt.pod_uid not in self._pods:
                self._publish(debt, reports.describe_unseen(debt.pod_name), None)

    def stop(self) -> None:
        """Leave new drains to the other replicas, because this one's counters will not be scraped again."""
        self._is_stopping = True

    def _publish(self, debt: Debt, message: str, report: reports.Report | None) -> None:
        task = asyncio.create_task(self._write(debt, message, report))
        self._unwritten[task] = debt
        task.add_done_callback(self._written)

    async def _write(self, debt: Debt, message: str, report: reports.Report | None) -> None:
        if report is None:
            await asyncio.sleep(MISSED_DELAY)
        if self._is_stopping:
            # Wait forever, so that `roster.py` saves this debt in case no other replica runs.
            await asyncio.Future()
        outcome = report.outcome if report else "missed"
        reason = {"clean": events.DRAINED, "forced": events.DRAIN_FORCED}.get(outcome, events.REPORT_MISSED)
        is_warning = report is None or outcome != "clean" or report.was_bypassed
        if await self._writer.write(Event(debt.event_name, debt.workload, reason, message, is_warning)):
            self._metrics.count_drain(debt.workload, report)
            say = log.warning if is_warning else log.info
            say(reason, namespace=debt.workload.namespace, workload=debt.workload.name, event=message)

    def _written(self, task: asyncio.Task[None]) -> None:
        del self._unwritten[task]
        self.debts_changed.set()


def _endings(pod: Json, status: Json) -> Iterator[_Ending]:
    """Yield the runs of the agent that ended in a drain, or should have."""
    uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
    for state in ("state", "lastState"):
        ended = status.get(state, {}).get("terminated")
        if not ended or not ended.get("finishedAt"):  # the kubelet gives no time if it lost the container
            continue
        report = reports.parse(text := ended.get("message", ""))
        if report:
            message = reports.describe(name, report)
        elif state == "state" and pods.is_stopping(pod):
            message = reports.describe_missing(name, ended["exitCode"], text)
        else:
            continue  # the agent crashed in a pod that lives on, which is no drain
        event_name = events.event_name(name, uid, ended.get("containerID", status.get("containerID", "")))
        yield _Ending(event_name, datetime.fromisoformat(ended["finishedAt"]), message, report)
