"""The base of every kind of stream."""

from typing import ClassVar

# An ordinary RPC ends right after its one reply. One that stays open this long after a reply is a stream.
CALL_IS_STREAM_AFTER = 1.0


class Stream:
    """Follows the content of one response from its first byte, without HTTP's chunks or frames.

    A *boundary* is a place between two events or messages, where the response can be ended early.
    """

    __slots__ = ()
    is_call: ClassVar[bool] = False  # True for an RPC such as gRPC, and False for server-sent events

    @property
    def may_end(self) -> bool:
        """False until an RPC has had a whole reply, and for good once the content cannot be followed."""
        return True

    @property
    def at_boundary(self) -> bool:
        """Whether `ending` may follow what has been fed. This can be costly, so only a goodbye asks."""
        raise NotImplementedError

    def feed(self, data: bytes, pos: int, end: int) -> None:
        raise NotImplementedError

    def feed_to_boundary(self, data: bytes, pos: int, end: int) -> int:
        """Feed bytes only up to the first boundary, and return the position that was reached."""
        raise NotImplementedError

    def ending(self) -> bytes:
        """Return the last content of the response, which is sent at a boundary."""
        return b""

    def ended_by_app(self) -> None:
        """Note that the app has sent the end of the response itself."""


class Events(Stream):
    """Server-sent events, in any content coding."""

    __slots__ = ()

    @property
    def has_ids(self) -> bool:
        """Whether an event has had an id, from which an `EventSource` resumes."""
        return False

    @property
    def opens_session(self) -> bool:
        """Whether this is MCP's older transport, where the client's POSTs need this stream's instance."""
        return False
