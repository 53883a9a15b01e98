"""Tracks HTTP/1.x: which requests are unanswered, and where each message ends.

`from_client` and `from_app` see every request in production. So each begins with a fast path for the usual
case, a read that starts with one ordinary head. Everything else goes piece by piece through `scan_request`
and `scan_response`, which the goodbye also uses.
"""

import math
import re
from collections.abc import Callable

from agent.protocols.handshake import Handshake
from agent.protocols.http1.body import Body, ChunkedBody, SizedBody, skip_plain_chunks
from agent.protocols.http1.head import (
    MAX_PATH_BYTES,
    Fields,
    PartialHead,
    find_checker,
    find_stream_type,
    framed_body,
    match_plain_request,
    match_plain_response,
    match_request_line,
    match_status_line,
    read_fields,
    read_head,
    reader_behind,
    stream_in,
    without_origin,
)
from agent.protocols.streams.stream import Events, Stream
from agent.protocols.streams.subscription import Reader, Subscription
from agent.protocols.tracker import (
    MAX_HEAD_BYTES,
    MAX_PIPELINE_DEPTH,
    Context,
    LostTrack,
    Opaque,
    Request,
    Tracker,
    caught_up,
)

_STATUS_START = b"HTTP/1."
_LAST_CHUNK = b"0\r\n\r\n"
_match_line_ends = re.compile(rb"[\r\n]+").match

# A request's method, its path without the query, when it came, and who would read an event stream.
# A named tuple would cost far more to make.
Asked = tuple[bytes, bytes, float, Reader]
_PLAIN = Reader.PLAIN

# A function of this type returns the tracker for the protocol that an Upgrade field names, or None if that
# protocol is unknown.
Upgrades = Callable[[bytes, Context, Handshake], Tracker | None]


class EarlyBytes(bytearray):
    """What a client sends after asking to switch protocols. Only the app's answer tells how to parse it."""

    __slots__ = ()


