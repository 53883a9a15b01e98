"""Ends an HTTP/1.x connection.

The last outstanding response gets `Connection: close`, which every client obeys. An idle connection has no
response to say that in, and a FIN could cross a request on its way. So it first has DRAIN_IDLE_GRACE to send
one more request. A response that never ends is left to `StreamEnding`.

    OPEN ─▶ CLOSING ─▶ UNPARSED

A request passes as it comes, except for the piece that completes its head. That piece is checked first, so
the app never acts on a request that the agent then refuses. A response head is buffered until it is whole,
because it may have to be edited.
"""

import math
from enum import Enum, auto

from agent.base.doubt import Doubt
from agent.protocols import stream_rules
from agent.protocols.goodbye import Goodbye, Output, Successor, Terms
from agent.protocols.http1 import stream_ending
from agent.protocols.http1.body import Body, SizedBody
from agent.protocols.http1.head import PartialHead, with_connection_close
from agent.protocols.http1.stream_ending import StreamEnding
from agent.protocols.http1.tracker import Http1
from agent.protocols.streams.subscription import Subscription
from agent.protocols.tracker import LostTrack, Opaque, Tracker

UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_STATUS_AT = len(b"HTTP/1.1 ")
_Ending = stream_ending.Stage
_ENDED_BY_CLOSE = Doubt(
    "a long response with no length and no chunks, which looks whole even if the app cut it short",
    "have the app and any proxy in front of it speak HTTP/1.1, or set DRAIN_HANDOVER=off",
)


class Stage(Enum):
    OPEN = auto()  # Requests reach the app.
    CLOSING = auto()  # No new request reaches the app. The connection ends after the last response.
    UNPARSED = auto()  # The same, but parsing has been given up, so only the app can end the connection.


