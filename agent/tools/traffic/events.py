"""Finds the ends of events in a text/event-stream body, without keeping any of it."""


class EventCounter:
    def __init__(self) -> None:
        self._line_start = b""
        self._has_fields = False
        self._after_cr = False

    @property
    def inside_event(self) -> bool:
        return self._has_fields or self._line_start not in (b"", b":")

    def feed(self, data: bytes) -> int:
        """Return the number of events that `data` completes. Comments do not count."""
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        *lines, unfinished = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        events = 0
        for line in lines:
            start, self._line_start = self._line_start or line[:1], b""
            if not start:
                events += self._has_fields
                self._has_fields = False
            elif start != b":":
                self._has_fields = True
        self._line_start = self._line_start or unfinished[:1]
        return events
