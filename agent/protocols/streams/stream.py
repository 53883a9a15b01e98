"""What every kind of stream tells a goodbye."""

from typing import ClassVar

# An ordinary call ends right after its one reply. One that outlives a reply by this long is a stream.
CALL_IS_STREAM_AFTER = 1.0


class Stream:
    """Follows the content of one response from its first byte, without HTTP's chunks or frames."""

    __slots__ = ()
    is_call: ClassVar[bool] = False  # an RPC, which is a POST; any other stream is only ended on a GET

    @property
    def may_end(self) -> bool:
        """False while a call has had no whole reply, and for good once the content cannot be followed."""
        return True

    @property
    def at_boundary(self) -> bool:
        """Whether `ending` may follow what has been fed. This can be costly, so only a goodbye asks."""
        raise NotImplementedError

    def feed(self, data: bytes, pos: int, end: int) -> None:
        raise NotImplementedError

    def feed_to_boundary(self, data: bytes, pos: int, end: int) -> int:
        """Like `feed`, but it stops at the first boundary, and returns the position that it reached."""
        raise NotImplementedError

    def ending(self) -> bytes:
        """The last content of the response, to be sent at a boundary."""
        return b""
