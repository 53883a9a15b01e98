"""Finds the labelled pods that the agent does not protect, and says why in a NotInjected Event.

The webhook leaves no trace on a pod that it refuses, and sees nothing while it is down. So the reason is
worked out here, by putting the running pod through the injector again. The pods of one revision of a workload
are alike, so one compressed sample stands for all of them. A sample is checked when it first appears, and
when a Service or a policy around it changes.
"""

import asyncio
import json
import time
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from agent.base.logs import Logger
from agent.controller import events, pods
from agent.controller.api import Json
from agent.controller.events import Event, EventWriter, Workload
from agent.controller.injector import Injector
from agent.inject.kubernetes.selectors import Selector
from agent.inject.refusal import RefusalError

log = Logger(__name__)

SETTLE_SECONDS = 1.0  # objects that are applied together arrive on separate watches, in any order
_REST_PER_SECOND_OF_WORK = 4  # checks leave most of the time to admissions
_KEPT_METADATA = ("name", "generateName", "namespace", "labels", "annotations", "ownerReferences")


class _Revision(NamedTuple):
    owner: Workload
    revision: str
    has_agent: bool


@dataclass(slots=True, eq=False)
class _Group:
    key: _Revision
    labels: dict[str, str]
    sample: bytes
    size: int = 0
    has_problem: bool = False


class Audit:
    def __init__(self, writer: EventWriter, injector: Injector, replica_sets: pods.ReplicaSets) -> None:
        self._writer, self._injector, self._replica_sets = writer, injector, replica_sets
        self._groups: dict[_Revision, _Group] = {}
        self._group_of: dict[str, _Group] = {}
        self._due: dict[_Group, float] = {}  # in the order of their times
        self._has_work = asyncio.Event()

    def changed(self, pod: Json) -> None:
        metadata = pod["metadata"]
        if pods.is_stopping(pod):
            self.gone(metadata["uid"])
        elif metadata["uid"] not in self._group_of and not pods.has_opted_out(pod):
            revision = metadata["labels"].get("controller-revision-hash", "")
            key = _Revision(pods.owner_of(metadata), revision, pods.has_agent(pod))
            if not (group := self._groups.get(key)):
                group = self._groups[key] = _Group(key, metadata["labels"], _compress(pod))
                self._schedule(group)
            group.size += 1
            self._group_of[metadata["uid"]] = group

    def gone(self, uid: str) -> None:
        if group := self._group_of.pop(uid, None):
            group.size -= 1
            if not group.size:
                del self._groups[group.key]

    def surroundings_changed(self, selector: Selector) -> None:
        for group in self._groups.values():
            if selector.matches(group.key.owner.namespace, group.labels):
                self._schedule(group)

    def repeat(self) -> None:
        """Write the Events of lasting problems again, in case the cluster has let them expire."""
        for group in self._groups.values():
            if group.has_problem:
                self._schedule(group)

    def pods_without_agent(self) -> Counter[tuple[str, str]]:
        counts: Counter[tuple[str, str]] = Counter()
        for group in self._groups.values():
            if not group.key.has_agent:
                workload = self._replica_sets.resolve(group.key.owner)
                counts[workload.namespace, workload.name] += group.size
        return counts

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            while self._due:
                group, due = next(iter(self._due.items()))
                await asyncio.sleep(due - time.monotonic())
                del self._due[group]
                await self._check(group)
            self._has_work.clear()

    def _schedule(self, group: _Group) -> None:
        self._due.setdefault(group, time.monotonic() + SETTLE_SECONDS)
        self._has_work.set()

    async def _check(self, group: _Group) -> None:
        started = time.thread_time()
        problem = self._problem(json.loads(zlib.decompress(group.sample)), group.key)
        await asyncio.sleep(_REST_PER_SECOND_OF_WORK * (time.thread_time() - started))
        group.has_problem = bool(problem)
        if problem:
            owner = group.key.owner
            name = events.event_name(owner.name, owner.uid, group.key.revision, problem)
            await self._writer.write(
                Event(name, self._replica_sets.resolve(owner), events.NOT_INJECTED, problem)
            )

    def _problem(self, pod: Json, key: _Revision) -> str:
        try:
            if key.has_agent:
                problem = self._injector.later_problem(pod)
                return problem and f"The running pods have the agent, but new ones will not get it. {problem}"
            self._injector.inject(pod)
        except RefusalError as refusal:
            return str(refusal)
        except Exception:
            log.exception("cannot check a pod", namespace=key.owner.namespace, owner=key.owner.name)
            return (
                "" if key.has_agent else "The controller could not read these pods. Its log has the details."
            )
        return (
            "Some pods have no agent. They were created while the controller could not be reached, or before "
            "an earlier problem was fixed. Unless a rollout is replacing them already, "
            "run kubectl rollout restart."
        )


def _compress(pod: Json) -> bytes:
    metadata = {key: value for key, value in pod["metadata"].items() if key in _KEPT_METADATA}
    return zlib.compress(json.dumps({"metadata": metadata, "spec": pod["spec"]}).encode())