class Http1(Tracker):
    """`request` and `response` are the part of a message being read, or None between messages."""

    __slots__ = (
        "_answering",
        "_only_checks",
        "_switching",
        "_upgrades",
        "context",
        "request",
        "response",
        "stream",
        "unanswered",
    )
    protocol = "http1"

    def __init__(self, context: Context, upgrades: Upgrades) -> None:
        self.request: PartialHead | Body | EarlyBytes | None = None
        self.response: PartialHead | Body | None = None
        self.unanswered: list[Asked] = []  # These have no response yet, or only a 1xx one.
        self.stream: Stream | None = None  # It is set while a goodbye could end the response.
        self._answering: Asked | None = None  # The body in `response` answers this request.
        self.context = context
        self._upgrades = upgrades
        self._only_checks = True  # Every request so far was a health check.
        self._switching = b""  # the head of the last request, if it asked to switch protocols

    def from_client(self, data: bytes) -> Tracker | None:
        if self.request is None:
            plain = match_plain_request(data, 0, MAX_HEAD_BYTES)
            if plain and len(self.unanswered) < MAX_PIPELINE_DEPTH:
                method, path, length = plain.groups()
                missing = plain.end() + (int(length) if length else 0) - len(data)
                if missing >= 0:
                    context = self.context
                    self.unanswered.append((method, path, context.moment.now, _PLAIN))
                    context.requests["http1"] += 1
                    if missing:
                        self.request = SizedBody(missing)
                    if self._only_checks:
                        self._only_checks = self.is_check(plain[0])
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
        unanswered = self.unanswered
        pos = 0
        if self.response is None and unanswered and unanswered[0][0] != b"HEAD" and not self._switching:
            plain = match_plain_response(data, 0, MAX_HEAD_BYTES)
            if plain and (length := plain[1]):
                if (missing := plain.end() + int(length) - len(data)) >= 0:
                    if missing:
                        self.response, self._answering = SizedBody(missing), unanswered[0]
                    del unanswered[0]
                    return None
            elif plain and not find_stream_type(plain[0].lower()):
                asked = unanswered.pop(0)
                pos = skip_plain_chunks(data, plain.end())
                if data[pos:] == _LAST_CHUNK:
                    return None
                self.response, self._answering = ChunkedBody(), asked
        try:
            while pos < len(data):
                pos, head = self.scan_response(data, pos)
                if head and (successor := self.begin_response(head)):
                    return caught_up(successor, app_bytes=data[pos:])
        except LostTrack as lost:
            return Opaque(lost.limit)
        return None

    def scan_request(self, data: bytes, pos: int) -> tuple[int, bytes | None]:
        """Consume part of one head or body. Return the position, and the head if it is now complete."""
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
        if part is None and (blank := _match_line_ends(data, pos)):
            return blank.end(), None
        pos, head = read_head(part, data, pos)
        self.request = head if isinstance(head, PartialHead) else None
        return pos, None if isinstance(head, PartialHead) else head

    def scan_response(self, data: bytes, pos: int, one_chunk: bool = False) -> tuple[int, bytes | None]:
        """Consume part of one head or body. Return the position, and the head if it is now complete."""
        part = self.response
        if isinstance(part, Body):
            pos = part.advance(data, pos, one_chunk)
            if part.done:
                if self.stream:
                    self.stream.ended_by_app()
                self.response = self.stream = None
            return pos, None
        if part is None and (blank := _match_line_ends(data, pos)):
            return blank.end(), None
        pos, head = read_head(part, data, pos)
        if not self.unanswered or not _STATUS_START.startswith(head[: len(_STATUS_START)]):
            raise LostTrack
        self.response = head if isinstance(head, PartialHead) else None
        return pos, None if isinstance(head, PartialHead) else head

    def begin_request(self, head: bytes) -> None:
        if not (line := match_request_line(head)):
            raise LostTrack
        if len(self.unanswered) >= MAX_PIPELINE_DEPTH:
            raise LostTrack("pipeline_depth")
        fields = read_fields(head)
        self.request = framed_body(fields, line[3], is_response=False)
        path = line[2][:MAX_PATH_BYTES].partition(b"?")[0]
        self.unanswered.append((line[1], path, self.context.moment.now, reader_behind(head)))
        self.context.requests["http1"] += 1
        self._only_checks = self._only_checks and self.is_check(head)
        self._switching = head if line[1] == b"CONNECT" or b"upgrade" in fields else b""
        if self.request is None:
            self._end_request()

    def begin_response(self, head: bytes) -> Tracker | None:
        """Take in a complete response head. Return the next tracker if the connection switches protocol."""
        if not (line := match_status_line(head)):
            raise LostTrack
        status, fields = int(line[2]), read_fields(head)
        may_switch = self._switching and len(self.unanswered) == 1
        if status == 101:
            if not may_switch:
                raise LostTrack
            return self._upgraded(head, fields)
        if status < 200:
            return None
        self._answering = self.unanswered.pop(0)
        method = self._answering[0]
        if method == b"CONNECT" and status < 300:
            return Opaque()
        if method != b"HEAD" and status not in (204, 304):
            self.response = body = framed_body(fields, line[1], is_response=True)
            if body and status == 200 and (stream := stream_in(method, fields)):
                self.stream = self._subscription(stream) if isinstance(stream, Events) else stream
                body.sink = self.stream.feed
        return self._stay_http1() if may_switch else None

    def skippable(self, from_client: bool) -> int:
        body = self.request if from_client else self.response
        return body.skippable if isinstance(body, Body) else 0

    def skip(self, from_client: bool, count: int) -> None:
        body = self.request if from_client else self.response
        assert isinstance(body, Body)
        body.skip(count)
        if not body.done:
            return
        if from_client:
            self._end_request()
        else:
            self.response = None

    def is_check(self, head: bytes) -> bool:
        return find_checker(head) is not None or self.asks_for_health_path(head)

    def asks_for_health_path(self, head: bytes) -> bool:
        if self.context.health_path is None or not (line := match_request_line(head)):
            return False
        return self.context.health_path in (line[2], line[2].partition(b"?")[0])

    @property
    def next_request_begun(self) -> bool:
        """Whether the app has been sent the start of a request that is not in `unanswered` yet."""
        return isinstance(self.request, bytearray) and len(self.request) > 0

    @property
    def screens_requests(self) -> bool:
        return self.context.health_path is not None

    @property
    def may_never_end(self) -> bool:
        return self.stream_began_at < math.inf

    @property
    def oldest_request(self) -> Request | None:
        if not (asked := self._oldest):
            return None
        method, path, began_at, _ = asked
        return Request(method.decode(), without_origin(path).decode("ascii", "backslashreplace"), began_at)

    @property
    def stream_began_at(self) -> float:
        """When the stream or long poll in progress was asked for. It is infinite if there is none."""
        may_end = self.stream.may_end if self.stream else self.is_long_poll
        return asked[2] if may_end and (asked := self._oldest) else math.inf

    @property
    def is_long_poll(self) -> bool:
        """Whether the oldest unanswered request is a GET for one of DRAIN_LONG_POLL_PATHS."""
        prefixes = self.context.long_poll_paths
        if not (prefixes and self.unanswered) or self.response is not None or self._switching:
            return False
        method, path, *_ = self.unanswered[0]
        return method == b"GET" and without_origin(path).startswith(prefixes)

    @property
    def carries_traffic(self) -> bool:
        if self._only_checks and isinstance(self.request, PartialHead) and self.request.count(b"\n"):
            return not self.is_check(bytes(self.request))
        return not self._only_checks

    @property
    def requests_in_flight(self) -> int:
        return len(self.unanswered) + isinstance(self.response, Body)

    @property
    def ends_by_close(self) -> bool:
        return type(self.response) is Body

    @property
    def unfinished(self) -> bool:
        return bool(self.unanswered) or (isinstance(self.response, Body) and not self.ends_by_close)

    @property
    def _oldest(self) -> Asked | None:
        if isinstance(self.response, Body):
            return self._answering
        return self.unanswered[0] if self.unanswered else None

    def _subscription(self, events: Events) -> Subscription:
        assert self._answering
        (_, path, began_at, reader), moment = self._answering, self.context.moment
        return Subscription(events, reader, path, self.context.subscriptions, lambda: moment.now - began_at)

    def _end_request(self) -> None:
        self.request = EarlyBytes() if self._switching else None

    def _stay_http1(self) -> Tracker | None:
        self._switching = b""
        if not isinstance(early := self.request, EarlyBytes):
            return None
        self.request = None
        return self.from_client(bytes(early))

    def _upgraded(self, head: bytes, fields: Fields) -> Tracker:
        request = self.request
        if not isinstance(request, EarlyBytes | SizedBody):
            return Opaque()
        unsent_body = request.remaining if isinstance(request, SizedBody) else 0
        handshake = Handshake(self._switching, head, unsent_body)
        successor = self._upgrades(fields.get(b"upgrade", b""), self.context, handshake) or Opaque()
        return caught_up(successor, bytes(request) if isinstance(request, EarlyBytes) else b"")
