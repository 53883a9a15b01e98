"""Edits an HTTP/2 connection. `Departure` tells the client to leave, and `Endings` ends its streams.

The client and the app must never notice that a third party adds and drops frames. So the agent adds a frame
only between two others, swallows the acks of its own PINGs, and keeps both flow-control windows right: DATA
that it drops is refunded to the sender, and DATA that it adds is taken out of the next WINDOW_UPDATE.
The tracker is shown exactly what is forwarded, added frames included, so it sees what the two peers see.
"""

import math

from agent.protocols import stream_rules
from agent.protocols.goodbye import Goodbye, Output, Successor, Terms
from agent.protocols.http2 import frames as h2
from agent.protocols.http2.departure import PING_PAYLOAD, Departure, Stage
from agent.protocols.http2.endings import Endings
from agent.protocols.http2.frame_filter import Fate, FrameFilter, Header, Rewrite
from agent.protocols.http2.outbox import Outbox
from agent.protocols.http2.tracker import Http2
from agent.protocols.streams.subscription import Subscription
from agent.protocols.tracker import MAX_HEAD_BYTES, Tracker

FINAL_STATUS = 0.2  # This long before the deadline, every gRPC call that is still open gets status 14.
_MAX_STALLED_BYTES = 64 * 1024


class Http2Goodbye(Goodbye[Http2]):
    def __init__(self, tracker: Http2, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._client_frames, self._app_frames = FrameFilter(tracker.client), FrameFilter(tracker.app)
        self._for_client, self._for_app = Outbox(), Outbox()
        self._departure = Departure(tracker, terms, out, self._for_client.frames)
        self._endings = Endings(tracker, terms, out, self._for_app, self._to_client)
        self._now = self._last_read_at = -math.inf
        self._told_at = math.inf
        # This is the deadline for which the open gRPC calls were last given their final status.
        self._final_status_sent_for = math.inf
        self._highest_refused = 0
        self._dropped_header_block = False
        # The app's frames wait here when the agent's own DATA has used up the client's window.
        self._stalled = b""

    @property
    def is_passive(self) -> bool:
        departure = self._departure
        return (
            departure.stage is Stage.SERVING
            and not (departure.pings_out or self._endings.edited or self._endings.is_ordered or self._stalled)
            and self._for_client.is_empty
            and self._for_app.is_empty
            and self._client_frames.is_passive
            and self._app_frames.is_passive
        )

    def from_client(self, data: bytes, now: float) -> Successor | None:
        self._note_read(now)
        pos, judge = 0, self._judge_client_frame
        while pos < len(data):
            highest = self._departure.last_stream
            pos, piece = self._client_frames.step(data, pos, judge, self._endings.ended, highest)
            if (successor := self._to_app(piece)) and self._let_go():
                return successor, data[pos:]
            if self._stalled and self.tracker.window > 0:
                stalled, self._stalled = self._stalled, b""
                self._pass_from_app(stalled, now)
            self._take_due_steps(now)
        return None

    def from_app(self, data: bytes, now: float) -> Successor | None:
        self._note_read(now)
        # To bound the buffer, exceed the client's window by a few bytes, which the client may tolerate.
        if len(self._stalled) > _MAX_STALLED_BYTES:
            data, self._stalled, self._for_app.refund = self._stalled + data, b"", 0
        return self._pass_from_app(data, now)

    def leave(self, now: float) -> None:
        self._told_at = min(self._told_at, now)
        self._last_read_at = max(self._last_read_at, now)
        self._departure.leave(now)
        self._endings.survey(now)
        for reply in self.tracker.replies.values():
            if isinstance(reply, Subscription):
                # The age of even a silent stream can show that the streams on its path never end.
                reply.note_age()

    def end(self, now: float) -> None:
        self._endings.end(now, min(self._told_at, now))

    def last_call(self, now: float) -> None:
        self._endings.last_call(now)

    def is_left_to_app(self, now: float, last_chance: bool) -> bool:
        tracker = self.tracker
        if not tracker.streams or tracker.may_never_end:
            return False
        return all(
            stream_rules.is_endless_response(
                tracker.method_and_path(stream)[0] == b"GET",
                tracker.began_at(stream),
                now,
                last_chance,
                self.terms,
            )
            for stream in tracker.streams
        )

    def stay(self) -> None:
        self._told_at = math.inf
        self._departure.stay()
        self._endings.stay()

    def advance(self, now: float) -> None:
        self._now = now
        if now >= self._endings.survey_at:
            self._endings.survey(now)
        self._take_due_steps(now)
        times: tuple[float, ...] = (
            self._departure.due_at,
            self._endings.survey_at,
            self._final_status_at,
            self._uploads_stall_at,
        )
        times += (self._departure.reacts_until,)
        # An overdue step is waiting for the end of a frame. A read will bring that, so it needs no timer.
        self.wake_at = math.inf if self.out.finished else min(t if t > now else math.inf for t in times)

    def client_ended(self) -> None:
        self.out.to_app.append(self._client_frames.release())
        self.out.forced |= bool(self.tracker.streams) and self._now < self._departure.reacts_until

    def app_ended(self, cuts: bool) -> None:
        if not self.out.finished:
            self.out.to_client += self._stalled, self._app_frames.release()
            self._stalled = b""
        super().app_ended(cuts)

    @property
    def _final_status_at(self) -> float:
        deadline = self.terms.deadline
        is_due = self._told_at < deadline and self._final_status_sent_for != deadline
        return deadline - FINAL_STATUS if is_due and self.tracker.may_never_end else math.inf

    @property
    def _uploads_stall_at(self) -> float:
        """When to give up on uploads that were answered early. A client may never finish those."""
        if self.tracker.streams or not self.tracker.answered_uploads or self._told_at == math.inf:
            return math.inf
        return max(self._last_read_at, self.out.delivered_at) + self.terms.settings.idle_grace

    def _note_read(self, now: float) -> None:
        self._now = self._last_read_at = now
        self._endings.note_read(now)

    def _pass_from_app(self, data: bytes, now: float) -> Successor | None:
        pos, judge = 0, self._judge_app_frame
        while pos < len(data) and not self.out.finished:
            if self._stalled:
                self._stalled += data[pos:]
                break
            # After the agent has added DATA, the app thinks that the client's window is larger than it is. So
            # each DATA frame of the app's is checked.
            highest = 0 if self._for_app.refund < 0 else h2.MAX_STREAM_ID
            pos, piece = self._app_frames.step(data, pos, judge, self._endings.edited, highest)
            if (successor := self._to_client(piece)) and self._let_go():
                return successor, data[pos:]
            self._take_due_steps(now)
        return None

    def _take_due_steps(self, now: float) -> None:
        tracker = self.tracker
        if tracker.settings_seen and tracker.app.accepts_frame and not self.out.finished:
            self._take_steps_toward_client(now)
        if tracker.client.accepts_frame and not self._for_app.is_empty:
            # Restore the window, because the tracker counts the agent's WINDOW_UPDATE as the client's.
            window = tracker.window
            self._to_app(self._for_app.take())
            tracker.window = window

    def _take_steps_toward_client(self, now: float) -> None:
        tracker, departure, endings = self.tracker, self._departure, self._endings
        is_final = now >= self._final_status_at
        gives_up_uploads = now >= self._uploads_stall_at
        # A dropped header block leaves the app's HPACK table out of date, so it could misread a new request.
        must_refuse = self._dropped_header_block and departure.stage is not Stage.REFUSING
        if must_refuse or gives_up_uploads or (is_final and tracker.is_grpc):
            departure.close_now(now)
        departure.advance(now)
        self._to_client(self._for_client.take())
        endings.end_those_at_a_boundary()
        if is_final:
            self._final_status_sent_for = self.terms.deadline
            endings.end_all_calls()
        if endings.ended and not tracker.requests_in_flight and departure.stage is Stage.WAITING:
            # The client will open its stream again at once, and must not do so on this connection.
            departure.close_now(now)
            self._to_client(self._for_client.take())
        if departure.stage is Stage.CLOSING and (gives_up_uploads or not tracker.requests_in_flight):
            self.out.forced |= gives_up_uploads
            self.out.finished = True

    def _judge_client_frame(self, header: Header) -> Fate | Rewrite:
        kind, flags, stream, length = header
        departure = self._departure
        if kind == h2.PING and flags & h2.ACK and length == len(PING_PAYLOAD) and departure.pings_out:
            return self._swallow_own_ack
        if kind == h2.SETTINGS and flags & h2.ACK and departure.settings_out:
            departure.settings_out -= 1
            return Fate.DROP
        if (
            kind == h2.GOAWAY
            and length <= MAX_HEAD_BYTES
            and departure.stage in (Stage.WARNED, Stage.CLOSING)
        ):
            return self._swallow_answering_goaway
        if kind == h2.CONTINUATION and self.tracker.client.in_header_block:
            return Fate.PASS
        if (is_refused := stream > departure.last_stream and stream % 2) or stream in self._endings.ended:
            self._for_client.refund += length if kind == h2.DATA else 0
            self._dropped_header_block |= kind == h2.HEADERS
            if is_refused and kind == h2.HEADERS and stream > self._highest_refused:
                self._highest_refused = stream
                departure.note_refusal(self._now)
            return Fate.DROP
        if kind == h2.HEADERS and self._dropped_header_block:
            if flags & h2.END_HEADERS and length <= MAX_HEAD_BYTES:
                return self._check_trailers
            self._reset(stream)
            return Fate.DROP
        if kind == h2.RST_STREAM and len(self.tracker.streams) == 1 and stream in self.tracker.streams:
            self.out.forced |= self._now < departure.reacts_until
        if kind == h2.WINDOW_UPDATE and length == 4:
            return self._take_back_our_share
        return Fate.PASS

    def _judge_app_frame(self, header: Header) -> Fate | Rewrite:
        kind, flags, stream, length = header
        if kind == h2.GOAWAY and 4 <= length <= MAX_HEAD_BYTES:
            return self._never_raise_last_stream
        # Header blocks always pass: the client needs every one to keep its HPACK table right.
        if stream in self._endings.ended and kind in (h2.DATA, h2.RST_STREAM, h2.WINDOW_UPDATE):
            self._for_app.refund += length if kind == h2.DATA else 0
            return Fate.DROP
        if kind == h2.DATA:
            is_due = stream in self._endings.edited and not flags & h2.END_STREAM
            if is_due or (self._for_app.refund < 0 and length > self.tracker.window):
                return self._edit_data
        return Fate.PASS

    def _edit_data(self, header: Header, frame: bytes) -> bytes:
        """Forward only what fits in the client's window, and end the stream here if it is due."""
        room, stream = self.tracker.window, header.stream
        if self._for_app.refund < 0 and header.length > room and stream not in self._endings.ended:
            content = h2.content_of(header.kind, header.flags, frame[h2.HEADER_BYTES :])
            self._for_app.refund += header.length - len(content)
            flags, room = header.flags & h2.END_STREAM, max(0, room)
            if len(content) > room:
                self._stalled = h2.frame(h2.DATA, flags, stream, content[room:])
                flags, content = 0, content[:room]
            header, frame = (
                Header(h2.DATA, flags, stream, len(content)),
                h2.frame(h2.DATA, flags, stream, content),
            )
        if header.flags & h2.END_STREAM and stream not in self._endings.ended:
            return frame
        return self._endings.cut_at_boundary(header, frame)

    def _take_back_our_share(self, header: Header, frame: bytes) -> bytes:
        """Reduce a WINDOW_UPDATE by the DATA that the agent added, which the app never sent."""
        self._endings.note_room(header.stream)
        if header.stream or self._for_app.refund >= 0:
            return frame
        increment = int.from_bytes(frame[h2.HEADER_BYTES :]) & h2.MAX_STREAM_ID
        ours = min(increment, -self._for_app.refund)
        self._for_app.refund += ours
        self.tracker.window += ours
        return h2.window_update(increment - ours) if increment > ours else b""

    def _swallow_own_ack(self, header: Header, frame: bytes) -> bytes:
        if frame[h2.HEADER_BYTES :] != PING_PAYLOAD:
            return frame
        self._departure.note_ack(self._now)
        return b""

    def _swallow_answering_goaway(self, header: Header, frame: bytes) -> bytes:
        """Drop the GOAWAY with which Node answers. Servers built on `h2` would fail their requests on it."""
        error = frame[h2.HEADER_BYTES + 4 : h2.HEADER_BYTES + 8]
        return b"" if error == h2.NO_ERROR.to_bytes(4) else frame

    def _check_trailers(self, header: Header, frame: bytes) -> bytes:
        """Reset the stream if its trailers refer to the HPACK table, since the app's copy is out of date."""
        if h2.decode_alone(h2.content_of(header.kind, header.flags, frame[h2.HEADER_BYTES :])) is not None:
            return frame
        self._reset(header.stream)
        return b""

    def _reset(self, stream: int) -> None:
        if stream in self.tracker.streams or stream in self.tracker.answered_uploads:
            self._endings.note_reset(stream)
            self.out.forced = True
            for outbox in (self._for_client, self._for_app):
                outbox.frames.append(h2.reset(stream, h2.INTERNAL_ERROR))

    def _never_raise_last_stream(self, header: Header, frame: bytes) -> bytes:
        told = min(self.tracker.goaway_last, self._departure.last_stream)
        start, end = h2.HEADER_BYTES, h2.HEADER_BYTES + 4
        if (
            self._departure.stage is Stage.SERVING
            or int.from_bytes(frame[start:end]) & h2.MAX_STREAM_ID <= told
        ):
            return frame
        return frame[:start] + told.to_bytes(4) + frame[end:]

    def _let_go(self) -> bool:
        """Stop editing and return True, unless frames are being dropped, which must never reach the peer."""
        if self._endings.ended or self._departure.last_stream < h2.MAX_STREAM_ID:
            return False
        self.out.to_app.append(self._client_frames.release())
        self.out.to_client.append(self._app_frames.release())
        return True

    def _to_client(self, data: bytes) -> Tracker | None:
        if not data:
            return None
        self.out.to_client.append(data)
        return self.tracker.from_app(data)

    def _to_app(self, data: bytes) -> Tracker | None:
        if not data:
            return None
        self.out.to_app.append(data)
        return self.tracker.from_client(data)
