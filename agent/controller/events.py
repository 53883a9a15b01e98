"""Writes Events on workloads, each exactly once however many replicas try.

An Event's name is derived from what it is about. Every replica tries to create it, and the API server lets
only the first succeed. The replica that succeeds counts the drain, so the replicas' counters add up to the
number of Events.
"""

import asyncio
import hashlib
import socket
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from agent.base.logs import Logger
from agent.controller.api import EVENTS, NAME, Api, ApiError, Json

log = Logger(__name__)

DRAINED, DRAIN_FORCED, REPORT_MISSED, NOT_INJECTED = "Drained", "DrainForced", "ReportMissed", "NotInjected"
_LONGEST_MESSAGE = 1024
_CALLS_AT_ONCE = 8
# These pauses add up to well under an hour. A cluster keeps an Event for that long, and refuses a duplicate
# only while it still has the first.
_RETRY_PAUSES = (0.2, 1, 2, 5, 10, *[30] * 20)


class Workload(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True)
class Event:
    name: str
    workload: Workload
    reason: str
    message: str
    is_warning: bool = True


def event_name(prefix: str, *identity: str) -> str:
    digest = hashlib.sha256("\0".join(identity).encode(errors="replace")).hexdigest()
    return f"{prefix[:200].rstrip('.-')}.{digest[:16]}"


class EventWriter:
    def __init__(self, api: Api, instance: str = "") -> None:
        self._api, self._instance = api, instance or socket.gethostname()
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def write(self, event: Event) -> bool:
        """Return True if this replica created the Event."""
        for attempt, pause in enumerate(_RETRY_PAUSES):
            try:
                async with self._slots:
                    return await self._create(event, is_retry=attempt > 0)
            except ApiError as error:
                # A namespace that is being deleted takes no Events, and has no workload left to show them.
                if error.status == HTTPStatus.NOT_FOUND or "is being terminated" in str(error):
                    break
                self._api.errors.inc()
                log.warning("cannot write an Event", event=event.message, error=str(error))
                if not error.is_temporary:
                    break
            await asyncio.sleep(pause)
        return False

    async def _create(self, event: Event, is_retry: bool) -> bool:
        namespace = event.workload.namespace
        try:
            await self._api.create(EVENTS.path(namespace), self._body(event))
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            if not is_retry:
                return False
            # An earlier attempt may have succeeded although its answer was lost.
            existing = await self._api.get(EVENTS.path(namespace, event.name))
            return existing.get("reportingInstance") == self._instance
        return True

    def _body(self, event: Event) -> Json:
        workload, now = event.workload, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": event.name, "namespace": workload.namespace},
            "involvedObject": {
                "apiVersion": workload.api_version,
                "kind": workload.kind,
                "namespace": workload.namespace,
                "name": workload.name,
                "uid": workload.uid,
            },
            "type": "Warning" if event.is_warning else "Normal",
            "reason": event.reason,
            "message": event.message[:_LONGEST_MESSAGE],
            "source": {"component": NAME},
            "reportingComponent": NAME,
            "reportingInstance": self._instance,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
