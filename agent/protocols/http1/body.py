"""The three ways in which an HTTP/1.x body ends (RFC 9112, section 6)."""

import re
import sys
from collections.abc import Callable
from enum import Enum, auto

from agent.protocols.tracker import MAX_HEAD_BYTES, LostTrack

ContentSink = Callable[[bytes, int, int], None]

_match_chunk_size = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\n]*)?\r?\n").fullmatch
_match_plain_size = re.compile(rb"([0-9A-Fa-f]{1,16})\r\n").match
_BLANK_LINES = (b"\r\n", b"\n")

# A regular expression cannot read a chunk's size and skip that many bytes, but it can list every small size
# as an alternative. One match then skips a whole flood of tiny chunks, without a Python step for each.
_TINY_BYTES = 32
_match_tiny_chunks = re.compile(
    rb"(?:(?:%b)\r\n)*+" % b"|".join(rb"%x\r\n.{%d}" % (size, size) for size in range(1, _TINY_BYTES)),
    re.DOTALL,
).match


class Body:
    """A body that ends when the app closes the connection. `sink` gets the content, without any framing."""

    __slots__ = ("done", "sink")

    def __init__(self) -> None:
        self.done = False
        self.sink: ContentSink | None = None

    def advance(self, data: bytes, pos: int, one_chunk: bool = False) -> int:
        """Consume some of `data`, never past the body's end, and return the new position."""
        if self.sink:
            self.sink(data, pos, len(data))
        return len(data)

    @property
    def skippable(self) -> int:
        return 0 if self.sink else sys.maxsize

    def skip(self, count: int) -> None:
        """Consume `count` bytes, no more than are `skippable`, without seeing them."""


class SizedBody(Body):
    __slots__ = ("remaining",)

    def __init__(self, length: int) -> None:
        self.done = False
        self.remaining = length

    def advance(self, data: bytes, pos: int, one_chunk: bool = False) -> int:
        end = min(len(data), pos + self.remaining)
        self.remaining -= end - pos
        self.done = not self.remaining
        return end

    @property
    def skippable(self) -> int:
        return self.remaining

    def skip(self, count: int) -> None:
        self.remaining -= count
        self.done = not self.remaining


class _Line(Enum):
    SIZE = auto()
    AFTER_CONTENT = auto()
    TRAILER = auto()


class ChunkedBody(Body):
    __slots__ = ("_expects", "_line", "_remaining")

    def __init__(self) -> None:
        super().__init__()
        self._expects = _Line.SIZE
        self._line = b""
        self._remaining = 0

    @property
    def between_chunks(self) -> bool:
        return self._expects is _Line.SIZE and not self._line

    @property
    def skippable(self) -> int:
        return 0 if self.sink else self._remaining

    def skip(self, count: int) -> None:
        self._remaining -= count

    def advance(self, data: bytes, pos: int, one_chunk: bool = False) -> int:
        size = len(data)
        if not one_chunk and self.between_chunks:
            pos = skip_plain_chunks(data, pos, self.sink)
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


def skip_plain_chunks(data: bytes, pos: int, sink: ContentSink | None = None) -> int:
    """Return the position after the complete chunks at `pos`, but before the empty chunk that ends a body."""
    while line := _match_plain_size(data, pos):
        start, length = line.end(), int(line[1], 16)
        end = start + length
        if not length or data[end : end + 2] != b"\r\n":
            break
        pos = end + 2
        if sink:
            sink(data, start, end)
        elif length < _TINY_BYTES < len(data) - pos and (run := _match_tiny_chunks(data, pos)):
            pos = run.end()
    return pos


def chunk(content: bytes) -> bytes:
    """Return one chunk. With no content, it is the chunk that ends the body."""
    return b"%x\r\n%b\r\n" % (len(content), content)
