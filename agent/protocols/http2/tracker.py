"""Tracks HTTP/2 by frame headers: which streams are open, and where a frame may be put in.

It decodes almost no header, since HPACK would cost many times the rest of the relay. `from_client` and
`from_app` see every frame in production. So they handle the frames of an ordinary request in line, without
a function call, and leave all other frames to the methods below them.
"""

from functools import partial

from agent.protocols.http2.client import MAX_SETTINGS_BYTES, Client
from agent.protocols.http2.direction import Direction
from agent.protocols.http2.fields import ACCEPT, CACHE_CONTROL, METHOD, PATH, UNKNOWN, spelled_out_fields
from agent.protocols.http2.frames import (
    ACK,
    CONTINUATION,
    DATA,
    DEFAULT_WINDOW,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HAS_PRIORITY,
    HEADER_BYTES,
    HEADERS,
    MAX_STREAM_ID,
    PADDED,
    PREFACE,
    PUSH_PROMISE,
    RST_STREAM,
    SETTINGS,
    WINDOW_UPDATE,
    content_of,
    decode_alone,
    unpack_header,
)
from agent.protocols.http2.responses import SHORTEST_SPELLING, ResponseReader, find_stream_type, is_grpc_type
from agent.protocols.streams.grpc import GrpcMessages
from agent.protocols.streams.stream import Events, Stream
from agent.protocols.streams.subscription import Reader, Subscription, reader_of
from agent.protocols.tracker import MAX_HEAD_BYTES, MAX_STREAMS, Context, Opaque, Request, Tracker

_WHOLE_AND_LAST = END_HEADERS | END_STREAM
_WITHOUT_BODY = _WHOLE_AND_LAST, _WHOLE_AND_LAST | HAS_PRIORITY
_BEFORE_BODY = END_HEADERS, END_HEADERS | HAS_PRIORITY
_KEPT_BYTES = 512  # This much of a request's header block is kept, to be decoded only if it is needed.

# This is when a request began. For a request with no body it also has the HEADERS frame's flags and payload.
Opening = float | tuple[float, int, bytes]


