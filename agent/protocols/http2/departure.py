"""Tells an HTTP/2 client to leave: which GOAWAY frames it gets, and when.

The standard way takes two. The first GOAWAY is a warning, and is followed by a PING. When the PING's ack
comes, every stream that the client opened before the warning has arrived, and the second GOAWAY names the
last of them. Later streams never reach the app, so the client may safely retry them elsewhere.

Many libraries instead fail every open request on any GOAWAY. For those the agent waits for a *pause*, a
moment with no open stream, and checks with a PING that the client is really idle. httpx retries refused
streams, so for it the agent makes a pause, by keeping new streams from the app.

Chromium and Node let open requests finish, but fail one that they are just starting as a GOAWAY arrives. A
client that never pauses starts one whenever an answer ends. So it gets its GOAWAY at a moment when it has as
many streams open as ever, since every caller is then waiting.

    SERVING ─▶ WAITING ─▶ WARNED ─▶ CLOSING      a tolerant client, or one that never pauses
    WAITING ⇄ PROBING ─▶ WARNED or CLOSING       a client that needs a pause
    WAITING ─▶ REFUSING ─▶ CLOSING               httpx
"""

import math
from enum import Enum, auto

from agent.base.doubt import Doubt
from agent.protocols.goodbye import QUIET_MOMENT, Output, Terms
from agent.protocols.http2 import frames as h2
from agent.protocols.http2.client import GoawayReaction
from agent.protocols.http2.tracker import Http2

PING_PAYLOAD = b"draining"
PAUSE = 0.025  # A client that calls back to back sends its next request sooner than this.
PROBE_PATIENCE = 0.2
ACK_PATIENCE = 1.0
FIRST_REQUEST_PATIENCE = 1.0
REACTION_TIME = 1.0  # A client that drops its requests this soon after a GOAWAY does so because of it.
REFUSAL_PATIENCE = 4.0  # httpx gives up on a request after 5 s.
# A client that opens this many streams in this many seconds without a pause will probably never pause. It
# would lose requests under a plain shutdown delay too, so it gets its GOAWAY without more waiting.
BUSY_STREAMS, BUSY_TIME = 8, 1.0
PEAK_PATIENCE = 0.5  # Requests that start at random times may never reach their peak again.

_FAILS_ON_GOAWAY = Doubt(
    "a Java HTTP/2 client that never paused, and may have failed its open requests on the GOAWAY",
    "no setting helps: have this client use HTTP/1.1",
)
_PING = h2.frame(h2.PING, 0, 0, PING_PAYLOAD)
_MANY_STREAMS = h2.frame(h2.SETTINGS, 0, 0, h2.SETTING.pack(h2.MAX_CONCURRENT_STREAMS, 100))


class Stage(Enum):
    SERVING = auto()
    WAITING = auto()  # The agent is waiting for a moment at which this client survives a GOAWAY.
    PROBING = auto()  # No stream is open. A PING's ack will show that the client has read all, and is idle.
    REFUSING = auto()  # New streams are kept from the app, so that the open ones run out.
    WARNED = auto()  # A first GOAWAY is out. Its PING's ack will show that no new stream is on its way.
    CLOSING = auto()  # The final GOAWAY is out. The connection ends with its last open stream.


