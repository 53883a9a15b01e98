"""Says when a WebSocket's Close is due. `DRAIN_WS_REPLY_WAIT` picks one of two rules.

`ReplyWait` is for a time in that setting. It takes the app's next message for the answer to the client's last
one, and waits no longer than that time.

`EvidenceWait` is for `auto`. The Close waits for evidence that the client expects no answer: a known dialect
has no open call, or the `Turns` of an unknown one are settled. Without evidence it waits for the last call,
which comes near the deadline, and then closes in the best gap that it can find.

Evidence is about the calls made so far. A call that the client makes while our Close is on its way to it is
lost all the same, so the Close also keeps clear of the moment when the next call is expected. That moment is
predicted from the pause before the latest call. A client that calls back to back has no safe moment. It is
left alone for as long as possible, since it may yet finish, and is then closed right behind an answer.

A Close that waits loses its place in the drain's pace, so it needs another turn once it is due.
"""

import math
import sys

from agent.base.doubt import Doubt
from agent.base.pace import Turn
from agent.protocols.goodbye import QUIET_MOMENT, QUIET_MOMENT_PATIENCE, Output, QuietMoment, Terms
from agent.protocols.websocket.dialects.dialect import Dialect
from agent.protocols.websocket.tracker import WebSocket
from agent.protocols.websocket.turns import Turns

# A slow answer often comes as several messages, such as a result and then "complete".
REST_OF_ANSWER_PATIENCE = 0.25
# In a known dialect, the app gets this long to answer a one-way message with events of its own.
ONE_WAY_PATIENCE = 10.0
SHORTEST_PAUSE = 0.02  # A client that pauses for less than this between calls is calling back to back.
NEXT_CALL_MARGIN = 0.25  # The next call may come this much earlier or later than expected.
PROMPTLY = 0.1  # A Close that is due within this time of its order takes its turn, and any other puts it off.
# A turn to close stays valid this long, so that it lasts until a busy client's next pause. Such a pause is
# too short to ask for a new turn.
TURN_LASTS = 2.0

_HAND_OVER = "set DRAIN_WS_HANDOVER=true if the app closes its own WebSockets when it is told to stop"
UNKNOWN_DIALECT = Doubt(
    "a WebSocket of no known dialect, whose client may have been waiting for an answer",
    f"{_HAND_OVER}, or set DRAIN_WS_REPLY_WAIT to the time that its slowest answer takes",
)
MAY_HAVE_NO_END = Doubt(
    "a WebSocket with a stream or a message that the app may not have finished answering",
    f"{_HAND_OVER}, or raise DRAIN_TIMEOUT if the answer needs more time",
)
NO_ANSWER = Doubt(
    "a WebSocket whose client's last message had no answer",
    "raise DRAIN_WS_REPLY_WAIT if calls take that long, or set it to auto",
)
NO_PAUSE = Doubt("a WebSocket whose client was making its next call as it was closed", _HAND_OVER)


class Timing:
    """One is made when the socket is ordered to close, and dropped if that order is taken back."""

    def __init__(self, tracker: WebSocket, terms: Terms, quiet: QuietMoment, now: float) -> None:
        self._tracker, self._terms, self._quiet = tracker, terms, quiet
        self._ordered_at = now
        quiet.seek(now, terms)

    def due_at(self, now: float) -> float:
        """Return when the Close is due if nothing more is sent."""
        raise NotImplementedError

    def take_from_app(self, data: bytes, now: float) -> int:
        """Track `data` up to the first place where a Close may be due. Return how much that was."""
        raise NotImplementedError

    def take_turn(self, out: Output, now: float) -> None:
        """Record in `out` whether the order to close will be carried out promptly."""

    def has_turn(self, now: float) -> bool:
        return True

    def note_close(self, out: Output, now: float) -> None:
        """Record in `out` what the Close that is being sent may cost."""

    def note_late_message(self, out: Output) -> None:
        """The client sent something before it saw our Close."""

    def last_call(self, now: float) -> None:
        """The deadline is near."""


class ReplyWait(Timing):
    def __init__(
        self, tracker: WebSocket, terms: Terms, quiet: QuietMoment, now: float, seconds: float
    ) -> None:
        super().__init__(tracker, terms, quiet, now)
        self._seconds = seconds
        self._waited_for_rest = False

    def due_at(self, now: float) -> float:
        return max(self._quiet.due_at, self._answer_due_at)

    def take_from_app(self, data: bytes, now: float) -> int:
        tracker = self._tracker
        if now >= self._answer_due_at:
            return tracker.from_app_until(data, 0 if now >= self._quiet.due_at else sys.maxsize)
        end = tracker.from_app_until(data, tracker.app.messages + 1)
        if not tracker.client_spoke_last:
            self._allow_for_rest_of_answer(now)
        return end

    def note_close(self, out: Output, now: float) -> None:
        if self._answer_due_at > self._ordered_at:
            out.doubt = NO_ANSWER

    @property
    def _answer_due_at(self) -> float:
        """The app may be working on an answer until this time. A client gains no time by talking on."""
        if not self._tracker.client_spoke_last:
            return -math.inf
        return min(self._tracker.asked_at + self._seconds, self._terms.after(self._ordered_at, self._seconds))

    def _allow_for_rest_of_answer(self, now: float) -> None:
        """The wait for an answer may have used up the time to find a quiet moment, so add a little, once."""
        until = self._terms.after(now, REST_OF_ANSWER_PATIENCE)
        was_slow = now - self._tracker.asked_at >= QUIET_MOMENT
        if was_slow and not self._waited_for_rest and until > (self._quiet.give_up_at or 0):
            self._quiet.give_up_at, self._waited_for_rest = until, True


