"""Keeps the position within one side's frames, since a frame may be split over several reads."""

from collections.abc import Callable

from agent.protocols.http2.frames import PADDED
from agent.protocols.streams.stream import Stream

# It is called with each piece of one frame's payload: the data, the start, the end, and the bytes to come.
PayloadSink = Callable[[bytes, int, int, int], None]


class Direction:
    """How far one side's bytes have come within a frame."""

    __slots__ = ("header", "in_header_block", "remaining", "sink")

    def __init__(self, skip: int = 0) -> None:
        self.header = b""
        self.remaining = skip
        self.sink: PayloadSink | None = None
        self.in_header_block = False

    @property
    def accepts_frame(self) -> bool:
        return not (self.header or self.remaining or self.in_header_block)

    def resume(self, data: bytes) -> tuple[bytes, int]:
        """Finish the frame that the last read ended in. Return the bytes to parse next, and the position."""
        if self.header:
            data, self.header = self.header + data, b""
            return data, 0
        remaining, self.remaining = self.remaining, 0
        if self.sink:
            self._show(self.sink, data, 0, remaining)
        return data, remaining

    def stop(self, data: bytes, pos: int) -> None:
        """Note that this read ends inside a frame. `pos` is the next frame's start, perhaps beyond `data`."""
        self.header, self.remaining = data[pos:], max(0, pos - len(data))

    def collect(self, receiver: Callable[[bytes], None], data: bytes, start: int, end: int) -> None:
        """Call `receiver` with the bytes from `start` to `end`, once all of them have passed."""
        if end <= len(data):
            receiver(data[start:end])
            return
        gathered, count = bytearray(data[start:]), end - start
        earlier = self.sink  # One frame can have two receivers.

        def sink(data: bytes, start: int, end: int, to_come: int) -> None:
            if earlier:
                earlier(data, start, end, to_come)
            if len(gathered) < count:
                gathered.extend(data[start : min(end, start + count - len(gathered))])
                if len(gathered) == count:
                    receiver(bytes(gathered))

        self.sink = sink

    def feed(self, content: Stream, flags: int, data: bytes, start: int, end: int) -> None:
        """Feed a DATA frame's payload to `content` as it passes, without the padding."""
        padding = None if flags & PADDED else 0

        def sink(data: bytes, start: int, end: int, to_come: int) -> None:
            nonlocal padding
            if padding is None and start < end:
                padding, start = data[start], start + 1
            content.feed(data, start, max(start, end - max(0, (padding or 0) - to_come)))

        self._show(sink, data, start, end)

    def _show(self, sink: PayloadSink, data: bytes, start: int, end: int) -> None:
        to_come = max(0, end - len(data))
        self.sink = sink if to_come else None
        sink(data, start, end - to_come, to_come)