class Departure:
    def __init__(self, tracker: Http2, terms: Terms, out: Output, frames: list[bytes]) -> None:
        self._tracker, self._terms, self._out = tracker, terms, out
        self._frames = frames  # Frames that are appended here are sent to the client.
        self.stage = Stage.SERVING
        self.due_at = math.inf
        self.last_stream = h2.MAX_STREAM_ID  # No stream with a higher id reaches the app.
        self.pings_out = self.settings_out = 0
        self._since = self._acked_at = -math.inf  # The stage began and the last ack came at these times.
        self._late_at = self._busy_at = math.inf
        self._gives_up_peak_at = math.inf
        self._first_new_stream = self._most_open = self._last_open = 0
        self._old_streams: list[int] = []
        # During a pause, this holds the highest stream id so far and the time at which the pause began.
        self._pause: tuple[int, float] | None = None
        self._refused = self._nudges = 0
        self._first_refused_at = math.inf
        self._heard_at: float | None = None  # The client probably had the first GOAWAY at this time.

    def leave(self, now: float) -> None:
        if self.stage is Stage.SERVING:
            self._enter(Stage.WAITING, now)
            self._late_at = self._terms.after(now, math.inf)
            self._busy_at = self._terms.after(now, BUSY_TIME)
            self._first_new_stream = self._tracker.highest_stream + 1
            self._old_streams = [*self._tracker.streams, *self._tracker.answered_uploads]
            self._pause, self._gives_up_peak_at = None, math.inf
            self._most_open = self._last_open = 0

    def stay(self) -> None:
        if self.stage in (Stage.WAITING, Stage.PROBING):
            self.stage, self.due_at = Stage.SERVING, math.inf

    def note_ack(self, now: float) -> None:
        self.pings_out -= 1
        self._acked_at = now

    def note_refusal(self, now: float) -> None:
        self._refused += 1
        if self.stage is Stage.REFUSING and self._refused == 1:
            # Requests that wait inside httpx for a free stream would fail at the GOAWAY. Raising the limit on
            # streams makes httpx send them, so that they too are refused and then retried.
            self._frames.append(_MANY_STREAMS)
            self.settings_out += 1
            self._first_refused_at = now

    @property
    def reacts_until(self) -> float:
        """Until this time, a request that the client cancels counts as lost to the GOAWAY."""
        if self._heard_at is None or self._tracker.peer.reaction is GoawayReaction.TOLERANT:
            return -math.inf
        return self._heard_at + REACTION_TIME

    def close_now(self, now: float) -> None:
        """Send the final GOAWAY, whether or not there has been a warning."""
        if self.stage is not Stage.CLOSING and self._fix_last_stream():
            self._send_goaway(self.last_stream, now)
            self.stage, self.due_at = Stage.CLOSING, math.inf

    def advance(self, now: float) -> None:
        self.due_at = math.inf
        if self.stage in (Stage.SERVING, Stage.CLOSING):
            return
        self._time_pause(now)
        if self.stage is Stage.WAITING:
            self._wait(now)
        if self.stage is Stage.PROBING:
            self._probe(now)
        if self.stage is Stage.REFUSING:
            self._refuse(now)
        if self.stage is Stage.WARNED and (not self.pings_out or self._client_had(ACK_PATIENCE, now)):
            self.close_now(now)

    def _time_pause(self, now: float) -> None:
        tracker = self._tracker
        if self._pause and (tracker.requests_in_flight or self._pause[0] != tracker.highest_stream):
            self._pause = None
            if self.stage is Stage.PROBING:
                self.stage = Stage.WAITING
        if self._pause or tracker.requests_in_flight:
            return
        # A client that has only just connected is not pausing: its first request is on the way.
        first_request_by = min(tracker.peer.opened_at + FIRST_REQUEST_PATIENCE, self._late_at)
        if tracker.highest_stream or self._reached(first_request_by, now):
            self._pause = tracker.highest_stream, now

    def _wait(self, now: float) -> None:
        reaction = self._tracker.peer.reaction
        # A stream that has only just ended still counts as in use, because the client would get its answer
        # and the GOAWAY together.
        now_open = len(self._tracker.streams)
        in_use, self._last_open = max(now_open, self._last_open), now_open
        self._most_open = max(self._most_open, now_open)
        if reaction is GoawayReaction.REPEATS_REFUSED:
            if (self._pause or self._will_not_pause(now)) and self._fix_last_stream():
                self._enter(Stage.REFUSING, now)
        elif reaction is GoawayReaction.TOLERANT or (
            self._will_not_pause(now) and self._is_peak(in_use, now)
        ):
            self._warn(now)
        elif self._pause and reaction is GoawayReaction.NEEDS_NO_STREAM:
            self.close_now(now)
        elif self._pause and self._reached(self._pause[1] + PAUSE, now):
            self._ping()
            self._enter(Stage.PROBING, now)

    def _probe(self, now: float) -> None:
        if not self.pings_out:
            if self._reached(self._acked_at + PAUSE, now):
                self._warn(now)
        elif self._client_had(PROBE_PATIENCE, now):
            # Skip the warning. A client that does not read while idle would find both GOAWAYs only after its
            # next request, and can retry that request only if the first GOAWAY that it reads refuses it.
            self.close_now(now)

    def _refuse(self, now: float) -> None:
        if self._refused and self._reached(
            min(self._first_refused_at + REFUSAL_PATIENCE, self._late_at), now
        ):
            self.close_now(now)
        elif not self._pause or self.pings_out:
            return
        elif self._nudges < self._refused:
            # In httpx each waiting request takes a turn at reading the socket. One that has its answer
            # fails if it is still in line at the GOAWAY, so a PING ends the turn of each refused one.
            self._nudges += 1
            self._ping()
        else:
            had_all_at = self._acked_at if self._refused else min(self._out.delivered_at, self._late_at)
            if self._reached(max(self._pause[1], had_all_at) + QUIET_MOMENT, now):
                self.close_now(now)

    def _will_not_pause(self, now: float) -> bool:
        """Return True to stop waiting for a pause. A client that opens no new stream is always waited for."""
        tracker, old = self._tracker, self._old_streams
        new_streams = (tracker.highest_stream - self._first_new_stream) // 2 + 1
        if new_streams <= 0 or self._pause or tracker.peer.reaction is GoawayReaction.ONLY_IN_A_PAUSE:
            return False
        while old and not self._would_finish(old[-1]):
            old.pop()
        is_busy = new_streams >= BUSY_STREAMS and not old
        return self._reached(self._busy_at if is_busy else self._late_at, now)

    def _is_peak(self, in_use: int, now: float) -> bool:
        """Return True if the client has as many streams open as ever, or if that is not worth waiting for."""
        self._gives_up_peak_at = min(self._gives_up_peak_at, now + PEAK_PATIENCE, self._late_at)
        return in_use >= self._most_open or self._reached(self._gives_up_peak_at, now)

    def _would_finish(self, stream: int) -> bool:
        """Return True if this request is still open, and is not an endless stream or a long poll."""
        tracker = self._tracker
        if stream in tracker.polls or ((reply := tracker.replies.get(stream)) and reply.may_end):
            return False
        return stream in tracker.streams or stream in tracker.answered_uploads

    def _warn(self, now: float) -> None:
        # Count this as unsure: on a busy machine the client may drop its requests too late to be noticed.
        if self._tracker.peer.reaction is GoawayReaction.NEEDS_NO_STREAM and self._tracker.streams:
            self._out.doubt = _FAILS_ON_GOAWAY
        self._send_goaway(h2.MAX_STREAM_ID, now)
        self._ping()
        self._enter(Stage.WARNED, now)

    def _send_goaway(self, last_stream: int, now: float) -> None:
        self._frames.append(h2.goaway(min(last_stream, self._tracker.goaway_last)))
        if self._heard_at is None:
            self._heard_at = max(now, self._out.delivered_at)

    def _ping(self) -> None:
        self._frames.append(_PING)
        self.pings_out += 1

    def _fix_last_stream(self) -> bool:
        """Let no new stream through. Return False if a half-forwarded frame header may still open one."""
        if self._tracker.client.header:
            return False
        self.last_stream = min(self.last_stream, self._tracker.highest_stream)
        return True

    def _enter(self, stage: Stage, now: float) -> None:
        self.stage, self._since = stage, now

    def _client_had(self, patience: float, now: float) -> bool:
        """Return True if the client has had `patience` seconds to answer the frames that began this stage."""
        start = max(self._since, min(self._out.delivered_at, self._late_at))
        return self._reached(self._terms.after(start, patience), now)

    def _reached(self, time: float, now: float) -> bool:
        """Return True if `time` has come. If not, ask to be woken then."""
        if now < time:
            self.due_at = min(self.due_at, time)
        return now >= time
