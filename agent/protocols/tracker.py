"""What every tracker shares.

A tracker sees both directions of one connection, after the bytes have been forwarded, and knows
where messages begin and end. When the protocol changes it returns its successor, already up to date.
"""

import math
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

MAX_HEAD_BYTES = 128 * 1024
MAX_PIPELINE_DEPTH = 1024
MAX_STREAMS = 10_000


@dataclass(slots=True)
class Moment:
    """The time of the bytes that are being tracked. The relay sets it once in each turn of the loop."""

    now: float = 0.0


@dataclass(slots=True)
class Context:
    """What the trackers of one port share."""

    health_path: bytes | None = None
    long_poll_paths: tuple[bytes, ...] = ()
    recognise: bool = True
    moment: Moment = field(default_factory=Moment)
    # By protocol. Plain integers, because a Prometheus counter costs as much as the framing.
    requests: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))


class Request(NamedTuple):
    """An unfinished request, as an operator is told of it. What the tracker cannot know is None."""

    method: str | None
    path: str | None  # without its query, which may hold secrets
    began_at: float


class LostTrack(Exception):
    """Boundaries can no longer be known for sure."""

    def __init__(self, limit: str = "unparsable") -> None:
        self.limit = limit


class Tracker:
    __slots__ = ()
    protocol: ClassVar[str] = "tcp"

    def from_client(self, data: bytes) -> "Tracker | None":
        return None

    def from_app(self, data: bytes) -> "Tracker | None":
        return None

    def identify(self, data: bytes) -> "tuple[Tracker, bytes] | None":
        """A goodbye's `from_client` while the protocol is unknown.

        Once it is known, this returns the right tracker and the end of `data` that it has yet to see.
        """
        return None

    def skippable(self, from_client: bool) -> int:
        """How many of one side's next bytes may pass unseen, such as the inside of a long body."""
        return 0

    def skip(self, from_client: bool, count: int) -> None:
        """`count` bytes have passed unseen. That is never more than were `skippable`."""

    @property
    def screens_requests(self) -> bool:
        """Whether a drain must see each request before the app does, to answer the health path itself."""
        return False

    @property
    def may_never_end(self) -> bool:
        """Whether the connection may stay open until its goodbye is told to `end` it."""
        return True

    @property
    def oldest_request(self) -> Request | None:
        return None

    @property
    def oldest_stream_began_at(self) -> float:
        """Of the responses that a goodbye could end. Infinite if there is none."""
        return math.inf

    @property
    def carries_traffic(self) -> bool:
        """False while the connection may be no more than a health check."""
        return True

    @property
    def requests_in_flight(self) -> int:
        return 0

    @property
    def ends_by_close(self) -> bool:
        """Whether the client would take a FIN for the proper end, so that only a reset shows a cut."""
        return False

    @property
    def unfinished(self) -> bool:
        """Whether a FIN from the app would now cut something short."""
        return self.requests_in_flight > 0


class Opaque(Tracker):
    """Bytes with no known boundaries. `limit` names why tracking was given up, if it was."""

    __slots__ = ("limit",)

    def __init__(self, limit: str | None = None) -> None:
        self.limit = limit

    def skippable(self, from_client: bool) -> int:
        return sys.maxsize

    @property
    def ends_by_close(self) -> bool:
        return True


def caught_up(tracker: Tracker, client_bytes: bytes = b"", app_bytes: bytes = b"") -> Tracker:
    """The tracker, or its successor, after bytes that passed before it took over."""
    if client_bytes:
        tracker = tracker.from_client(client_bytes) or tracker
    if app_bytes:
        tracker = tracker.from_app(app_bytes) or tracker
    return tracker
