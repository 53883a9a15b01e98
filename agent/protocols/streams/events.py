"""Server-sent events, which may end between any two."""

import re

from agent.protocols.streams.stream import Stream

_find_line_end = re.compile(rb"[\r\n]").search
_CR, _LF, _COLON = b"\r\n:"
_BLANK_LINES = (b"\n\n", b"\n\r\n")


class EventStream(Stream):
    """Follows a `text/event-stream` body. Comment lines between events leave the boundary intact."""

    __slots__ = ("_after_cr", "_in_event", "_in_line", "_lone_cr")

    def __init__(self) -> None:
        self._in_event = self._in_line = self._after_cr = self._lone_cr = False

    @property
    def at_boundary(self) -> bool:
        awaits_lf = self._after_cr and not self._lone_cr
        return not (self._in_event or self._in_line or awaits_lf)

    def feed(self, data: bytes, pos: int, end: int) -> None:
        # Nothing before a blank line matters, so only what follows the last one is read line by line.
        if data.endswith(_BLANK_LINES, pos, end):
            self._in_event = self._in_line = self._after_cr = self._lone_cr = False
            return
        for blank_line in _BLANK_LINES:
            if (found := data.rfind(blank_line, pos, end)) >= 0:
                self._in_event = self._in_line = self._after_cr = self._lone_cr = False
                pos = found + len(blank_line)
        while pos < end:
            pos = self._step(data, pos, end)

    def feed_to_boundary(self, data: bytes, pos: int, end: int) -> int:
        while pos < end and not self.at_boundary:
            pos = self._step(data, pos, end)
        return pos

    def _step(self, data: bytes, pos: int, end: int) -> int:
        first, after_cr = data[pos], self._after_cr
        self._after_cr = first == _CR
        self._lone_cr = first != _LF and (after_cr or self._lone_cr)
        if first == _LF and after_cr:
            return pos + 1
        if first in (_CR, _LF):
            self._in_event &= self._in_line
            self._in_line = False
            return pos + 1
        self._in_event |= not self._in_line and first != _COLON
        self._in_line = True
        line_end = _find_line_end(data, pos, end)
        return line_end.start() if line_end else end
