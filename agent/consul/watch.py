"""Follows one service instance in Consul's catalog, which is what routers see."""

import asyncio
import time
from collections.abc import Callable
from enum import Enum, auto

from agent.consul.client import ConsulClient, Listing, Registration, Service
from agent.consul.errors import ConsulError, FaultLog
from agent.consul.repeater import Repeater, backoff

# A query returns whenever any instance of the service changes, so a calm watch limits its rate.
CALM_WAIT, CALM_SPACING = 30, 1.0
# While a change is expected, neither that limit nor a lost answer may hold up the news.
ALERT_WAIT, ALERT_SPACING = 1, 0.02
ALERT_FOR = 20.0
BLIND = "Consul's catalog hides this node, so no withdrawal can be confirmed: the token needs node:read"


class Sight(Enum):
    OFFERED = auto()
    FAILING = auto()  # listed, with a critical check or in maintenance
    GONE = auto()  # not listed, though the token would be shown it
    HIDDEN = auto()  # not listed, which may only be the token's fault


class Watch:
    def __init__(
        self, client: ConsulClient, faults: FaultLog, service: Service, on_change: Callable[[], None]
    ) -> None:
        self.service = service
        self.sight = Sight.HIDDEN
        self.is_current = False  # the sight is from after the latest `look_again`
        self._client = client
        self._faults = faults
        self._on_change = on_change
        self._node: str | None = None
        self._shown_to_token: int | None = None
        self._index = 0
        self._failures = 0
        self._alert_until = 0.0
        self._repeater = Repeater(self._look)

    def note(self, registration: Registration, token: int) -> None:
        """The local agent has shown the service to this token."""
        self._node = registration.node or self._node
        self._shown_to_token = token

    def look_again(self) -> None:
        """Drop the blocked query, which may be hanging on a dead connection, and expect a change."""
        self.is_current = False
        self._index = self._failures = 0
        self._alert_until = time.monotonic() + ALERT_FOR
        self._repeater.restart()

    def cancel(self) -> list[asyncio.Task[None]]:
        return self._repeater.cancel()

    async def _look(self) -> float:
        began = time.monotonic()
        wait, spacing = (
            (ALERT_WAIT, ALERT_SPACING) if began < self._alert_until else (CALM_WAIT, CALM_SPACING)
        )
        try:
            token = self._client.refresh_token()
            listing = await self._client.listing(self.service, self._index, wait)
            sight = await self._judge(listing, token)
        except ConsulError as error:
            self._faults.report(self, error.headline, str(error))
            self._index = 0
            self._failures += 1
            return backoff(self._failures)
        self._failures = 0
        # An index that went backwards (a restored snapshot) would block for ever; one of 0, never.
        index = max(listing.index, 1)
        self._index = index if index >= self._index else 0
        if sight is not self.sight or not self.is_current:
            self.sight, self.is_current = sight, True
            self._on_change()
        return max(0.0, began + spacing - time.monotonic())

    async def _judge(self, listing: Listing, token: int) -> Sight:
        # Ids are unique only within a node. Nomad's, whose node may be unknown, are unique everywhere.
        self._node = self._node or next(iter(listing.offered_on), None)
        if self._node in listing.offered_on:
            self._shown_to_token = token
            sight = Sight.OFFERED if listing.offered_on[self._node] else Sight.FAILING
        elif self._node is None or (self._shown_to_token != token and self.sight is not Sight.GONE):
            sight = Sight.HIDDEN
        elif await self._client.shows_node(self._node):
            sight = Sight.GONE
        else:
            self._faults.report(self, BLIND, f"the token cannot read the node {self._node}")
            return Sight.HIDDEN
        self._faults.clear(self)
        return sight