class EvidenceWait(Timing):
    def __init__(self, tracker: WebSocket, terms: Terms, quiet: QuietMoment, now: float) -> None:
        super().__init__(tracker, terms, quiet, now)
        self._last_call_at: float | None = None
        self._turn_ends_at = -math.inf

    def due_at(self, now: float) -> float:
        settled_at = evidence_at(self._tracker, self._terms)
        on_evidence = self._clear_of_next_call(max(now, settled_at, self._quiet.due_at))
        if self._last_call_at is None:
            return on_evidence
        last_moment = self._terms.after(self._last_call_at, self._terms.settings.timeout)
        if now >= settled_at:
            best_gap = self._last_gap(last_moment)
        elif self._expects_answer(now):
            best_gap = last_moment
        else:
            best_gap = min(
                self._quiet.last_byte_at + QUIET_MOMENT, self._last_call_at + QUIET_MOMENT_PATIENCE
            )
        return min(on_evidence, best_gap, last_moment)

    def take_from_app(self, data: bytes, now: float) -> int:
        may_close = self.has_turn(now) and now >= self.due_at(now)
        return self._tracker.from_app_until(data, 0 if may_close else sys.maxsize)

    def take_turn(self, out: Output, now: float) -> None:
        if out.turn is Turn.WANTED or self.due_at(now) <= now + PROMPTLY:
            out.turn, self._turn_ends_at = Turn.TAKEN, now + TURN_LASTS
        else:
            out.turn = Turn.PUT_OFF

    def has_turn(self, now: float) -> bool:
        return now < self._turn_ends_at or self._last_call_at is not None

    def last_call(self, now: float) -> None:
        if self._last_call_at is None:
            self._last_call_at = now

    def note_close(self, out: Output, now: float) -> None:
        tracker, dialect = self._tracker, self._tracker.dialect
        if now >= evidence_at(tracker, self._terms):
            never_paused = self._calls_back_to_back and self._pace.asked_at >= self._ordered_at
            if dialect and never_paused and now < self._clear_of_next_call(now):
                out.doubt = NO_PAUSE
        elif not dialect:
            out.doubt = UNKNOWN_DIALECT
        elif any(dialect.calls.values()):
            out.forced, out.why_forced = True, f"{tracker.waiting_for}, and DRAIN_TIMEOUT has run out"
        elif self._expects_answer(now):
            out.doubt = MAY_HAVE_NO_END

    def note_late_message(self, out: Output) -> None:
        tracker, dialect = self._tracker, self._tracker.dialect
        is_call = dialect.asked_at == tracker.asked_at if dialect else tracker.turns.are_strict
        if is_call and not (out.forced or out.doubt):
            out.doubt = NO_PAUSE

    def _expects_answer(self, now: float) -> bool:
        """Return True if an answer that the app sends now could be the one that the client waits for."""
        tracker, dialect = self._tracker, self._tracker.dialect
        if dialect and (dialect.calls or now < dialect.last_uncertain_call_at + self._terms.settings.timeout):
            return True
        return tracker.client.in_message or tracker.turns.client_spoke_last

    @property
    def _pace(self) -> Dialect | Turns:
        """Return whichever holds the client's latest exchange: its calls or its other messages."""
        dialect, turns = self._tracker.dialect, self._tracker.turns
        return dialect if dialect and dialect.answered_at >= turns.answered_at else turns

    @property
    def _thinking_time(self) -> float:
        """The pause that we see between an answer and the next call includes a round trip."""
        return self._pace.pause - self._tracker.round_trip

    @property
    def _calls_back_to_back(self) -> bool:
        return self._thinking_time < SHORTEST_PAUSE

    def _clear_of_next_call(self, earliest: float) -> float:
        """Return the first time from `earliest` on at which a Close is unlikely to cross a new call."""
        pace, thinking = self._pace, self._thinking_time
        overdue_at = pace.answered_at + pace.pause + NEXT_CALL_MARGIN
        if not self._calls_back_to_back:
            # One call often leads straight to another, so the Close gives that one time to show.
            earliest = max(
                earliest, pace.answered_at + min(QUIET_MOMENT + self._tracker.round_trip, thinking / 4)
            )
            is_clear = earliest < pace.answered_at + max(thinking / 2, thinking - NEXT_CALL_MARGIN)
        else:
            # A quick exchange of unknown messages is most often a game or an echo, which never finishes.
            is_quick = not self._tracker.dialect and 0 <= pace.answered_at - pace.asked_at < QUIET_MOMENT
            is_clear = is_quick and earliest >= self._ordered_at + QUIET_MOMENT_PATIENCE
        return earliest if is_clear else max(earliest, overdue_at)

    def _last_gap(self, last_moment: float) -> float:
        """Return from when on a gap between two calls must be taken, because another may not come in time."""
        pace = self._pace
        return last_moment - max(QUIET_MOMENT_PATIENCE, 2 * (pace.answered_at - pace.asked_at))


def evidence_at(tracker: WebSocket, terms: Terms) -> float:
    """Return from when there is evidence that the client expects no answer, if nothing more is sent."""
    timeout, dialect = terms.settings.timeout, tracker.dialect
    if tracker.client.in_message or (dialect and dialect.calls):
        return math.inf
    if not dialect:
        return tracker.turns.settled_at(timeout)
    patience = min(timeout, ONE_WAY_PATIENCE)
    return max(
        tracker.turns.settled_at(patience),
        dialect.last_uncertain_call_at + timeout,
        tracker.opened_at + patience if dialect.missed_start else -math.inf,
    )
