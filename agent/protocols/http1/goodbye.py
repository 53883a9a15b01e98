"""Ends an HTTP/1.x connection: `Connection: close`, a FIN when idle, or the end of a stream."""

import math

from agent.protocols.goodbye import Goodbye, Handover, Output, Terms
from agent.protocols.http1.body import Body, ChunkedBody
from agent.protocols.http1.head import PartialHead, with_connection_close
from agent.protocols.http1.last_part import LastPart
from agent.protocols.http1.tracker import Http1
from agent.protocols.streams.stream import CALL_IS_STREAM_AFTER, Stream
from agent.protocols.tracker import LostTrack, Opaque, Tracker

UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
POLL_IS_IDLE_AFTER = 1.0  # an app that has news answers a poll sooner than this
# A client whose connection fails throws away what it has not read, so the last event gets a head start.
PAUSE_BEFORE_DROP = 0.25


class Http1Goodbye(Goodbye[Http1]):
    """Requests pass as they come, but for the piece that completes a head. Response heads are held whole."""

    def __init__(self, tracker: Http1, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._told = False
        self._upload_rejected = False
        self._closing = False  # no further request goes to the app
        self._refusal_is_harmless = False
        self._owes_unavailable = False
        self._head_editable = not isinstance(tracker.response, PartialHead)
        self._held_head = bytearray()
        self._lost_track = False
        self._idle_since: float | None = None
        self._ends_begun_by = -math.inf
        self._replied_at: float | None = None  # when the call in progress was first seen to have a reply
        self._last_part: LastPart | None = None
        self._last_event_at: float | None = None  # set while a stream waits to be dropped
        self._poll_unanswered = False  # it was closed, and the app has yet to notice

    @property
    def is_passive(self) -> bool:
        has_begun = self._closing or self._last_part or self._held_head
        return not (has_begun or self._told or self._ends_begun_by > -math.inf)

    def from_client(self, data: bytes, now: float) -> Handover | None:
        http, pos = self.tracker, 0
        self._idle_since = None
        try:
            while pos < len(data):
                if self._closing and (self._lost_track or not isinstance(http.request, Body)):
                    self._refuse(data[pos:])
                    break
                end, head = http.scan_request(data, pos)
                if head and self.terms.draining and http.asks_for_health_path(head):
                    self._closing = self._owes_unavailable = True
                    self._refusal_is_harmless = not http.carries_traffic
                else:
                    if head:
                        http.begin_request(head)
                        self._upload_rejected = False
                    self.out.to_app.append(data[pos:end])
                pos = end
        except LostTrack as lost:
            return self._hand_over(Opaque(lost.limit), data[pos:], self.out.to_app)
        return None

    def from_app(self, data: bytes, now: float) -> Handover | None:
        if self._poll_unanswered:
            self._poll_unanswered = False
            self.out.undelivered += 1
        pos = 0
        try:
            while pos < len(data) and not self.out.finished and self._last_event_at is None:
                if self._lost_track:
                    self.out.to_client.append(data[pos:])
                    break
                pos, successor = self._pass_response_piece(data, pos, now)
                if successor:
                    return self._hand_over(successor, data[pos:], self.out.to_client)
                self.advance(now)
        except LostTrack as lost:
            return self._hand_over(Opaque(lost.limit), data[pos:], self.out.to_client)
        return None

    def leave(self, now: float) -> None:
        self._told = True

    def end(self, now: float, begun_by: float) -> None:
        self._ends_begun_by = max(self._ends_begun_by, begun_by)

    def stay(self) -> None:
        self._told = False
        self._ends_begun_by = -math.inf
        self._idle_since = None

    def advance(self, now: float) -> None:
        http = self.tracker
        self.wake_at = math.inf
        if self.out.finished or self._lost_track:
            return
        if not (http.stream and http.stream.may_end):
            self._replied_at = None
        elif self._replied_at is None:
            self._replied_at = now
        if self._last_event_at is not None:
            if self._is_due(self.after_delivery(self._last_event_at, PAUSE_BEFORE_DROP), now):
                self._finish_stream()
        elif self._must_end_stream:
            if http.stream:
                self._end_stream(http.stream, now)
            else:
                self._end_poll(now)
        elif http.requests_in_flight or (http.next_request_begun and not self._closing):
            self._idle_since = None
        elif self._told or self._closing:
            self._close_when_idle(now)

    def client_ended(self) -> None:
        self._poll_unanswered = False  # what the app sends once it sees the close is no news

    def app_ended(self, cuts: bool) -> None:
        self._release_head()
        if self._last_event_at is not None and not self.out.finished:
            self._finish_stream()
        super().app_ended(cuts)

    def _is_due(self, due_at: float, now: float) -> bool:
        if now < due_at:
            self.wake_at = due_at
        return now >= due_at

    def _refuse(self, request: bytes) -> None:
        http = self.tracker
        self._refusal_is_harmless |= not http.carries_traffic and http.is_check(request)
        self.out.forced |= bool(request.strip(b"\r\n")) and not self._refusal_is_harmless

    def _close_when_idle(self, now: float) -> None:
        uploading = isinstance(self.tracker.request, Body) and not self._upload_rejected  # answered early
        if self._closing and not uploading:
            if self._owes_unavailable:
                self.out.to_client.append(UNAVAILABLE)
            self.out.finished = True
            return
        if self._idle_since is None:
            self._idle_since = now
        if self._is_due(self.after_delivery(self._idle_since, self.terms.idle_grace), now):
            self._closing = self.out.finished = True
            self.out.forced |= uploading

    def _pass_response_piece(self, data: bytes, pos: int, now: float) -> tuple[int, Tracker | None]:
        http = self.tracker
        in_body = isinstance(http.response, Body)
        end, head = http.scan_response(data, pos, one_chunk=bool(self._last_part) or self._must_end_stream)
        if self._last_part:
            self._send_last_part(self._last_part, now)
        elif in_body or not self._head_editable or not (head or http.response):
            successor = http.begin_response(head) if head else None
            self._head_editable |= head is not None
            self.out.to_client.append(data[pos:end])
            return end, successor
        elif head:
            return end, self._pass_head(head)
        else:
            self._held_head += data[pos:end]
        return end, None

    def _pass_head(self, head: bytes) -> Tracker | None:
        http = self.tracker
        is_last = len(http.unanswered) == 1 and not http.next_request_begun and not self._closing
        successor = http.begin_response(head)
        self._upload_rejected = not http.unanswered and head.startswith((b"4", b"5"), len(b"HTTP/1.1 "))
        if self._told and is_last and not http.unanswered and not successor:
            head, self._closing = with_connection_close(head), True
        self._held_head.clear()
        self.out.to_client.append(head)
        return successor

    @property
    def _must_end_stream(self) -> bool:
        if self._ends_begun_by == -math.inf:
            return False
        began_at = self.tracker.oldest_stream_began_at
        return began_at < math.inf and began_at <= self._ends_begun_by

    def _end_poll(self, now: float) -> None:
        if self._is_due(self.terms.after(self.tracker.oldest_stream_began_at, POLL_IS_IDLE_AFTER), now):
            self._poll_unanswered = True
            self.out.forced |= len(self.tracker.unanswered) > 1 or self.tracker.next_request_begun
            self._closing = self._refusal_is_harmless = self.out.finished = True

    def _end_stream(self, stream: Stream, now: float) -> None:
        body = self.tracker.response
        if self._last_part or not isinstance(body, Body) or self._replied_at is None:
            return
        if stream.is_call and not self._is_due(self.terms.after(self._replied_at, CALL_IS_STREAM_AFTER), now):
            return
        if isinstance(body, ChunkedBody) and not body.between_chunks:
            return  # the client has been promised the rest of this chunk
        self._last_part = LastPart(stream, body)
        self._send_last_part(self._last_part, now)

    def _send_last_part(self, part: LastPart, now: float) -> None:
        ended_by_app = self.tracker.response is None
        complete = ended_by_app or part.stream.at_boundary
        self.out.to_client.append(part.take(everything=complete))
        if not complete:
            return
        if self.terms.ends_streams_abruptly and not (part.stream.is_call or ended_by_app):
            self._last_event_at = now
            self._closing = self._refusal_is_harmless = True
            self.advance(now)
        else:
            self.out.to_client.append(part.proper_end(b"" if ended_by_app else part.stream.ending()))
            self._finish_stream()

    def _finish_stream(self) -> None:
        # Without chunks a FIN is the proper end, so only a reset makes an abrupt one.
        self.out.by_reset = self._last_event_at is not None and self.tracker.ends_by_close
        self.out.forced |= bool(self.tracker.unanswered)  # pipelined behind the stream
        self._closing = self._refusal_is_harmless = self.out.finished = True

    def _release_head(self) -> None:
        self.out.to_client.append(bytes(self._held_head))
        self._held_head.clear()

    def _hand_over(self, successor: Tracker, rest: bytes, destination: list[bytes]) -> Handover | None:
        self._release_head()
        if self._last_part:  # the client now reads our chunks, so the app's cannot be passed on
            self._closing = self._lost_track = self.out.forced = self.out.finished = True
        elif self._closing:  # requests stay refused, which no other goodbye would know
            self._lost_track = True
            destination.append(rest)
        else:
            return successor, rest
        return None
