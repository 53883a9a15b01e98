"""Passes, drops or rewrites the HTTP/2 frames of one direction, without gathering those that pass."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from agent.protocols.http2.frames import HEADER_BYTES, MAX_STREAM_ID, unpack_header
from agent.protocols.http2.tracker import Direction


class Header(NamedTuple):
    kind: int
    flags: int
    stream: int
    length: int


class Fate(Enum):
    PASS = auto()
    DROP = auto()


Rewrite = Callable[[Header, bytes], bytes]  # from the whole frame to the bytes that replace it


class FrameFilter:
    def __init__(self, so_far: Direction) -> None:
        self._held = bytearray(so_far.header)
        self._already_sent = len(so_far.header)
        self._remaining = so_far.remaining
        self._fate: Fate | Rewrite = Fate.PASS
        self._header = Header(0, 0, 0, 0)

    def step(self, data: bytes, pos: int, judge: Callable[[Header], Fate | Rewrite]) -> tuple[int, bytes]:
        """Consume at most one frame. Returns the new position, and the bytes to forward."""
        if not self._remaining:
            end = pos + HEADER_BYTES - len(self._held)
            self._held += data[pos:end]
            if end > len(data):
                return len(data), b""
            word, flags, stream = unpack_header(self._held)
            self._header = Header(word & 0xFF, flags, stream & MAX_STREAM_ID, word >> 8)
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
        """Give up whatever is held."""
        held = bytes(self._held[self._already_sent :])
        self._held.clear()
        self._already_sent = 0
        return held
