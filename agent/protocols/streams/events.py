"""Server-sent events. A stream of them can be ended between any two."""

import re

from agent.protocols.streams.stream import Events

_find_line_end = re.compile(rb"[\r\n]").search
_CR, _LF, _COLON = b"\r\n:"
_BLANK_LINES = (b"\n\n", b"\n\r\n")

# A stream that has ids or opens a session shows that in its first events, so only its start is searched.
_SEARCHED_BYTES = 16 * 1024
_OVERLAP_BYTES = 16  # A field may be split between two reads.
_find_id = re.compile(rb"[\r\n]id: ?[^\r\n ]").search
_find_endpoint_event = re.compile(rb"[\r\n]event: ?endpoint[\r\n]").search


class EventStream(Events):
    """Follows a `text/event-stream` body. Comment lines between events leave the boundary intact."""

    __slots__ = (
        "_after_cr",
        "_has_ids",
        "_in_event",
        "_in_line",
        "_lone_cr",
        "_opens_session",
        "_overlap",
        "_unsearched",
    )

    def __init__(self) -> None:
        self._in_event = self._in_line = self._after_cr = self._lone_cr = False
        self._has_ids = self._opens_session = False
        self._overlap = b"\n"
        self._unsearched = _SEARCHED_BYTES

    @property
    def has_ids(self) -> bool:
        return self._has_ids

    @property
    def opens_session(self) -> bool:
        return self._opens_session

    @property
    def at_boundary(self) -> bool:
        awaits_lf = self._after_cr and not self._lone_cr
        return not (self._in_event or self._in_line or awaits_lf)

    def feed(self, data: bytes, pos: int, end: int) -> None:
        if self._unsearched:
            self._search(data[pos : min(end, pos + self._unsearched)])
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

    def _search(self, content: bytes) -> None:
        self._unsearched -= len(content)
        text = self._overlap + content
        self._overlap = text[-_OVERLAP_BYTES:]
        self._has_ids = self._has_ids or _find_id(text) is not None
        self._opens_session = self._opens_session or _find_endpoint_event(text) is not None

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
