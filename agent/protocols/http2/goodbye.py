"""Ends an HTTP/2 connection with two GOAWAYs, and its gRPC streams with trailers.

The tracker is fed what is sent on, our own frames included, so it always holds the peers' view.
"""

import math
from enum import Enum, auto

from agent.protocols.goodbye import Goodbye, Handover, Output, Terms
from agent.protocols.http2 import frames as h2
from agent.protocols.http2.frame_filter import Fate, FrameFilter, Header, Rewrite
from agent.protocols.http2.tracker import Http2
from agent.protocols.tracker import MAX_HEAD_BYTES, Tracker

IDLE_MOMENT_PATIENCE = 1.0
ACK_PATIENCE = 1.0
CALL_IS_STREAM_AFTER = 1.0
PING_PAYLOAD = b"draining"
_PROMPT_REFUNDS, _REFUND_BATCH = 1000, 8192
_UNAVAILABLE = {b"grpc-status": b"14", b"grpc-message": b"the server is draining"}


class _Stage(Enum):
    SERVING = auto()
    MUST_WARN = auto()  # some clients mishandle a GOAWAY with streams open, so wait for a moment with none
    MUST_NAME_LAST_STREAM = auto()  # the ack proves that no new stream is still on its way
    MUST_CLOSE = auto()


class _Outbox:
    """Frames of ours that wait for a gap between the peer's."""

    def __init__(self) -> None:
        self.frames: list[bytes] = []
        self.refund = 0  # flow-control credit for DATA that was dropped
        self._refunds = 0

    def take(self) -> bytes:
        frames, self.frames = self.frames, []
        # A peer that sends tiny frames and never reads must not fill our memory with refunds.
        if self.refund >= (1 if self._refunds < _PROMPT_REFUNDS else _REFUND_BATCH):
            frames.append(h2.window_update(min(self.refund, h2.MAX_STREAM_ID)))
            self.refund, self._refunds = 0, self._refunds + 1
        return b"".join(frames)


