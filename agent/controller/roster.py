"""Saves which agents owe a report, so that the pods that go while no controller runs are counted as missed.

The roster is a ConfigMap that every replica overwrites. It may be a few seconds old when it is read. That
does no harm: a pod that drained meanwhile has its Event already, and a second one is refused.
"""

import asyncio
import base64
import gzip
import json
import zlib
from http import HTTPStatus

from agent.base.logs import Logger
from agent.controller.api import CONFIG_MAPS, Api, ApiError
from agent.controller.drains import Debt, Drains
from agent.controller.events import Workload

log = Logger(__name__)

KEY = "pods.jsonl.gz"
_SAVE_EVERY = 10.0
# A stopping replica is the last to save, and its roster lists the drains that it left to the other replicas.
# This regular rewrite must remove those drains before their Events expire.
_REWRITE_EVERY = 300.0


class Roster:
    def __init__(self, api: Api, namespace: str, name: str, drains: Drains) -> None:
        self._api, self._namespace, self._name, self._drains = api, namespace, name, drains
        self._saved: list[Debt] | None = None

    async def load(self) -> list[Debt]:
        while True:
            try:
                stored = await self._api.get(CONFIG_MAPS.path(self._namespace, self._name))
                return _decode(stored.get("binaryData", {}).get(KEY))
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return []
                self._report(error)
                if not error.is_temporary:
                    return []
            await asyncio.sleep(1)

    async def run(self) -> None:
        while True:
            try:
                await asyncio.wait_for(self._drains.debts_changed.wait(), _REWRITE_EVERY)
            except TimeoutError:
                self._saved = None
            await self.save()
            await asyncio.sleep(_SAVE_EVERY)

    async def save(self) -> None:
        self._drains.debts_changed.clear()
        if (debts := self._drains.debts()) == self._saved:
            return
        fields = {"binaryData": {KEY: await asyncio.to_thread(_encode, debts)}}
        try:
            await self._api.apply_data(CONFIG_MAPS, self._namespace, self._name, fields)
            self._saved = debts
        except ApiError as error:
            self._report(error)
            self._drains.debts_changed.set()

    def _report(self, error: ApiError) -> None:
        self._api.errors.inc()
        log.warning("cannot keep the list of running agents", config_map=self._name, error=str(error))


def _encode(debts: list[Debt]) -> str:
    # Each debt is encoded as a line of its own, so that this thread lets admission requests run in between.
    return base64.b64encode(gzip.compress("\n".join(map(json.dumps, debts)).encode(), 6, mtime=0)).decode()


def _decode(stored: str | None) -> list[Debt]:
    try:
        rows = map(json.loads, gzip.decompress(base64.b64decode(stored or "")).splitlines())
        return [Debt(uid, name, event, Workload(*workload)) for uid, name, event, workload in rows]
    except (ValueError, TypeError, OSError, EOFError, zlib.error):
        log.warning("the saved list of running agents is unreadable, and will be replaced")
        return []
