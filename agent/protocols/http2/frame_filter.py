"""Passes, drops or rewrites the HTTP/2 frames of one direction, and buffers only those that it rewrites."""

from collections.abc import Callable, Container
from enum import Enum, auto
from typing import NamedTuple

from agent.protocols.http2.direction import Direction
from agent.protocols.http2.frames import DATA, END_STREAM, HEADER_BYTES, MAX_STREAM_ID, unpack_header


class Header(NamedTuple):
    kind: int
    flags: int
    stream: int
    length: int


class Fate(Enum):
    PASS = auto()
    DROP = auto()


Rewrite = Callable[[Header, bytes], bytes]  # It takes a whole frame, and returns the bytes that replace it.
Judge = Callable[[Header], Fate | Rewrite]


class FrameFilter:
    def __init__(self, so_far: Direction) -> None:
        self._held = bytearray(so_far.header)
        self._already_sent = len(so_far.header)
        self._remaining = so_far.remaining
        self._fate: Fate | Rewrite = Fate.PASS
        self._header = Header(0, 0, 0, 0)

    @property
    def is_passive(self) -> bool:
        return len(self._held) == self._already_sent and (self._fate is Fate.PASS or not self._remaining)

    def step(
        self, data: bytes, pos: int, judge: Judge, edited: Container[int], highest: int
    ) -> tuple[int, bytes]:
        """Consume one frame, as `judge` decides. Return the new position, and the bytes to forward.

        For speed, a series of DATA frames passes in one step without `judge`, if none of them ends a stream,
        is on a stream in `edited`, or has a stream id above `highest`.
        """
        if not self._remaining:
            if not self._held and (end := _end_of_run(data, pos, edited, highest)) > pos:
                self._fate, self._remaining = Fate.PASS, max(0, end - len(data))
                return end - self._remaining, data[pos:end]
            end = pos + HEADER_BYTES - len(self._held)
            self._held += data[pos:end]
            if end > len(data):
                return len(data), b""
            high, length, kind, flags, stream = unpack_header(self._held)
            self._header = Header(kind, flags, stream & MAX_STREAM_ID, length + (high << 16))
            self._fate = Fate.PASS if self._already_sent else judge(self._header)
            self._remaining, pos = self._header.length, end
        end = min(len(data), pos + self._remaining)
        self._remaining -= end - pos
        if self._fate is Fate.PASS:
            return end, self.release() + data[pos:end]
        if self._fate is Fate.DROP:
            self._held.clear()
            return end, b""
        self._held += data[pos:end]
        return end, b"" if self._remaining else self._fate(self._header, self.release())

    def release(self) -> bytes:
        """Return the buffered bytes that have not been forwarded yet, and forget them."""
        held = bytes(self._held[self._already_sent :])
        self._held.clear()
        self._already_sent = 0
        return held


def _end_of_run(data: bytes, pos: int, edited: Container[int], highest: int) -> int:
    last = len(data) - HEADER_BYTES
    while pos <= last:
        high, length, kind, flags, stream = unpack_header(data, pos)
        if (
            kind != DATA
            or high
            or (flags and flags & END_STREAM)
            or not 0 < stream <= highest
            or stream in edited
        ):
            break
        pos += HEADER_BYTES + length
    return pos
