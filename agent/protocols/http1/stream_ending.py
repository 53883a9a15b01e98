"""Ends the stream or the long poll that an HTTP/1 connection is carrying.

    RUNNING ─▶ LAST_PART ─▶ ENDED                 a stream that gets its proper end
                   └──────▶ DROPPING ─▶ ENDED     a stream that is dropped, so that its reader sees an error
    RUNNING ─▶ POLL_CLOSED ─▶ ENDED               a long poll, which has no response to end

A stream must end between two events, and that place may be inside one of the app's chunks. So in LAST_PART
the agent takes over the body's content, and writes the chunks itself.
"""

import math
from enum import Enum, auto

from agent.protocols import stream_rules
from agent.protocols.goodbye import Output, Terms
from agent.protocols.http1.body import Body, ChunkedBody, chunk
from agent.protocols.http1.tracker import Http1
from agent.protocols.streams.stream import CALL_IS_STREAM_AFTER, Stream

POLL_IS_IDLE_AFTER = 1.0  # An app that has news answers a poll sooner than this.
# A client whose connection fails throws away what it has not read, so the last event gets a head start.
PAUSE_BEFORE_DROP = 0.25
_CHUNK_BYTES = 64 * 1024


class Stage(Enum):
    RUNNING = auto()  # The app's bytes pass unchanged.
    LAST_PART = auto()  # The rest of the event or message in progress is being passed on.
    DROPPING = auto()  # The last event has been sent, and the connection is about to be dropped.
    POLL_CLOSED = auto()  # The app has not noticed the poll's close, so an answer from it would be lost.
    ENDED = auto()


class StreamEnding:
    def __init__(self, http: Http1, terms: Terms, out: Output) -> None:
        self._http, self._terms, self._out = http, terms, out
        self.stage = Stage.RUNNING
        self._chosen_began_at = -math.inf  # A response that began by this time is ended early.
        self._last_call_at = math.inf
        # While RUNNING, this is when the stream could first be ended, which for an RPC is after its first
        # reply. While DROPPING, it is when that stage began.
        self._since: float | None = None
        self._last_part: _LastPart | None = None

    @property
    def is_ordered(self) -> bool:
        return self._chosen_began_at > -math.inf or self._last_call_at < math.inf

    @property
    def due_at(self) -> float:
        """When the response in progress must be ended. It is infinite if it need not be."""
        if not self.is_ordered or (began_at := self._http.stream_began_at) == math.inf:
            return math.inf
        if began_at <= self._chosen_began_at:
            return -math.inf
        return stream_rules.last_moment(self._http.stream, self._last_call_at, self._terms)

    def end(self, told_at: float) -> None:
        began_at, settings = self._http.stream_began_at, self._terms.settings
        if settings.stream_grace_time is not None:
            self._chosen_began_at = math.inf
        elif began_at < math.inf and stream_rules.may_end_early(
            self._http.stream, told_at - began_at, settings
        ):
            self._chosen_began_at = began_at

    def last_call(self, now: float) -> None:
        self._last_call_at = min(self._last_call_at, now)

    def stay(self) -> None:
        self._chosen_began_at, self._last_call_at = -math.inf, math.inf

    def advance(self, now: float) -> float:
        """Take the step that is due, and return when the next one will be."""
        if self.stage is Stage.RUNNING:
            if (due_at := self._ready_at(now)) > now:
                return due_at
            self._begin(now)
        if self.stage is Stage.DROPPING:
            assert self._since is not None
            due_at = self._terms.after(max(self._since, self._out.delivered_at), PAUSE_BEFORE_DROP)
            if due_at > now:
                return due_at
            self.finish()
        return math.inf

    def send_last_part(self, now: float) -> None:
        """Pass on the content that has come, and end the stream if it has reached a boundary."""
        part, out = self._last_part, self._out
        assert part
        ended_by_app = self._http.response is None
        is_complete = ended_by_app or part.stream.at_boundary
        out.to_client.append(part.take(everything=is_complete))
        if not is_complete:
            return
        ending = (
            stream_rules.Ending()
            if ended_by_app
            else stream_rules.ending_of(part.stream, self._terms.settings)
        )
        out.forced |= ending.is_forced
        out.doubt = ending.doubt
        if ending.is_abrupt:
            self.stage, self._since = Stage.DROPPING, now
        else:
            out.to_client.append(part.proper_end(b"" if ended_by_app else part.stream.ending()))
            self.finish()

    def finish(self) -> None:
        # In a body without chunks a FIN is the proper end, so only a reset makes an abrupt one.
        self._out.by_reset = self.stage is Stage.DROPPING and self._http.ends_by_close
        self._out.forced |= bool(self._http.unanswered)  # These requests were pipelined behind the stream.
        self.stage, self._out.finished = Stage.ENDED, True

    def _ready_at(self, now: float) -> float:
        stream = self._http.stream
        if not (stream and stream.may_end):
            self._since = None
        elif self._since is None:
            self._since = now
        if (due_at := self.due_at) == math.inf:
            return due_at
        if stream is None:
            return max(due_at, self._terms.after(self._http.stream_began_at, POLL_IS_IDLE_AFTER))
        if stream.is_call and self._since is not None:
            return max(due_at, self._terms.after(self._since, CALL_IS_STREAM_AFTER))
        return due_at

    def _begin(self, now: float) -> None:
        http, body = self._http, self._http.response
        if http.stream is None:
            self._out.forced |= len(http.unanswered) > 1 or http.next_request_begun
            self.stage, self._out.finished = Stage.POLL_CLOSED, True
        # A client that has been sent a chunk's size must also get the rest of that chunk.
        elif isinstance(body, Body) and (not isinstance(body, ChunkedBody) or body.between_chunks):
            self.stage, self._last_part = Stage.LAST_PART, _LastPart(http.stream, body)
            self.send_last_part(now)


class _LastPart:
    """Collects a body's content up to the next boundary, and frames it anew.

    It buffers less than one chunk. Where it cuts chunks does not depend on how the reads were split.
    """

    def __init__(self, stream: Stream, body: Body) -> None:
        self.stream = stream
        self._chunks = body if isinstance(body, ChunkedBody) else None
        self._content = bytearray()
        body.sink = self._gather

    def take(self, *, everything: bool) -> bytes:
        size = len(self._content)
        if self._chunks and not (everything or self._chunks.between_chunks):
            size -= size % _CHUNK_BYTES
        ready = bytes(self._content[:size])
        del self._content[:size]
        return self._framed(ready)

    def proper_end(self, last_content: bytes) -> bytes:
        return self._framed(last_content) + (chunk(b"") if self._chunks else b"")

    def _gather(self, data: bytes, start: int, end: int) -> None:
        self._content += data[start : self.stream.feed_to_boundary(data, start, end)]

    def _framed(self, content: bytes) -> bytes:
        if not self._chunks:
            return content
        return b"".join(chunk(content[at : at + _CHUNK_BYTES]) for at in range(0, len(content), _CHUNK_BYTES))
