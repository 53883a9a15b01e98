"""Tracks HTTP/1.x: which requests are outstanding, and where each message ends."""

from agent.protocols.http1.body import Body, ChunkedBody, SizedBody, skip_plain_chunks
from agent.protocols.http1.head import (
    Fields,
    PartialHead,
    framed_body,
    is_plain_event_stream,
    match_plain_request,
    match_plain_response,
    match_request_line,
    match_status_line,
    read_fields,
    read_head,
)
from agent.protocols.http2.tracker import Http2
from agent.protocols.streams.events import EventStream
from agent.protocols.tracker import (
    MAX_HEAD_BYTES,
    MAX_PIPELINE_DEPTH,
    Context,
    LostTrack,
    Opaque,
    Tracker,
    caught_up,
)
from agent.protocols.websocket.tracker import WebSocket

_STATUS_START = b"HTTP/1."


class EarlyBytes(bytearray):
    """What follows a request to switch protocols. Only the answer tells how to read it."""

    __slots__ = ()


class Http1(Tracker):
    """`request` and `response` are the part of a message being read, or None between messages."""

    __slots__ = (
        "_context",
        "_only_health",
        "_switching",
        "events",
        "methods",
        "request",
        "response",
    )
    protocol = "http1"

    def __init__(self, context: Context) -> None:
        self.request: PartialHead | Body | EarlyBytes | None = None
        self.response: PartialHead | Body | None = None
        self.methods: list[bytes] = []  # of the requests whose final response has not begun
        self.events: EventStream | None = None  # while the response is a stream that may be ended
        self._context = context
        self._only_health = context.health_path is not None
        self._switching = False

    def from_client(self, data: bytes) -> Tracker | None:
        if self.request is None and not self._only_health:
            plain = match_plain_request(data, 0, MAX_HEAD_BYTES)
            if plain and len(self.methods) < MAX_PIPELINE_DEPTH:
                method, length = plain.groups()
                missing = plain.end() + (int(length) if length else 0) - len(data)
                if missing >= 0:
                    self.methods.append(method)
                    self._context.requests["http1"] += 1
                    if missing:
                        self.request = SizedBody(missing)
                    return None
        pos = 0
        try:
            while pos < len(data):
                pos, head = self.scan_request(data, pos)
                if head:
                    self.begin_request(head)
        except LostTrack as lost:
            return Opaque(lost.limit)
        return None

    def from_app(self, data: bytes) -> Tracker | None:
        methods = self.methods
        pos = 0
        if self.response is None and methods and methods[0] != b"HEAD" and not self._switching:
            plain = match_plain_response(data, 0, MAX_HEAD_BYTES)
            if plain and (length := plain[1]):
                if (missing := plain.end() + int(length) - len(data)) >= 0:
                    del methods[0]
                    if missing:
                        self.response = SizedBody(missing)
                    return None
            elif plain and b"text/event-stream" not in plain[0].lower():
                del methods[0]
                if (rest := skip_plain_chunks(data, plain.end())) is None:
                    return None
                self.response, pos = ChunkedBody(), rest
        try:
            while pos < len(data):
                pos, head = self.scan_response(data, pos)
                if head and (successor := self.begin_response(head)):
                    return caught_up(successor, app_bytes=data[pos:])
        except LostTrack as lost:
            return Opaque(lost.limit)
        return None

    def scan_request(self, data: bytes, pos: int) -> tuple[int, bytes | None]:
        """Consume one piece. A head that this completes is returned, for `begin_request`."""
        part = self.request
        if isinstance(part, Body):
            pos = part.advance(data, pos)
            if part.done:
                self._end_request()
            return pos, None
        if isinstance(part, EarlyBytes):
            part += data[pos:]
            if len(part) > MAX_HEAD_BYTES:
                raise LostTrack("head_size")
            return len(data), None
        if part is None and data[pos] in b"\r\n":
            return pos + 1, None
        pos, head = read_head(part, data, pos)
        self.request = head if isinstance(head, PartialHead) else None
        return pos, None if isinstance(head, PartialHead) else head

    def scan_response(self, data: bytes, pos: int) -> tuple[int, bytes | None]:
        """Consume one piece. A head that this completes is returned, for `begin_response`."""
        part = self.response
        if isinstance(part, Body):
            pos = part.advance(data, pos)
            if part.done:
                self.response = self.events = None
            return pos, None
        if part is None and data[pos] in b"\r\n":
            return pos + 1, None
        pos, head = read_head(part, data, pos)
        if not self.methods or not _STATUS_START.startswith(head[: len(_STATUS_START)]):
            raise LostTrack
        self.response = head if isinstance(head, PartialHead) else None
        return pos, None if isinstance(head, PartialHead) else head

    def begin_request(self, head: bytes) -> None:
        if not (line := match_request_line(head)):
            raise LostTrack
        if len(self.methods) >= MAX_PIPELINE_DEPTH:
            raise LostTrack("pipeline_depth")
        fields = read_fields(head)
        self.request = framed_body(fields, line[3], is_response=False)
        self.methods.append(line[1])
        self._context.requests["http1"] += 1
        self._only_health = self._only_health and self.is_health_check(head)
        self._switching = line[1] == b"CONNECT" or b"upgrade" in fields
        if self.request is None:
            self._end_request()

    def begin_response(self, head: bytes) -> Tracker | None:
        """Returns a successor if the connection now speaks something else."""
        if not (line := match_status_line(head)):
            raise LostTrack
        status, fields = int(line[2]), read_fields(head)
        may_switch = self._switching and len(self.methods) == 1
        if status == 101:
            if not may_switch:
                raise LostTrack
            return self._upgraded(fields)
        if status < 200:
            return None
        method = self.methods.pop(0)
        if method == b"CONNECT" and status < 300:
            return Opaque()
        if method != b"HEAD" and status not in (204, 304):
            self.response = body = framed_body(fields, line[1], is_response=True)
            if body and method == b"GET" and status == 200 and is_plain_event_stream(fields):
                self.events = EventStream()
                body.sink = self.events.feed
        return self._stay_http1() if may_switch else None

    def skippable(self, from_client: bool) -> int:
        body = self.request if from_client else self.response
        return body.remaining if isinstance(body, SizedBody) else 0

    def skip(self, from_client: bool, count: int) -> None:
        body = self.request if from_client else self.response
        assert isinstance(body, SizedBody)
        body.remaining -= count
        if body.remaining:
            return
        if from_client:
            self._end_request()
        else:
            self.response = None

    def is_health_check(self, head: bytes) -> bool:
        if self._context.health_path is None or not (line := match_request_line(head)):
            return False
        return self._context.health_path in (line[2], line[2].partition(b"?")[0])

    @property
    def next_request_begun(self) -> bool:
        """Whether the app has the start of a request that is not in `methods` yet."""
        return isinstance(self.request, bytearray) and len(self.request) > 0

    @property
    def screens_requests(self) -> bool:
        return self._context.health_path is not None

    @property
    def may_never_end(self) -> bool:
        return self.events is not None

    @property
    def carries_traffic(self) -> bool:
        if self._only_health and isinstance(self.request, PartialHead) and self.request.count(b"\n"):
            return not self.is_health_check(bytes(self.request))
        return not self._only_health

    @property
    def requests_in_flight(self) -> int:
        return len(self.methods) + isinstance(self.response, Body)

    @property
    def ends_by_close(self) -> bool:
        return type(self.response) is Body

    @property
    def unfinished(self) -> bool:
        return self.requests_in_flight > self.ends_by_close

    def _end_request(self) -> None:
        self.request = EarlyBytes() if self._switching else None

    def _stay_http1(self) -> Tracker | None:
        self._switching = False
        if not isinstance(early := self.request, EarlyBytes):
            return None
        self.request = None
        return self.from_client(bytes(early))

    def _upgraded(self, fields: Fields) -> Tracker:
        upgrade, request = fields.get(b"upgrade"), self.request
        early = bytes(request) if isinstance(request, EarlyBytes) else b""
        if upgrade == b"websocket" and isinstance(request, EarlyBytes):
            return caught_up(WebSocket(), early)
        if upgrade == b"h2c" and isinstance(request, EarlyBytes | SizedBody):
            unsent_body = request.remaining if isinstance(request, SizedBody) else 0
            return caught_up(Http2.upgraded(self._context, unsent_body), early)
        return Opaque()
