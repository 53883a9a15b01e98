"""Tracks HTTP/2 by frame headers: which streams are open, and where a frame may be put in."""

import re
from collections.abc import Callable

from agent.protocols.http2.frames import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADER_BYTES,
    HEADERS,
    MAX_STREAM_ID,
    PADDED,
    PREFACE,
    PUSH_PROMISE,
    RST_STREAM,
    SETTINGS,
    content_of,
    decode_alone,
    unpack_header,
)
from agent.protocols.streams.grpc import GrpcMessages
from agent.protocols.tracker import MAX_HEAD_BYTES, MAX_STREAMS, Context, Opaque, Tracker

_HEADER_BLOCK = (HEADERS, CONTINUATION)
_match_grpc_type = re.compile(rb"application/grpc(?:$|[+;])").match

# Shown each piece of one frame's payload, and how much of the payload is still to come.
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
        """Finish what the last read left open. Returns the bytes to go on in, and the position."""
        if self.header:
            data, self.header = self.header + data, b""
            return data, 0
        if self.sink:
            self.show(self.sink, data, 0, self.remaining)
        return data, self.remaining

    def show(self, sink: PayloadSink, data: bytes, start: int, end: int) -> None:
        to_come = max(0, end - len(data))
        self.sink = sink if to_come else None
        sink(data, start, end - to_come, to_come)


class Http2(Tracker):
    __slots__ = (
        "_context",
        "_first_block",
        "app",
        "client",
        "goaway_last",
        "highest_stream",
        "is_grpc",
        "settings_seen",
        "streams",
    )
    protocol = "http2"

    def __init__(self, context: Context) -> None:
        self.client = Direction(skip=len(PREFACE))
        self.app = Direction()
        self.streams: dict[int, GrpcMessages | None] = {}  # those whose response has not ended
        self.highest_stream = 0
        self.goaway_last = MAX_STREAM_ID  # the lowest id that a GOAWAY has told the client
        self.settings_seen = False
        self.is_grpc = False
        self._first_block: bytes | None = b""  # None once it has been judged
        self._context = context

    @classmethod
    def upgraded(cls, context: Context, unsent_body: int) -> "Http2":
        """After `Upgrade: h2c`, where the request that asked goes on as stream 1."""
        tracker = cls(context)
        tracker.client.remaining += unsent_body
        tracker.streams[1] = tracker._first_block = None
        tracker.highest_stream = 1
        return tracker

    def from_client(self, data: bytes) -> Tracker | None:
        side, streams, pos = self.client, self.streams, 0
        if side.remaining or side.header:
            data, pos = side.resume(data)
        size = len(data)
        while pos + HEADER_BYTES <= size:
            word, flags, stream = unpack_header(data, pos)
            start = pos + HEADER_BYTES
            pos = start + (word >> 8)
            kind = word & 0xFF
            if kind in _HEADER_BLOCK:
                side.in_header_block = not flags & END_HEADERS
                stream &= MAX_STREAM_ID
                if stream > self.highest_stream:
                    self.highest_stream = stream
                    self._context.requests["http2"] += 1
                    if stream <= self.goaway_last:
                        streams[stream] = None
                if self._first_block is not None:
                    self._read_first_block(kind, flags, data, start, pos)
            elif kind == RST_STREAM:
                streams.pop(stream & MAX_STREAM_ID, None)
        if pos < size:
            side.header, pos = data[pos:], size
        side.remaining = pos - size
        return Opaque("streams") if len(streams) > MAX_STREAMS else None

    def from_app(self, data: bytes) -> Tracker | None:
        side, streams, pos = self.app, self.streams, 0
        if side.remaining or side.header:
            data, pos = side.resume(data)
        size = len(data)
        if not self.settings_seen and size >= HEADER_BYTES:
            if data[3] != SETTINGS:
                return Opaque("unparsable")
            self.settings_seen = True
        while pos + HEADER_BYTES <= size:
            word, flags, stream = unpack_header(data, pos)
            start = pos + HEADER_BYTES
            pos = start + (word >> 8)
            kind = word & 0xFF
            if kind <= HEADERS:
                if kind:
                    side.in_header_block = not flags & END_HEADERS
                if flags & END_STREAM:
                    streams.pop(stream & MAX_STREAM_ID, None)
                elif kind == DATA and self.is_grpc and (stream := stream & MAX_STREAM_ID) in streams:
                    if (messages := streams[stream]) is None:
                        messages = streams[stream] = GrpcMessages()
                    if pos <= size and not flags:
                        messages.feed(data, start, pos)
                    else:
                        side.show(_without_padding(flags, messages), data, start, pos)
            elif kind == RST_STREAM:
                streams.pop(stream & MAX_STREAM_ID, None)
            elif kind == GOAWAY:
                side.show(_first_bytes(4, self._on_goaway), data, start, pos)
            elif kind in (CONTINUATION, PUSH_PROMISE):
                side.in_header_block = not flags & END_HEADERS
                if kind == PUSH_PROMISE:
                    side.show(_first_bytes(5 if flags & PADDED else 4, self._on_promise), data, start, pos)
        if pos < size:
            side.header, pos = data[pos:], size
        side.remaining = pos - size
        return Opaque("streams") if len(streams) > MAX_STREAMS else None

    @property
    def may_never_end(self) -> bool:
        return self.is_grpc

    @property
    def requests_in_flight(self) -> int:
        return len(self.streams)

    @property
    def unfinished(self) -> bool:
        return bool(self.streams) or not self.app.accepts_frame

    def _read_first_block(self, kind: int, flags: int, data: bytes, start: int, end: int) -> None:
        """Only a connection's first header block decodes without the HPACK state that we do not keep."""

        def on_payload(payload: bytes) -> None:
            block = (self._first_block or b"") + content_of(kind, flags, payload)
            self._first_block = None if flags & END_HEADERS else block
            if flags & END_HEADERS:
                fields = decode_alone(block) or {}
                self.is_grpc = _match_grpc_type(fields.get(b"content-type", b"")) is not None

        if len(self._first_block or b"") + end - start > MAX_HEAD_BYTES:
            self._first_block = None
        else:
            self.client.show(_first_bytes(end - start, on_payload), data, start, end)

    def _on_goaway(self, payload: bytes) -> None:
        self.goaway_last = min(self.goaway_last, int.from_bytes(payload) & MAX_STREAM_ID)
        for stream in [s for s in self.streams if s > self.goaway_last and s % 2]:
            del self.streams[stream]

    def _on_promise(self, payload: bytes) -> None:
        self.streams[int.from_bytes(payload[-4:]) & MAX_STREAM_ID] = None


def _first_bytes(count: int, receiver: Callable[[bytes], None]) -> PayloadSink:
    gathered: bytearray | None = bytearray()

    def sink(data: bytes, start: int, end: int, to_come: int) -> None:
        nonlocal gathered
        if gathered is not None:
            gathered += data[start : min(end, start + count - len(gathered))]
            if len(gathered) == count:
                receiver(bytes(gathered))
                gathered = None

    return sink


def _without_padding(flags: int, messages: GrpcMessages) -> PayloadSink:
    padding = None if flags & PADDED else 0

    def sink(data: bytes, start: int, end: int, to_come: int) -> None:
        nonlocal padding
        if padding is None and start < end:
            padding, start = data[start], start + 1
        messages.feed(data, start, max(start, end - max(0, (padding or 0) - to_come)))

    return sink
