"""The base of every tracker.

A tracker follows one connection and knows where its messages begin and end. It sees the bytes of both
directions only after they have been forwarded, so it adds no delay and cannot change them. When the
connection changes protocol, as on a WebSocket upgrade, the tracker returns its successor.

`Tracker` holds all that a protocol must give. `OptionalTracking` holds what only a few protocols need.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from agent.protocols.streams.subscription import Subscriptions

MAX_HEAD_BYTES = 128 * 1024
MAX_PIPELINE_DEPTH = 1024
MAX_STREAMS = 10_000


@dataclass(slots=True)
class Moment:
    """When the bytes being tracked were read. The relay sets it, so that trackers need no clock."""

    now: float = 0.0


@dataclass(slots=True)
class Context:
    """What the trackers of one port share."""

    health_path: bytes | None = None
    long_poll_paths: tuple[bytes, ...] = ()
    recognise: bool = True  # False under DRAIN_PROTOCOL=tcp
    moment: Moment = field(default_factory=Moment)
    # The number of requests in each protocol. A Prometheus counter would cost as much as the tracking.
    requests: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    subscriptions: Subscriptions = field(default_factory=Subscriptions)
    note_limit: Callable[[str], None] = lambda limit: None  # It counts and logs a limit by its name.


class Request(NamedTuple):
    """An unfinished request, for `status` and the log. A field that the tracker cannot know is None."""

    method: str | None
    path: str | None  # The query is left out, because it may hold secrets.
    began_at: float


class LostTrack(Exception):
    """The tracker can no longer tell where messages end. `limit` names the cause for the metrics."""

    def __init__(self, limit: str = "unparsable") -> None:
        self.limit = limit


class OptionalTracking:
    """The defaults here suit a simple protocol of requests and answers."""

    __slots__ = ()

    def skippable(self, from_client: bool) -> int:
        """Return how many of one side's next bytes need no tracking, so that the kernel may copy them."""
        return 0

    def skip(self, from_client: bool, count: int) -> None:
        """Account for `count` bytes that passed unseen. It is never more than `skippable` allowed."""

    @property
    def screens_requests(self) -> bool:
        """Whether the goodbye must see each request before the app, to answer DRAIN_HEALTH_PATH itself."""
        return False

    @property
    def may_never_end(self) -> bool:
        """Whether the connection needs the paced orders of its row. False means that `leave` is enough."""
        return True

    @property
    def carries_traffic(self) -> bool:
        """False while the connection may be only a health check, which no drain waits for."""
        return True

    @property
    def ends_by_close(self) -> bool:
        """Whether the client would take a FIN for a complete answer, so that only a reset shows a cut."""
        return False

    @property
    def oldest_request(self) -> Request | None:
        return None

    @property
    def waiting_for(self) -> str | None:
        """A few words for the operator on why a drain has not closed the connection yet."""
        return None


class Tracker(OptionalTracking):
    __slots__ = ()
    protocol: ClassVar[str] = "tcp"  # the name of its row in `table.py`

    def from_client(self, data: bytes) -> "Tracker | None":
        """Follow bytes that the client sent, which may be split anywhere. Return a successor or None."""
        return None

    def from_app(self, data: bytes) -> "Tracker | None":
        """Follow bytes that the app sent, which may be split anywhere. Return a successor or None."""
        return None

    @property
    def requests_in_flight(self) -> int:
        return 0

    @property
    def unfinished(self) -> bool:
        """Whether the client would lose something if the app closed the connection now."""
        return self.requests_in_flight > 0


class Opaque(Tracker):
    """Raw TCP. All that is known is who spoke last. `limit` says why parsing was given up, if it was."""

    __slots__ = ("client_spoke_last", "limit")

    def __init__(self, limit: str | None = None) -> None:
        self.limit = limit
        self.client_spoke_last = False

    def from_client(self, data: bytes) -> None:
        self.client_spoke_last = True

    def from_app(self, data: bytes) -> None:
        self.client_spoke_last = False

    def skippable(self, from_client: bool) -> int:
        return sys.maxsize

    def skip(self, from_client: bool, count: int) -> None:
        self.client_spoke_last = from_client

    @property
    def ends_by_close(self) -> bool:
        return True

    @property
    def waiting_for(self) -> str:
        if self.client_spoke_last:
            return "it is raw TCP or TLS, and the app has not answered what the client sent last"
        return "it is raw TCP or TLS, which only the app can end properly"


def caught_up(tracker: Tracker, client_bytes: bytes = b"", app_bytes: bytes = b"") -> Tracker:
    """Show a new tracker the bytes that passed before it took over. Return it, or its successor."""
    if client_bytes:
        tracker = tracker.from_client(client_bytes) or tracker
    if app_bytes:
        tracker = tracker.from_app(app_bytes) or tracker
    return tracker
