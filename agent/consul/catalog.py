"""Follows one service instance in Consul's catalog, which is what load balancers see.

The catalog follows the local Consul agent, and the reconciler reads that anyway. So the catalog is
read only from a local change until it shows the same, and when a withdrawal has to be confirmed.

No read is a blocking query. One of those holds a connection and wakes for every instance of the
service. In current Consul it is also a subscription that lives on for 20 minutes, so the cost of a
rollout would grow with the square of its size.
"""

import asyncio
import time
from collections.abc import Callable
from enum import Enum, auto

from agent.consul.client import ConsulClient, Listing, Registration
from agent.consul.errors import ConsulError, FaultLog
from agent.consul.options import Service
from agent.consul.repeater import Repeater, backoff

# The pause between reads doubles from the first to the longest.
FIRST_PAUSE = 0.02
LONGEST_PAUSE = 30.0
LONGEST_PAUSE_IN_A_DRAIN = 0.25
DRAIN_SECONDS = 30.0  # An instance that is still in service after this long is read at the slow pace.
NODE_HIDDEN = "Consul's catalog hides this node, so no withdrawal can be confirmed: the token needs node:read"


class CatalogState(Enum):
    OFFERED = auto()
    FAILING = auto()  # It is listed, with a critical check or in maintenance.
    GONE = auto()  # It is not listed, although the token may read it.
    UNKNOWN = auto()  # It has not been read yet, or the token may be why it is not listed.


class CatalogEntry:
    def __init__(
        self, client: ConsulClient, faults: FaultLog, service: Service, on_change: Callable[[], None]
    ) -> None:
        self.service = service
        self.state = CatalogState.UNKNOWN
        self.is_fresh = False  # True if the state was read after the latest withdrawal began.
        self._client = client
        self._faults = faults
        self._on_change = on_change
        self._local_state = CatalogState.UNKNOWN
        self._node: str | None = None
        self._shown_to_token: int | None = None
        self._index = 0
        self._failures = 0
        self._pause = FIRST_PAUSE
        self._drain_ends_at = 0.0
        self._reads = Repeater(self._read)

    def follow(self, registration: Registration | None, token: int) -> None:
        """Take note of what the local Consul agent has just shown to this token."""
        before = (self._local_state, self._shown_to_token)
        if registration is None:
            self._local_state = CatalogState.GONE
        else:
            self._local_state = CatalogState.FAILING if registration.is_failing else CatalogState.OFFERED
            self._node = registration.node or self._node
            self._shown_to_token = token
        if before != (self._local_state, self._shown_to_token):
            self._pause = FIRST_PAUSE
            self._reads.wake()

    def begin_withdrawal(self) -> None:
        """Start a new read. One that began before the withdrawal proves nothing, and may be hanging."""
        self.is_fresh = False
        self._failures, self._pause = 0, FIRST_PAUSE
        self._drain_ends_at = time.monotonic() + DRAIN_SECONDS
        # The write that withdraws the instance gets the connection first. But a withdrawal is confirmed only
        # for an instance that was seen in service, so if it has not been, this read goes first.
        self._reads.restart(after=FIRST_PAUSE if self.state is CatalogState.OFFERED else 0)

    def end_withdrawal(self) -> None:
        self._drain_ends_at = 0.0

    def start(self) -> None:
        self._reads.restart()

    def cancel(self) -> list[asyncio.Task[None]]:
        return self._reads.cancel()

    async def _read(self) -> float | None:
        try:
            token = self._client.refresh_token()
            listing = await self._client.listing(self.service)
            if self._is_out_of_date(listing):
                return self._next_pause()
            state = await self._judge(listing, token)
        except ConsulError as error:
            self._faults.report(self, error.headline, str(error))
            self._failures += 1
            # Back off, so that many agents do not keep up the load on Consul servers that are in trouble.
            return max(backoff(self._failures), self._next_pause())
        self._failures, self._index = 0, listing.index
        if state is not self.state or not self.is_fresh:
            self.state, self.is_fresh = state, True
            self._on_change()
        return None if state is self._local_state and not self._delays_a_drain else self._next_pause()

    @property
    def _delays_a_drain(self) -> bool:
        in_doubt = self.state is CatalogState.OFFERED or not self.is_fresh
        return in_doubt and time.monotonic() < self._drain_ends_at

    def _next_pause(self) -> float:
        pause = min(self._pause, LONGEST_PAUSE_IN_A_DRAIN if self._delays_a_drain else LONGEST_PAUSE)
        self._pause = 2 * pause
        return pause

    def _is_out_of_date(self, listing: Listing) -> bool:
        """Return True if this answer is older than the last, and so may predate the registration.

        An answer that shows the instance in service is always believed. That also accepts the lower index of
        a Consul that was restored from a backup.
        """
        return listing.index < self._index and not listing.offered_on.get(self._node or "")

    async def _judge(self, listing: Listing, token: int) -> CatalogState:
        # A service id is unique only within a node. The node of one of Nomad's services may be unknown, but
        # Nomad's ids are unique everywhere, so the node that lists the id is the right one.
        self._node = self._node or next(iter(listing.offered_on), None)
        if self._node in listing.offered_on:
            self._shown_to_token = token
            state = CatalogState.OFFERED if listing.offered_on[self._node] else CatalogState.FAILING
        elif self._node is None or (self._shown_to_token != token and self.state is not CatalogState.GONE):
            state = CatalogState.UNKNOWN
        elif await self._client.shows_node(self._node):
            state = CatalogState.GONE
        else:
            self._faults.report(self, NODE_HIDDEN, f"the token cannot read the node {self._node}")
            return CatalogState.UNKNOWN
        self._faults.clear(self)
        return state
