"""Ends an HTTP/1.x connection: `Connection: close`, a FIN when idle, or the end of an event stream."""

import math

from agent.protocols.goodbye import Goodbye, Handover, Output, Terms
from agent.protocols.http1.body import Body, ChunkedBody, chunk
from agent.protocols.http1.head import PartialHead, with_connection_close
from agent.protocols.http1.tracker import Http1
from agent.protocols.streams.events import EventStream
from agent.protocols.tracker import LostTrack, Opaque, Tracker

UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_CHUNK_BYTES = 64 * 1024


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
        self._idle_until: float | None = None
        self._ends_streams = False
        self._last_event: _LastEvent | None = None

    def from_client(self, data: bytes, now: float) -> Handover | None:
        http, pos = self.tracker, 0
        self._idle_until = None
        try:
            while pos < len(data):
                if self._closing and (self._lost_track or not isinstance(http.request, Body)):
                    self.out.forced |= bool(data[pos:].strip(b"\r\n")) and not self._refusal_is_harmless
                    break
                end, head = http.scan_request(data, pos)
                if head and self.terms.draining and http.is_health_check(head):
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
        pos = 0
        try:
            while pos < len(data) and not self.out.finished:
                if self._lost_track:
                    self.out.to_client.append(data[pos:])
                    break
                pos, successor = self._pass_response_piece(data, pos)
                if successor:
                    return self._hand_over(successor, data[pos:], self.out.to_client)
                self.advance(now)
        except LostTrack as lost:
            return self._hand_over(Opaque(lost.limit), data[pos:], self.out.to_client)
        return None

    def leave(self, now: float) -> None:
        self._told = True

    def end(self, now: float, begun_by: float) -> None:
        self._ends_streams = True

    def stay(self) -> None:
        self._told = self._ends_streams = False
        self._idle_until = None

    def advance(self, now: float) -> None:
        http = self.tracker
        self.wake_at = math.inf
        if self.out.finished or self._lost_track:
            return
        uploading = isinstance(http.request, Body) and not self._upload_rejected  # after an early answer
        if http.events and self._ends_streams:
            self._end_stream(http.events)
        elif http.requests_in_flight or (http.next_request_begun and not self._closing):
            self._idle_until = None
        elif self._closing and not uploading:
            if self._owes_unavailable:
                self.out.to_client.append(UNAVAILABLE)
            self.out.finished = True
        elif self._told or self._closing:
            if self._idle_until is None:
                self._idle_until = self.terms.after(now, self.terms.idle_grace)
            if now >= self._idle_until:
                self._closing = self.out.finished = True
                self.out.forced |= uploading
            else:
                self.wake_at = self._idle_until

    def app_ended(self, cuts: bool) -> None:
        self._release_head()
        super().app_ended(cuts)

    def _pass_response_piece(self, data: bytes, pos: int) -> tuple[int, Tracker | None]:
        http = self.tracker
        in_body = isinstance(http.response, Body)
        end, head = http.scan_response(data, pos)
        if self._last_event:
            self._send_last_event(self._last_event)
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
        is_last = len(http.methods) == 1 and not http.next_request_begun and not self._closing
        successor = http.begin_response(head)
        self._upload_rejected = not http.methods and head.startswith((b"4", b"5"), len(b"HTTP/1.1 "))
        if self._told and is_last and not http.methods and not successor:
            head, self._closing = with_connection_close(head), True
        self._held_head.clear()
        self.out.to_client.append(head)
        return successor

    def _end_stream(self, events: EventStream) -> None:
        body = self.tracker.response
        if self._last_event or not isinstance(body, Body):
            return
        chunked = isinstance(body, ChunkedBody)
        if isinstance(body, ChunkedBody) and not body.between_chunks:
            return  # the client has been promised the rest of this chunk
        self._last_event = _LastEvent(events, chunked)
        body.sink = self._last_event.gather
        self._send_last_event(self._last_event)

    def _send_last_event(self, event: "_LastEvent") -> None:
        complete = event.complete or self.tracker.response is None
        self.out.to_client += event.take(complete)
        if complete:
            self.out.forced |= bool(self.tracker.methods)  # pipelined behind a stream, and never answered
            self._closing = self._refusal_is_harmless = self.out.finished = True

    def _release_head(self) -> None:
        self.out.to_client.append(bytes(self._held_head))
        self._held_head.clear()

    def _hand_over(self, successor: Tracker, rest: bytes, destination: list[bytes]) -> Handover | None:
        self._release_head()
        if self._last_event:  # the client now reads our chunks, so the app's cannot be passed on
            self._closing = self._lost_track = self.out.forced = self.out.finished = True
        elif self._closing:  # requests stay refused, which no other goodbye would know
            self._lost_track = True
            destination.append(rest)
        else:
            return successor, rest
        return None


class _LastEvent:
    """The rest of the event in progress, framed anew, because it may end inside one of the app's chunks."""

    def __init__(self, events: EventStream, chunked: bool) -> None:
        self._events = events
        self._chunked = chunked
        self._content = bytearray()

    @property
    def complete(self) -> bool:
        return self._events.at_boundary

    def gather(self, data: bytes, start: int, end: int) -> None:
        self._content += data[start : self._events.feed_to_boundary(data, start, end)]

    def take(self, complete: bool) -> list[bytes]:
        size = len(self._content)
        if self._chunked and not complete:
            size -= size % _CHUNK_BYTES
        ready = bytes(self._content[:size])
        del self._content[:size]
        if not self._chunked:
            return [ready]
        chunks = [chunk(ready[start : start + _CHUNK_BYTES]) for start in range(0, size, _CHUNK_BYTES)]
        return [*chunks, chunk(b"")] if complete else chunks
