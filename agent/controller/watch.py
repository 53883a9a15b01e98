"""Follows one collection of Kubernetes objects.

This is the list-then-watch loop of "Efficient detection of changes" in Kubernetes' API concepts. A list gives
a resource version, and a watch delivers every change after it. A watch that ends is resumed from the last
version seen, which bookmarks keep recent. If the server no longer has that version (410 Gone), the collection
is listed again, and whatever is missing from the new list was deleted unseen.
"""

import asyncio
import contextlib
import random
from collections.abc import Callable, Mapping
from http import HTTPStatus

from agent.base.logs import Logger
from agent.controller.api import Api, ApiError, Json, Resource

log = Logger(__name__)

_PAGE_SIZE = 100  # parsing a page holds up admissions, so pages are small
_FIRST_RETRY, _LONGEST_RETRY = 0.2, 10.0
_ABSENT_KIND_RETRY = 60.0
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


class Watch:
    """Calls `changed(object)`, and `gone(uid, last_state)`. The last state is None if it was not seen."""

    def __init__(
        self,
        api: Api,
        resource: Resource,
        namespace: str,
        changed: Callable[[Json], None],
        gone: Callable[[str, Json | None], None],
        *,
        selector: Mapping[str, str] = {},
        metadata_only: bool = False,
    ) -> None:
        self._api, self._path = api, resource.path(namespace)
        self._changed, self._gone = changed, gone
        self._selector, self._metadata_only = selector, metadata_only
        self._uids: set[str] = set()
        self._version = ""
        self.listed = asyncio.Event()

    async def run(self) -> None:
        retry = _FIRST_RETRY
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._follow()
                retry = _FIRST_RETRY
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:  # a custom resource that this cluster does not have
                    self._replace_uids(set())
                    self._version = ""
                    await asyncio.sleep(_ABSENT_KIND_RETRY)
                    continue
                # A server that was restored from a backup may never reach the version that we ask for.
                if error.status == HTTPStatus.GONE or "Too large resource version" in str(error):
                    self._version = ""
                else:
                    self._api.errors.inc()
                    log.warning(
                        "cannot watch the API server; trying again", path=self._path, error=str(error)
                    )
                retry = min(2 * retry, _LONGEST_RETRY)
            await asyncio.sleep(retry * random.uniform(0.5, 1))

    async def _list(self) -> None:
        uids: set[str] = set()
        query = {**self._selector, "limit": str(_PAGE_SIZE)}
        while True:
            page = await self._api.get(self._path, query, self._accept("List"))
            for item in page["items"] or ():
                uids.add(item["metadata"]["uid"])
                self._deliver(item)
            if not (token := page["metadata"].get("continue")):
                break
            query["continue"] = token
        self._version = page["metadata"]["resourceVersion"]
        self._replace_uids(uids)

    def _replace_uids(self, uids: set[str]) -> None:
        for uid in self._uids - uids:
            self._gone(uid, None)
        self._uids = uids
        self.listed.set()

    async def _follow(self) -> None:
        query = {**self._selector, "resourceVersion": self._version}
        async with contextlib.aclosing(self._api.watch(self._path, query, self._accept(""))) as events:
            async for event in events:
                item = event["object"]
                if event["type"] == "ERROR":
                    raise ApiError(item.get("code", 0), item.get("message", ""))
                if event["type"] == "DELETED":
                    self._uids.discard(item["metadata"]["uid"])
                    self._gone(item["metadata"]["uid"], item)
                elif event["type"] != "BOOKMARK":
                    self._deliver(item)
                self._version = item["metadata"]["resourceVersion"]
                await asyncio.sleep(0)  # a burst of buffered events must not hold up admissions

    def _deliver(self, item: Json) -> None:
        self._uids.add(item["metadata"]["uid"])
        try:
            self._changed(item)
        except Exception:  # One strange object must not stop the controller for the whole cluster.
            log.exception("cannot read an object", path=self._path, name=item["metadata"].get("name"))

    def _accept(self, suffix: str) -> str:
        return _METADATA.format(suffix) if self._metadata_only else "application/json"