class Http2Goodbye(Goodbye[Http2]):
    def __init__(self, tracker: Http2, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._client_frames, self._app_frames = FrameFilter(tracker.client), FrameFilter(tracker.app)
        self._for_client, self._for_app = _Outbox(), _Outbox()
        self._stage = _Stage.SERVING
        self._stage_due_at = math.inf
        self._awaits_ack = False
        self._last_stream = h2.MAX_STREAM_ID  # none above it reaches the app
        self._dropped_header_block = False
        self._ends_streams = False
        self._replied_at: dict[int, float] = {}
        self._ending: set[int] = set()
        self._ended: set[int] = set()

    def from_client(self, data: bytes, now: float) -> Handover | None:
        pos = 0
        while pos < len(data):
            pos, piece = self._client_frames.step(data, pos, self._judge_client_frame)
            if (successor := self._to_app(piece)) and self._let_go():
                return successor, data[pos:]
            self._take_due_steps(now)
        return None

    def from_app(self, data: bytes, now: float) -> Handover | None:
        pos = 0
        while pos < len(data) and not self.out.finished:
            pos, piece = self._app_frames.step(data, pos, self._judge_app_frame)
            if (successor := self._to_client(piece)) and self._let_go():
                return successor, data[pos:]
            self._take_due_steps(now)
        return None

    def leave(self, now: float) -> None:
        if self._stage is _Stage.SERVING:
            self._stage, self._stage_due_at = _Stage.MUST_WARN, self.terms.after(now, IDLE_MOMENT_PATIENCE)

    def end(self, now: float, begun_by: float) -> None:
        self._ends_streams = True

    def stay(self) -> None:
        self._ends_streams = False
        self._ending.clear()
        if self._stage is _Stage.MUST_WARN:
            self._stage, self._stage_due_at = _Stage.SERVING, math.inf

    def advance(self, now: float) -> None:
        streams_due_at = self._find_streams(now) if self.tracker.is_grpc else math.inf
        self._take_due_steps(now)
        self.wake_at = min(streams_due_at, self._stage_due_at if self._stage_due_at > now else math.inf)

    def client_ended(self) -> None:
        self.out.to_app.append(self._client_frames.release())

    def app_ended(self, cuts: bool) -> None:
        if not self.out.finished:
            self.out.to_client.append(self._app_frames.release())
        super().app_ended(cuts)

    def _find_streams(self, now: float) -> float:
        """Note which calls have outlived a reply. Returns when the next will count as a stream."""
        self._replied_at = {
            stream: self._replied_at.get(stream, now)
            for stream, messages in self.tracker.streams.items()
            if messages and messages.has_whole_message
        }
        if not self._ends_streams:
            return math.inf
        due = {stream: replied + CALL_IS_STREAM_AFTER for stream, replied in self._replied_at.items()}
        self._ending = {stream for stream in due if due[stream] <= now}
        return min((time for time in due.values() if time > now), default=math.inf)

    def _take_due_steps(self, now: float) -> None:
        tracker = self.tracker
        if tracker.settings_seen and tracker.app.accepts_frame and not self.out.finished:
            self._next_stage(now)
            self._to_client(self._for_client.take())
            for stream in sorted(self._ending):
                self._to_client(self._trailers_if_between_messages(stream))
            self.out.finished = self._stage is _Stage.MUST_CLOSE and not tracker.streams
        if tracker.client.accepts_frame:
            self._to_app(self._for_app.take())

    def _next_stage(self, now: float) -> None:
        tracker, overdue = self.tracker, now >= self._stage_due_at
        if self._stage is _Stage.MUST_WARN and (overdue or not tracker.streams):
            self._for_client.frames += [h2.goaway(tracker.goaway_last), h2.frame(h2.PING, 0, 0, PING_PAYLOAD)]
            self._awaits_ack = True
            self._stage, self._stage_due_at = (
                _Stage.MUST_NAME_LAST_STREAM,
                self.terms.after(now, ACK_PATIENCE),
            )
        elif self._stage is _Stage.MUST_NAME_LAST_STREAM and (overdue or not self._awaits_ack):
            if tracker.client.header:
                return  # the app has part of a header that may open a stream
            self._last_stream = tracker.highest_stream
            self._for_client.frames.append(h2.goaway(min(self._last_stream, tracker.goaway_last)))
            self._stage, self._stage_due_at = _Stage.MUST_CLOSE, math.inf

    def _trailers_if_between_messages(self, stream: int) -> bytes:
        messages = self.tracker.streams.get(stream)
        if not messages or not messages.at_boundary:
            return b""
        self._ending.discard(stream)
        self._ended.add(stream)
        self._for_app.frames.append(h2.reset(stream, h2.CANCEL))
        # The reset closes the client's half too. Until then, the app's own trailers would be a fatal error.
        return h2.trailers(stream, _UNAVAILABLE) + h2.reset(stream, h2.NO_ERROR)

    def _judge_client_frame(self, header: Header) -> Fate | Rewrite:
        kind, flags, stream, length = header
        if kind == h2.PING and flags & h2.ACK and length == len(PING_PAYLOAD) and self._awaits_ack:
            return self._swallow_own_ack
        if kind == h2.CONTINUATION and self.tracker.client.in_header_block:
            return Fate.PASS
        if (stream > self._last_stream and stream % 2) or stream in self._ended:
            self._for_client.refund += length if kind == h2.DATA else 0
            self._dropped_header_block |= kind == h2.HEADERS
            return Fate.DROP
        if kind == h2.HEADERS and self._dropped_header_block:
            if flags & h2.END_HEADERS and length <= MAX_HEAD_BYTES:
                return self._check_trailers
            self._reset(stream)
            return Fate.DROP
        return Fate.PASS

    def _judge_app_frame(self, header: Header) -> Fate | Rewrite:
        kind, _, stream, length = header
        if kind == h2.GOAWAY and length >= 4:
            return self._never_raise_last_stream
        # Header blocks always pass: the client needs every one to keep its HPACK table right.
        if stream in self._ended and kind in (h2.DATA, h2.RST_STREAM, h2.WINDOW_UPDATE):
            self._for_app.refund += length if kind == h2.DATA else 0
            return Fate.DROP
        if kind == h2.DATA and stream in self._ending and not header.flags & h2.END_STREAM:
            return self._cut_after_message
        return Fate.PASS

    def _swallow_own_ack(self, header: Header, frame: bytes) -> bytes:
        if frame[h2.HEADER_BYTES :] != PING_PAYLOAD:
            return frame
        self._awaits_ack = False
        return b""

    def _check_trailers(self, header: Header, frame: bytes) -> bytes:
        """After a dropped block the app's HPACK table is behind, and would misread references to it."""
        if h2.decode_alone(h2.content_of(header.kind, header.flags, frame[h2.HEADER_BYTES :])) is not None:
            return frame
        self._reset(header.stream)
        return b""

    def _reset(self, stream: int) -> None:
        if stream in self.tracker.streams:
            self._ended.add(stream)
            self.out.forced = True
            for outbox in (self._for_client, self._for_app):
                outbox.frames.append(h2.reset(stream, h2.INTERNAL_ERROR))

    def _never_raise_last_stream(self, header: Header, frame: bytes) -> bytes:
        told = min(self.tracker.goaway_last, self._last_stream)
        start, end = h2.HEADER_BYTES, h2.HEADER_BYTES + 4
        if self._stage is _Stage.SERVING or int.from_bytes(frame[start:end]) & h2.MAX_STREAM_ID <= told:
            return frame
        return frame[:start] + told.to_bytes(4) + frame[end:]

    def _cut_after_message(self, header: Header, frame: bytes) -> bytes:
        content = h2.content_of(header.kind, header.flags, frame[h2.HEADER_BYTES :])
        messages = self.tracker.streams.get(header.stream)
        kept = content[: messages.bytes_to_boundary(content)] if messages else content
        if kept == content or not (messages and messages.has_whole_message):
            return frame
        self._for_app.refund += header.length - len(kept)
        return h2.frame(h2.DATA, 0, header.stream, kept) if kept else b""

    def _let_go(self) -> bool:
        """Stop editing, unless frames are being dropped: those must never start to pass."""
        if self._ended or self._stage is _Stage.MUST_CLOSE:
            return False
        self.out.to_app.append(self._client_frames.release())
        self.out.to_client.append(self._app_frames.release())
        return True

    def _to_client(self, data: bytes) -> Tracker | None:
        self.out.to_client.append(data)
        return self.tracker.from_app(data) if data else None

    def _to_app(self, data: bytes) -> Tracker | None:
        self.out.to_app.append(data)
        return self.tracker.from_client(data) if data else None