class Http1Goodbye(Goodbye[Http1]):
    def __init__(self, tracker: Http1, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._stage = Stage.OPEN
        self._ending = StreamEnding(tracker, terms, out)
        self._told_at = math.inf
        self._idle_since: float | None = None
        # This buffers a response head. It is None during a head that was partly forwarded before the goodbye.
        self._response_head = None if isinstance(tracker.response, PartialHead) else bytearray()
        self._upload_rejected = False  # The app answered with an error, so the rest of the body is useless.
        self._owes_503 = False  # The client asked for DRAIN_HEALTH_PATH, which the agent answers itself.
        self._refusal_is_harmless = False  # A refused request would only be a health check.

    @property
    def is_passive(self) -> bool:
        is_running = self._stage is Stage.OPEN and self._ending.stage is _Ending.RUNNING
        return is_running and not (self._response_head or self._ending.is_ordered)

    def from_client(self, data: bytes, now: float) -> Successor | None:
        http, pos = self.tracker, 0
        self._idle_since = None
        try:
            while pos < len(data):
                if self._stage is Stage.UNPARSED or (self._is_closing and not isinstance(http.request, Body)):
                    self._refuse(data[pos:])
                    break
                end, head = http.scan_request(data, pos)
                if head and self.terms.draining and http.asks_for_health_path(head):
                    self._stage, self._owes_503 = Stage.CLOSING, True
                    self._refusal_is_harmless = not http.carries_traffic
                else:
                    if head:
                        http.begin_request(head)
                        self._upload_rejected = False
                    self.out.to_app.append(data[pos:end])
                pos = end
        except LostTrack as lost:
            return self._switch_to(Opaque(lost.limit), data[pos:], self.out.to_app)
        return None

    def from_app(self, data: bytes, now: float) -> Successor | None:
        if self._ending.stage is _Ending.POLL_CLOSED:
            self._ending.stage = _Ending.ENDED
            self.out.undelivered += 1
        pos = 0
        try:
            while pos < len(data) and not self.out.finished and self._ending.stage is not _Ending.DROPPING:
                if self._stage is Stage.UNPARSED:
                    self.out.to_client.append(data[pos:])
                    break
                pos, successor = self._pass_response_piece(data, pos, now)
                if successor:
                    return self._switch_to(successor, data[pos:], self.out.to_client)
                self.advance(now)
        except LostTrack as lost:
            return self._switch_to(Opaque(lost.limit), data[pos:], self.out.to_client)
        return None

    def leave(self, now: float) -> None:
        self._told_at = min(self._told_at, now)
        if isinstance(self.tracker.stream, Subscription):
            # The age of even a silent stream can show that the streams on its path never end.
            self.tracker.stream.note_age()

    def end(self, now: float) -> None:
        self._ending.end(min(self._told_at, now))

    def last_call(self, now: float) -> None:
        self._ending.last_call(now)

    def stay(self) -> None:
        self._told_at, self._idle_since = math.inf, None
        self._ending.stay()

    def is_left_to_app(self, now: float, last_chance: bool) -> bool:
        http, request = self.tracker, self.tracker.oldest_request
        has_no_known_end = isinstance(http.response, Body) and not isinstance(http.response, SizedBody)
        if not (has_no_known_end and request) or http.stream or http.unanswered:
            return False
        return stream_rules.is_endless_response(
            request.method == "GET", request.began_at, now, last_chance, self.terms
        )

    def hand_over(self) -> None:
        if self._stage is Stage.OPEN:
            # Close the connection with this response. Its reader asks again at once, and must do so
            # elsewhere, because a stopping app would drop that request.
            self._stage, self._refusal_is_harmless = Stage.CLOSING, True
        if self.tracker.ends_by_close:
            self.out.doubt = _ENDED_BY_CLOSE

    def advance(self, now: float) -> None:
        http = self.tracker
        self.wake_at = math.inf
        if self.out.finished or self._stage is Stage.UNPARSED:
            return
        self.wake_at = self._ending.advance(now)
        if http.requests_in_flight or (http.next_request_begun and not self._is_closing):
            self._idle_since = None
        elif (self.told or self._is_closing) and not self.out.finished:
            self._close_when_idle(now)

    def client_ended(self) -> None:
        # The app will now see that the long poll is closed, so what it sends next is not a lost message.
        if self._ending.stage is _Ending.POLL_CLOSED:
            self._ending.stage = _Ending.ENDED

    def app_ended(self, cuts: bool) -> None:
        self._release_head()
        if self._ending.stage is _Ending.DROPPING:
            self._ending.finish()
        super().app_ended(cuts)

    @property
    def _is_closing(self) -> bool:
        return self._stage is not Stage.OPEN or self._stream_has_ended

    @property
    def _stream_has_ended(self) -> bool:
        return self._ending.stage not in (_Ending.RUNNING, _Ending.LAST_PART)

    @property
    def _sessions_last_until(self) -> float:
        """Until when this connection may be needed for the POSTs of an MCP session.

        Those must reach the instance that holds the session's stream, so they move only when it ends.
        """
        if (
            not self.tracker.context.subscriptions.sessions
            or self.terms.settings.stream_grace_time is not None
        ):
            return -math.inf
        return self.terms.last_close_at

    def _refuse(self, request: bytes) -> None:
        http = self.tracker
        self._refusal_is_harmless |= not http.carries_traffic and http.is_check(request)
        is_harmless = self._refusal_is_harmless or self._stream_has_ended
        if request.strip(b"\r\n") and not is_harmless:
            self.out.note_late_request()

    def _close_when_idle(self, now: float) -> None:
        is_uploading = isinstance(self.tracker.request, Body) and not self._upload_rejected
        if self._is_closing and not is_uploading:
            if self._owes_503:
                self.out.to_client.append(UNAVAILABLE)
            self.out.finished = True
            return
        if self._idle_since is None:
            self._idle_since = now
        idle_since = max(self._idle_since, self._sessions_last_until)
        due_at = self.after_delivery(idle_since, self.terms.settings.idle_grace)
        if now < due_at:
            self.wake_at = due_at
        else:
            self._stage, self.out.finished = Stage.CLOSING, True
            self.out.forced |= is_uploading

    def _pass_response_piece(self, data: bytes, pos: int, now: float) -> tuple[int, Tracker | None]:
        http, is_last_part = self.tracker, self._ending.stage is _Ending.LAST_PART
        in_body = isinstance(http.response, Body)
        end, head = http.scan_response(data, pos, one_chunk=is_last_part or self._ending.due_at <= now)
        if is_last_part:
            self._ending.send_last_part(now)
        elif in_body or self._response_head is None or not (head or http.response):
            successor = http.begin_response(head) if head else None
            if head:
                self._response_head = bytearray()
            self.out.to_client.append(data[pos:end])
            return end, successor
        elif head:
            return end, self._pass_head(head, now)
        else:
            self._response_head += data[pos:end]
        return end, None

    def _pass_head(self, head: bytes, now: float) -> Tracker | None:
        http = self.tracker
        is_last = len(http.unanswered) == 1 and not http.next_request_begun and not self._is_closing
        successor = http.begin_response(head)
        self._upload_rejected = not http.unanswered and head.startswith((b"4", b"5"), _STATUS_AT)
        # MCP answers each POST of a session with 202, and sends the result on the session's stream.
        serves_session = head.startswith(b"202", _STATUS_AT) and now < self._sessions_last_until
        if self.told and is_last and not (http.unanswered or successor or serves_session):
            head, self._stage = with_connection_close(head), Stage.CLOSING
        self._response_head = bytearray()
        self.out.to_client.append(head)
        return successor

    def _release_head(self) -> None:
        if self._response_head:
            self.out.to_client.append(bytes(self._response_head))
            self._response_head.clear()

    def _switch_to(self, successor: Tracker, rest: bytes, destination: list[bytes]) -> Successor | None:
        self._release_head()
        if self._ending.stage is _Ending.RUNNING and self._stage is Stage.OPEN:
            return successor, rest
        # Requests must stay refused, which the successor's goodbye would not know.
        self._stage = Stage.UNPARSED
        if self._ending.stage is _Ending.RUNNING:
            destination.append(rest)
        else:  # The client is now reading the agent's chunks, so the app's cannot be passed on.
            self.out.forced = self.out.finished = True
        return None