class Http2(Tracker):
    __slots__ = (
        "_block",
        "_context",
        "_first_block",
        "_moment",
        "_opens_plainly",
        "_reader",
        "_reads_heads",
        "_requests",
        "answered_uploads",
        "app",
        "client",
        "credit",
        "goaway_last",
        "highest_stream",
        "is_grpc",
        "is_mixed",
        "peer",
        "polls",
        "replies",
        "settings_seen",
        "streams",
        "uploads",
        "window",
    )
    protocol = "http2"

    def __init__(self, context: Context) -> None:
        self.client = Direction(skip=len(PREFACE))
        self.app = Direction()
        self.peer = Client(context.moment.now)
        self.streams: dict[int, Opening] = {}  # These have no complete response yet. The oldest is first.
        self.replies: dict[int, Stream] = {}  # These responses are streams, whose content is followed.
        self.polls: dict[int, None] = {}  # These are unanswered GETs for DRAIN_LONG_POLL_PATHS.
        self.uploads: dict[int, None] = {}  # The client is still sending the bodies of these requests.
        self.answered_uploads: dict[int, None] = {}  # The same, but their responses have ended.
        self.highest_stream = 0
        self.goaway_last = MAX_STREAM_ID  # A GOAWAY has refused every stream above this id.
        self.settings_seen = False
        # The first request was gRPC. A gRPC call is over once it has its status, and the agent needs no
        # DATA to end one. So on such a connection it saves the work of following uploads and flow control.
        self.is_grpc = False
        self.is_mixed = False  # A response has ended with DATA, so not every request here is gRPC.
        self.window = DEFAULT_WINDOW  # The client's flow control allows this many more bytes of DATA.
        self.credit: dict[int, int] = {}  # A stream's own window is this plus the initial window.
        self._context, self._moment, self._requests = context, context.moment, context.requests
        self._opens_plainly = False  # A new stream may take the fast path in `from_client`.
        self._first_block: bytes | None = b""  # The first request's headers are gathered here, until decoded.
        self._block: bytes | None = None  # The app's current header block is gathered here.
        self._reader: ResponseReader | None = None
        self._reads_heads = False  # No header block of the app's may take the fast path.

    @classmethod
    def upgraded(cls, context: Context, unsent_body: int) -> "Http2":
        """Take over after `Upgrade: h2c`. The request that asked for the upgrade goes on as stream 1."""
        tracker = cls(context)
        tracker.client.remaining += unsent_body
        tracker.streams[1] = context.moment.now
        tracker.highest_stream = 1
        return tracker

    def from_client(self, data: bytes) -> Tracker | None:
        side, pos = self.client, 0
        if side.remaining or side.header:
            data, pos = side.resume(data)
        size, opened = len(data), 0
        while (start := pos + HEADER_BYTES) <= size:
            high, length, kind, flags, stream = unpack_header(data, pos)
            if high or stream < 0:
                length, stream = length + (high << 16), stream & MAX_STREAM_ID
            pos = start + length
            if kind == HEADERS and stream > self.highest_stream:
                self.highest_stream = stream
                opened += 1
                if not self._opens_plainly:
                    self._open(flags, stream, data, start, pos)
                elif flags in _WITHOUT_BODY and pos <= size and length <= _KEPT_BYTES:
                    self.streams[stream] = self._moment.now, flags, data[start:pos]
                elif flags in _BEFORE_BODY:
                    self.streams[stream] = self._moment.now
                    if not self.is_grpc:
                        self.uploads[stream] = None
                else:
                    self._open(flags, stream, data, start, pos)
            elif kind == DATA:
                if flags and not self.is_grpc and flags & END_STREAM and self.uploads.pop(stream, True):
                    self.answered_uploads.pop(stream, None)
            elif kind != WINDOW_UPDATE:
                self._other_client_frame(kind, flags, stream, data, start, pos)
            elif not self.is_grpc:
                side.collect(partial(self._grant, stream), data, start, start + min(length, 4))
        if pos != size:
            side.stop(data, pos)
        if opened:
            self._requests["http2"] += opened
            if len(self.streams) > MAX_STREAMS:
                return Opaque("streams")
        return None

    def from_app(self, data: bytes) -> Tracker | None:
        side, pos = self.app, 0
        if side.remaining or side.header:
            data, pos = side.resume(data)
        size, is_grpc, replies = len(data), self.is_grpc, self.replies
        if not self.settings_seen and size >= HEADER_BYTES:
            if data[3] != SETTINGS:
                return Opaque("unparsable")
            self.settings_seen = True
        while (start := pos + HEADER_BYTES) <= size:
            high, length, kind, flags, stream = unpack_header(data, pos)
            if high or stream < 0:
                length, stream = length + (high << 16), stream & MAX_STREAM_ID
            pos = start + length
            if kind == HEADERS:
                if (
                    (flags != END_HEADERS and flags != _WHOLE_AND_LAST)
                    or self._reads_heads
                    or pos > size
                    or (length > SHORTEST_SPELLING and not is_grpc and find_stream_type(data, start, pos))
                ):
                    self._read_head(kind, flags, stream, data, start, pos)
                if flags == END_HEADERS or not flags & END_STREAM:
                    if is_grpc and stream not in replies and stream in self.streams:
                        replies[stream] = GrpcMessages()
                    continue
            elif kind == DATA:
                if not is_grpc:
                    self.window -= length
                if flags != END_STREAM and (not flags or not flags & END_STREAM):
                    if stream in replies:
                        if not is_grpc:
                            self.credit[stream] -= length
                        if pos <= size and not flags:
                            replies[stream].feed(data, start, pos)
                        else:
                            side.feed(replies[stream], flags, data, start, pos)
                    continue
                self.is_mixed = True
            else:
                self._other_app_frame(kind, flags, stream, data, start, pos)
                if kind == PUSH_PROMISE and len(self.streams) > MAX_STREAMS:
                    return Opaque("streams")
                continue
            # The response has ended.
            self.streams.pop(stream, None)
            if replies and (reply := replies.pop(stream, None)) and not is_grpc:
                reply.ended_by_app()
            if self.uploads and stream in self.uploads:
                self._keep_upload(stream)
        if pos != size:
            side.stop(data, pos)
        return None

    def skippable(self, from_client: bool) -> int:
        side = self.client if from_client else self.app
        return 0 if side.sink else side.remaining

    def skip(self, from_client: bool, count: int) -> None:
        (self.client if from_client else self.app).remaining -= count

    @property
    def may_never_end(self) -> bool:
        return self.is_grpc or bool(self.replies or self.polls)

    @property
    def carries_traffic(self) -> bool:
        """Only the first request's User-Agent is decoded, so a second request always counts as traffic."""
        return not self.peer.is_checker or self.highest_stream > 1

    @property
    def requests_in_flight(self) -> int:
        return len(self.streams) + len(self.answered_uploads)

    @property
    def unfinished(self) -> bool:
        return bool(self.streams) or not self.app.accepts_frame

    @property
    def oldest_request(self) -> Request | None:
        for stream in self.streams:
            method, path = (text and text.decode("latin-1") for text in self.method_and_path(stream))
            return Request(method or None, path.partition("?")[0] if path else None, self.began_at(stream))
        return None

    def began_at(self, stream: int) -> float:
        opening = self.streams[stream]
        return opening[0] if isinstance(opening, tuple) else opening

    def room_for(self, stream: int) -> int:
        """Return how many bytes of DATA flow control allows on a stream that is in `replies`."""
        return min(self.window, self.peer.initial_window + self.credit[stream])

    def method_and_path(self, stream: int) -> tuple[bytes | None, bytes | None]:
        """Return a request's method and path. Each is None if HPACK hides it or the request had a body."""
        fields = self._request_fields(stream)
        return fields.get(METHOD), fields.get(PATH)

    def _request_fields(self, stream: int) -> dict[bytes, bytes]:
        opening = self.streams.get(stream)
        if not isinstance(opening, tuple):
            return {}
        _, flags, payload = opening
        return spelled_out_fields(payload[bool(flags & PADDED) + 5 * bool(flags & HAS_PRIORITY) :])

    def _other_client_frame(
        self, kind: int, flags: int, stream: int, data: bytes, start: int, end: int
    ) -> None:
        if kind in (HEADERS, CONTINUATION):
            self.client.in_header_block = not flags & END_HEADERS
            if kind == HEADERS and flags & END_STREAM:
                self.uploads.pop(stream, None)
                self.answered_uploads.pop(stream, None)
            if self._first_block is not None:
                self._read_first_block(kind, flags, data, start, end)
        elif kind == RST_STREAM:
            self._forget(stream)
        elif kind == SETTINGS and not flags & ACK:
            self.client.collect(self.peer.sent_settings, data, start, min(end, start + MAX_SETTINGS_BYTES))

    def _other_app_frame(self, kind: int, flags: int, stream: int, data: bytes, start: int, end: int) -> None:
        if kind == RST_STREAM:
            self._forget(stream)
        elif kind == GOAWAY and end - start >= 4:
            self.app.collect(self._on_goaway, data, start, start + 4)
        elif kind == CONTINUATION:
            self._read_head(kind, flags, stream, data, start, end)
        elif kind == PUSH_PROMISE:
            # The agent does not decode this header block, so its copy of the HPACK table is now wrong. A new
            # reader knows only later entries. Like any block, this one also confirms a new table size.
            self.app.in_header_block = not flags & END_HEADERS
            self._reader = self._block = None
            self.peer.owed_table_sizes = ()
            if (id_end := start + (5 if flags & PADDED else 4)) <= end:
                self.app.collect(self._on_promise, data, start, id_end)
        elif kind == SETTINGS and flags & ACK:
            self.peer.had_settings_acknowledged()
            self._reads_heads |= bool(self.peer.owed_table_sizes)

    def _open(self, flags: int, stream: int, data: bytes, start: int, end: int) -> None:
        self.client.in_header_block = not flags & END_HEADERS
        if self._first_block is not None:
            self._read_first_block(HEADERS, flags, data, start, end)
        elif self.goaway_last == MAX_STREAM_ID:
            self._opens_plainly = not self._context.long_poll_paths
        if stream > self.goaway_last:
            return
        began_at = self.streams[stream] = self._moment.now
        if not flags & END_STREAM:
            if not self.is_grpc:
                self.uploads[stream] = None
            return

        def keep(payload: bytes) -> None:
            if stream not in self.streams:
                return
            self.streams[stream] = began_at, flags, payload
            if self._context.long_poll_paths:
                method, path = self.method_and_path(stream)
                if method == b"GET" and path and path.startswith(self._context.long_poll_paths):
                    self.polls[stream] = None
                    self._reads_heads = True

        self.client.collect(keep, data, start, min(end, start + _KEPT_BYTES))

    def _read_first_block(self, kind: int, flags: int, data: bytes, start: int, end: int) -> None:
        """Learn what the client is from its first header block, the only one that needs no HPACK table."""

        def on_payload(payload: bytes) -> None:
            block = (self._first_block or b"") + content_of(kind, flags, payload)
            self._first_block = None if flags & END_HEADERS else block
            if flags & END_HEADERS:
                fields = decode_alone(block) or {}
                self.is_grpc = is_grpc_type(fields.get(b"content-type", b"")) is not None
                self.peer.sent_first_request(fields.get(b"user-agent", b""), self.is_grpc)
                if self.is_grpc:
                    self.uploads.clear()
                    self.answered_uploads.clear()

        if len(self._first_block or b"") + end - start > MAX_HEAD_BYTES:
            self._first_block = None
        else:
            self.client.collect(on_payload, data, start, end)

    def _read_head(self, kind: int, flags: int, stream: int, data: bytes, start: int, end: int) -> None:
        def on_payload(payload: bytes) -> None:
            self._block = (self._block or b"") + content_of(kind, flags, payload)
            if flags & END_HEADERS:
                block, self._block = self._block, None
                self._on_head(stream, block)

        self.app.in_header_block = not flags & END_HEADERS
        self.peer.owed_table_sizes = ()
        self.polls.pop(stream, None)
        if kind == HEADERS:
            self._block = b""
        if self.is_grpc or self._block is None or len(self._block) + end - start > MAX_HEAD_BYTES:
            self._reader = self._block = None
            self._reads_heads = bool(self.polls)
        else:
            self.app.collect(on_payload, data, start, end)

    def _on_head(self, stream: int, block: bytes) -> None:
        if self._reader or find_stream_type(block):
            reader = self._reader or ResponseReader()
            content = reader.read(block, partial(self._assumed_method, stream))
            if content and stream in self.streams:
                self.replies[stream] = (
                    self._subscription(stream, content) if isinstance(content, Events) else content
                )
                self._add_credit(stream, 0)
            self._reader = reader if reader.is_needed else None
        self._reads_heads = bool(self._reader or self.polls)

    def _subscription(self, stream: int, events: Events) -> Subscription:
        fields, moment, began_at = self._request_fields(stream), self._moment, self.began_at(stream)
        reader = reader_of(fields.get(ACCEPT, b""), fields.get(CACHE_CONTROL, b""))
        if ACCEPT not in fields and UNKNOWN[0] in fields:  # HPACK's table may hide that it accepts events.
            reader = Reader.LIBRARY
        path = fields[PATH].partition(b"?")[0] if PATH in fields else None
        return Subscription(events, reader, path, self._context.subscriptions, lambda: moment.now - began_at)

    def _assumed_method(self, stream: int) -> bytes | None:
        """Assume POST for a request with a body, whose headers were not kept. Every RPC is a POST."""
        return self.method_and_path(stream)[0] if isinstance(self.streams.get(stream), tuple) else b"POST"

    def _grant(self, stream: int, payload: bytes) -> None:
        increment = int.from_bytes(payload) & MAX_STREAM_ID
        if not stream:
            self.window += increment
        elif stream in self.streams:
            self._add_credit(stream, increment)

    def _add_credit(self, stream: int, increment: int) -> None:
        # Entries of closed streams are removed here in bulk, so that the fast path need not remove each.
        if len(self.credit) > 2 * len(self.streams) + 64:
            self.credit = {known: n for known, n in self.credit.items() if known in self.streams}
        self.credit[stream] = self.credit.get(stream, 0) + increment

    def _keep_upload(self, stream: int) -> None:
        del self.uploads[stream]
        if len(self.answered_uploads) < MAX_STREAMS:
            self.answered_uploads[stream] = None

    def _forget(self, stream: int) -> None:
        for group in (self.streams, self.replies, self.polls, self.uploads, self.answered_uploads):
            group.pop(stream, None)

    def _on_goaway(self, payload: bytes) -> None:
        self.goaway_last = min(self.goaway_last, int.from_bytes(payload) & MAX_STREAM_ID)
        self._opens_plainly = False
        if self.goaway_last < self.highest_stream:
            for stream in [s for s in self.streams if s > self.goaway_last and s % 2]:
                self._forget(stream)

    def _on_promise(self, payload: bytes) -> None:
        self.streams[int.from_bytes(payload[-4:]) & MAX_STREAM_ID] = self._moment.now
