"""The three ways in which an HTTP/1.x body ends (RFC 9112, section 6)."""

import re
from collections.abc import Callable
from enum import Enum, auto

from agent.protocols.tracker import MAX_HEAD_BYTES, LostTrack

ContentSink = Callable[[bytes, int, int], None]

_match_chunk_size = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\n]*)?\r?\n").fullmatch
_match_plain_size = re.compile(rb"([0-9A-Fa-f]{1,16})\r\n").match
_BLANK_LINES = (b"\r\n", b"\n")


class Body:
    """A body that the app ends by closing. `sink` is shown the content, without any framing."""

    __slots__ = ("done", "sink")

    def __init__(self) -> None:
        self.done = False
        self.sink: ContentSink | None = None

    def advance(self, data: bytes, pos: int) -> int:
        """Consume some of `data`, never past the body's end, and return the new position."""
        if self.sink:
            self.sink(data, pos, len(data))
        return len(data)


class SizedBody(Body):
    __slots__ = ("remaining",)

    def __init__(self, length: int) -> None:
        self.done = False
        self.remaining = length

    def advance(self, data: bytes, pos: int) -> int:
        end = min(len(data), pos + self.remaining)
        self.remaining -= end - pos
        self.done = not self.remaining
        return end


class _Line(Enum):
    SIZE = auto()
    AFTER_CONTENT = auto()
    TRAILER = auto()


class ChunkedBody(Body):
    """`advance` stops after every chunk."""

    __slots__ = ("_expects", "_line", "_remaining")

    def __init__(self) -> None:
        super().__init__()
        self._expects = _Line.SIZE
        self._line = b""
        self._remaining = 0

    @property
    def between_chunks(self) -> bool:
        return self._expects is _Line.SIZE and not self._line

    def advance(self, data: bytes, pos: int) -> int:
        size = len(data)
        while pos < size:
            if self._remaining:
                end = min(size, pos + self._remaining)
                if self.sink:
                    self.sink(data, pos, end)
                self._remaining -= end - pos
                pos = end
                continue
            end = data.find(b"\n", pos) + 1
            line = self._line + data[pos : end or size]
            if len(line) > MAX_HEAD_BYTES:
                raise LostTrack("head_size")
            if not end:
                self._line = line
                return size
            self._line, pos = b"", end
            if self._expects is _Line.SIZE:
                if not (chunk_size := _match_chunk_size(line)):
                    raise LostTrack
                self._remaining = int(chunk_size[1], 16)
                self._expects = _Line.AFTER_CONTENT if self._remaining else _Line.TRAILER
            elif line in _BLANK_LINES:
                self.done = self._expects is _Line.TRAILER
                self._expects = _Line.SIZE
                break
            elif self._expects is _Line.AFTER_CONTENT:
                raise LostTrack
        return pos


def skip_plain_chunks(data: bytes, pos: int) -> int | None:
    """The position after the whole chunks at `pos`, or None if they end both the body and `data`."""
    while line := _match_plain_size(data, pos):
        length = int(line[1], 16)
        end = line.end() + length + 2
        if data[end - 2 : end] != b"\r\n":
            break
        if not length:
            return None if end == len(data) else pos
        pos = end
    return pos


def chunk(content: bytes) -> bytes:
    """One chunk. With no content it is the end of the body."""
    return b"%x\r\n%b\r\n" % (len(content), content)
