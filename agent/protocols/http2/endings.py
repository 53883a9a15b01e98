"""Ends single streams of an HTTP/2 connection, while its other requests go on.

A stream that is due is put in `edited`. It ends at its next boundary between events or messages, and moves to
`ended`, after which its frames are dropped in both directions. Finding the streams that are due means walking
through all of them. A timed `survey` does that, so a read costs the same however many streams are open.
"""

import math
from collections.abc import Callable

from agent.protocols import stream_rules
from agent.protocols.goodbye import Output, Terms
from agent.protocols.http2 import frames as h2
from agent.protocols.http2.frame_filter import Header
from agent.protocols.http2.outbox import Outbox
from agent.protocols.http2.tracker import Http2
from agent.protocols.streams.grpc import GrpcMessages
from agent.protocols.streams.stream import CALL_IS_STREAM_AFTER, Stream

SURVEY_INTERVAL = 0.1
_UNAVAILABLE = {b"grpc-status": b"14", b"grpc-message": b"the server is draining"}
# gRPC reads 503 as status 14 too, and a request that was not gRPC after all does not take it for success.
_UNAVAILABLE_HEAD = {b":status": b"503", b"content-type": b"application/grpc", **_UNAVAILABLE}


class Endings:
    def __init__(
        self, tracker: Http2, terms: Terms, out: Output, for_app: Outbox, send: Callable[[bytes], object]
    ) -> None:
        self._tracker, self._terms, self._out = tracker, terms, out
        self._for_app = for_app
        self._send = send  # This sends frames to the client, between two of the app's.
        self.edited: set[int] = set()
        self.ended: set[int] = set()
        self.survey_at = math.inf
        self._chosen: set[int] = set()  # the streams that are ended early
        self._last_call_at = math.inf  # From this time on, every stream is ended.
        self._awaits_replies = False  # A read could make one more stream due.
        self._last_read_at = -math.inf
        self._replied_at: dict[int, float] = {}
        self._to_try: set[int] = set()
        self._short_of_room: set[int] = set()

    @property
    def is_ordered(self) -> bool:
        return bool(self._chosen) or self._last_call_at < math.inf

    def end(self, now: float, told_at: float) -> None:
        tracker, settings = self._tracker, self._terms.settings
        if settings.stream_grace_time is not None:
            self.last_call(now)
            return
        self._chosen = {
            stream
            for stream in tracker.streams
            if stream_rules.may_end_early(
                tracker.replies.get(stream), told_at - tracker.began_at(stream), settings
            )
        }
        self.survey(now)

    def last_call(self, now: float) -> None:
        self._last_call_at = min(self._last_call_at, now)
        self.survey(now)

    def stay(self) -> None:
        self._last_call_at, self.survey_at, self._awaits_replies = math.inf, math.inf, False
        self._chosen.clear()
        self.edited &= self.ended
        self._to_try.clear()
        self._short_of_room.clear()

    def note_read(self, now: float) -> None:
        self._last_read_at = now
        if self._awaits_replies:
            self.survey_at = min(self.survey_at, now + SURVEY_INTERVAL)

    def note_room(self, stream: int) -> None:
        """The client has widened the window of a stream, or with 0 that of the connection."""
        waiting = self._short_of_room & {stream} if stream else set(self._short_of_room)
        self._short_of_room -= waiting
        self._to_try |= waiting

    def survey(self, now: float) -> None:
        """Note which calls have had a reply, and which streams are due."""
        tracker, seen_at = self._tracker, now if self._last_read_at == -math.inf else self._last_read_at
        self._replied_at = {
            stream: self._replied_at.get(stream, seen_at) if reply.is_call else -math.inf
            for stream, reply in tracker.replies.items()
            if reply.may_end
        } | dict.fromkeys(tracker.polls, -math.inf)
        self.survey_at, self._awaits_replies = math.inf, self._last_call_at <= now
        for stream in tracker.streams.keys() - self.edited:
            due_at = self._replied_at.get(stream, math.inf) + CALL_IS_STREAM_AFTER
            if stream not in self._chosen:
                if self._last_call_at == math.inf:
                    continue
                reply = tracker.replies.get(stream)
                due_at = max(due_at, stream_rules.last_moment(reply, self._last_call_at, self._terms))
            if due_at <= now:
                self.edited.add(stream)
                self._to_try.add(stream)
            else:
                self._awaits_replies = True
                self.survey_at = min(self.survey_at, max(due_at, now + SURVEY_INTERVAL))

    def end_those_at_a_boundary(self) -> None:
        if not self._to_try:
            return
        tracker, streams, self._to_try = self._tracker, self._to_try, set()
        for stream in sorted(streams):
            if stream in tracker.polls:
                self._abort(stream)
            elif (reply := tracker.replies.get(stream)) and reply.may_end and self._can_end(stream, reply):
                self._end(stream, reply)

    def end_all_calls(self) -> None:
        """Give every open RPC a status that says to retry. The deadline's reset would not say that."""
        tracker = self._tracker
        for stream in list(tracker.streams):
            reply = tracker.replies.get(stream)
            if reply is None:
                if not tracker.is_grpc:
                    continue
                self._end_with_headers(stream, _UNAVAILABLE_HEAD)
            elif isinstance(reply, GrpcMessages):
                if not reply.may_end and (not reply.missing or (tracker.is_grpc and tracker.is_mixed)):
                    continue  # It may not be gRPC, and then trailers would make it look complete.
                self._end(stream, reply)
            elif reply.is_call and self._can_end(stream, reply):
                self._end(stream, reply)
            else:
                continue
            self._out.forced = True

    def cut_at_boundary(self, header: Header, frame: bytes) -> bytes:
        """Cut a DATA frame short if the stream is due and has a boundary in it, and then end the stream."""
        tracker, stream = self._tracker, header.stream
        if stream in self.ended:
            self._for_app.refund += header.length
            return b""
        reply = tracker.replies.get(stream)
        if not reply or not reply.may_end or stream not in self.edited:
            return frame
        content = h2.content_of(header.kind, header.flags, frame[h2.HEADER_BYTES :])
        kept = reply.feed_to_boundary(content, 0, len(content))
        ends_here = reply.may_end and self._can_end(stream, reply, after=kept)
        if ends_here:
            self._for_app.refund += header.length - kept
            frame = h2.frame(h2.DATA, 0, stream, content[:kept]) if kept else b""
        else:
            reply.feed(content, kept, len(content))
        # Hide `reply` from the tracker during the send, or the tracker would feed it this frame again.
        del tracker.replies[stream]
        self._send(frame)
        tracker.replies[stream] = reply
        if ends_here:
            self._end(stream, reply)
        elif stream in tracker.credit:
            tracker.credit[stream] -= header.length
        return b""

    def note_reset(self, stream: int) -> None:
        self.edited.add(stream)
        self.ended.add(stream)

    def _can_end(self, stream: int, reply: Stream, after: int = 0) -> bool:
        if not reply.at_boundary:
            return False
        needed = 0 if stream_rules.ending_of(reply, self._terms.settings).is_abrupt else len(reply.ending())
        if needed and self._tracker.room_for(stream) < after + needed:
            self._short_of_room.add(stream)
            return False
        return True

    def _end(self, stream: int, reply: Stream) -> None:
        how = stream_rules.ending_of(reply, self._terms.settings)
        self._out.forced |= how.is_forced
        self._out.doubt = self._out.doubt or how.doubt
        if isinstance(reply, GrpcMessages):
            self._end_with_headers(stream, _UNAVAILABLE)
        elif how.is_abrupt:
            self._abort(stream)
        else:
            ending = reply.ending()
            self._for_app.refund -= len(ending)  # These bytes use window that the app believes it has.
            stop_upload = h2.reset(stream, h2.NO_ERROR) if stream in self._tracker.uploads else b""
            self._close(stream, h2.frame(h2.DATA, h2.END_STREAM, stream, ending) + stop_upload)

    def _end_with_headers(self, stream: int, fields: dict[bytes, bytes]) -> None:
        # The reset closes the client's half too. Until then, the app's own trailers would be a fatal error.
        headers = h2.last_headers(stream, fields, self._tracker.peer.owed_table_sizes)
        self._close(stream, headers + h2.reset(stream, h2.NO_ERROR))

    def _abort(self, stream: int) -> None:
        """Reset with INTERNAL_ERROR. Node takes CANCEL for success, and REFUSED_STREAM invites a repeat."""
        self._close(stream, h2.reset(stream, h2.INTERNAL_ERROR))

    def _close(self, stream: int, frames: bytes) -> None:
        self.note_reset(stream)
        self._tracker.replies.pop(stream, None)  # The tracker must not take this end for the app's own.
        self._for_app.frames.append(h2.reset(stream, h2.CANCEL))
        self._send(frames)
