"""What is known of an event stream beyond its bytes: who reads it, and whether it will ever end.

The same response format serves two purposes. A feed never ends, and its reader reconnects. An answer in
parts, such as a job's progress, does end, and its reader takes the end as final. Ending a feed early is
free, but ending an answer early loses the rest of it. The request shows which reader it is, and the other
streams on the same path show whether that path serves feeds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from weakref import WeakSet

from agent.protocols.streams.stream import Events, Stream

MAX_REMEMBERED_PATHS = 256  # for each port


class Reader(Enum):
    EVENT_SOURCE = auto()  # It reconnects after any end. Browsers have one, and libraries copy it.
    LIBRARY = auto()  # It may reconnect after an error, as fetch-event-source does, but not after an end.
    PLAIN = auto()  # It is an ordinary HTTP client, such as `fetch`, that expects one whole answer.


def reader_of(accept: bytes, cache_control: bytes) -> Reader:
    """Tell the reader from two fields of its request. The HTML standard has `EventSource` send both."""
    if b"text/event-stream" not in accept:
        return Reader.PLAIN
    return Reader.EVENT_SOURCE if cache_control == b"no-cache" else Reader.LIBRARY


@dataclass(slots=True)
class PathHistory:
    longest: float = 0.0  # the most seconds that a stream on this path has stayed open
    has_ended: bool = False  # The app has finished a stream on this path, so the path is not endless.


class Subscriptions:
    """What the event streams of one port have in common."""

    def __init__(self) -> None:
        self.sessions: WeakSet[Subscription] = WeakSet()  # the open streams that hold an MCP session
        self._paths: dict[bytes, PathHistory] = {}

    def history_of(self, path: bytes | None) -> PathHistory:
        if path is None:
            return PathHistory()
        history = self._paths[path] = self._paths.pop(path, PathHistory())
        if len(self._paths) > MAX_REMEMBERED_PATHS:
            del self._paths[next(iter(self._paths))]  # This is the path that was asked for least recently.
        return history


class Subscription(Stream):
    """An event stream that answers a GET. It can always be ended, if only by dropping it."""

    __slots__ = ("__weakref__", "_age", "_all", "events", "history", "reader")

    def __init__(
        self,
        events: Events,
        reader: Reader,
        path: bytes | None,
        subscriptions: Subscriptions,
        age: Callable[[], float],
    ) -> None:
        self.events = events
        self.reader = reader
        self.history = subscriptions.history_of(path)
        self._all = subscriptions
        self._age = age

    @property
    def at_boundary(self) -> bool:
        """A stream that cannot be read is dropped wherever it is. Readers discard an unfinished event."""
        return not self.events.may_end or self.events.at_boundary

    def feed(self, data: bytes, pos: int, end: int) -> None:
        self.events.feed(data, pos, end)
        self.note_age()
        if self.events.opens_session:
            self._all.sessions.add(self)

    def feed_to_boundary(self, data: bytes, pos: int, end: int) -> int:
        return self.events.feed_to_boundary(data, pos, end) if self.events.may_end else pos

    def ending(self) -> bytes:
        return self.events.ending()

    def ended_by_app(self) -> None:
        self.history.has_ended = True

    def note_age(self) -> None:
        if (age := self._age()) > self.history.longest:
            self.history.longest = age
