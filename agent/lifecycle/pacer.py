"""Spreads out the closes that make clients reconnect, so that other instances do not get them all at once.

Each connection waits in a queue for its next order. All queues share one rate: the number of connections
divided by DRAIN_SPREAD, and at least 100 a second.

    ready ── end ──▶ undecided ── last call     WebSockets and streams; most close on `end`
                └──▶ for the app ── last call   those that only the app can end, unless they are handed over
    asking ── end                               WebSockets that put off their turn, and can close now
    in grace ── end                             streams, if DRAIN_STREAM_GRACE is a time
    raw TCP ── end                              unless they are handed over

A WebSocket that cannot close safely at its turn gives that turn back, and asks for another when it can.
Otherwise all those that wait for one event, such as a broadcast, would close together.

A queue normally waits for its turn, and the turn of a last call never comes. But once the time that is left
is only just enough for all who wait, the pacer serves every queue, just fast enough to finish in time.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable

from agent.base.alarm import Alarm, Clock
from agent.base.pace import Pace, Turn
from agent.config.settings import Settings
from agent.lifecycle import timing
from agent.lifecycle.interfaces import OpenConnection

SLOWEST_RATE = 100.0  # orders a second
# A goodbye takes CPU time in the agent, the app and the client. A busy core manages about this many a second,
# so the pacer never counts on more. It goes faster only while the clients' replies keep up.
DEPENDABLE_RATE = 1000.0
_REPLY_IS_LATE_AFTER = 0.25
_MOST_LATE_REPLIES = 100
# WebSockets that ask for another turn have waited already, so this many may close ahead of the pace. That is
# too few to trouble the other instances, and keeps a small drain from waiting twice.
SPARE_TURNS = 250
_TICK = 0.01

Queue = OrderedDict[OpenConnection, None]


class Pacer:
    def __init__(
        self, clock: Clock, settings: Settings, deadline: float, on_last_moment: Callable[[], None]
    ) -> None:
        now = clock.time()
        self._clock = clock
        self._settings = settings
        self._on_last_moment = on_last_moment
        self._last_close_at = timing.last_close_at(now, deadline)
        # A hand-over waits for every other connection, so those must not use up the app's share of the time.
        self._last_close_before_handover_at = min(
            self._last_close_at,
            max(deadline - timing.last_stretch(settings), (now + self._last_close_at) / 2),
        )
        self._grace_ends_at = timing.stream_grace_ends_at(settings, now)
        self._queues = [Queue() for _ in range(6)]
        self._asking, self._ready, self._in_grace, self._raw_tcp, self._undecided, self._for_app = (
            self._queues
        )
        self._spare_turns = SPARE_TURNS
        self._expects_handover = False
        self._most_queued = 0
        self._paused_until = self._next_order_at = now
        self._recently_ended: deque[tuple[float, OpenConnection]] = deque()
        self._late_replies: set[OpenConnection] = set()
        self._alarm = Alarm(clock, self._give_due_orders)

    def add(self, connection: OpenConnection) -> None:
        if connection in self._asking:
            return
        self.discard(connection)
        if (pace := connection.pace) is Pace.NEVER:
            return
        if connection.turn is Turn.WANTED:
            self._asking[connection] = None
        elif pace is Pace.OPAQUE:
            self._raw_tcp[connection] = None
        elif pace is Pace.STREAM and self._settings.stream_grace_time is not None:
            self._in_grace[connection] = None
        else:
            self._ready[connection] = None
        self._most_queued = max(self._most_queued, self._queued)
        self._alarm.ring_by(self._clock.time())

    def discard(self, connection: OpenConnection) -> None:
        self._late_replies.discard(connection)
        for queue in self._queues:
            queue.pop(connection, None)

    def pause_until(self, time: float) -> None:
        self._paused_until = time

    def finish_by(self, time: float) -> None:
        self._last_close_at = min(self._last_close_at, time)
        self._last_close_before_handover_at = min(self._last_close_before_handover_at, time)

    def expect_handover(self, expected: bool) -> None:
        """While a hand-over is expected or under way, the connections that it concerns get no order."""
        if expected != self._expects_handover:
            self._expects_handover = expected
            self._alarm.ring_by(self._clock.time())

    def stop(self) -> None:
        self._alarm.cancel()

    @property
    def streams_end_at(self) -> float | None:
        """When the waiting streams start to be ended, or None if there are none."""
        has_raw_tcp = self._raw_tcp and not self._expects_handover
        if self._in_grace or has_raw_tcp or any(each.pace is Pace.STREAM for each in self._undecided):
            return min(self._grace_ends_at, self._must_start_at)
        return None

    @property
    def _queued(self) -> int:
        spared = len(self._raw_tcp) + len(self._for_app) if self._expects_handover else 0
        return sum(map(len, self._queues)) - spared

    @property
    def _rate(self) -> float:
        spread = self._settings.spread
        return max(self._most_queued / spread, SLOWEST_RATE) if spread else math.inf

    @property
    def _done_by(self) -> float:
        hands_over = self._expects_handover and (self._raw_tcp or self._for_app)
        return self._last_close_before_handover_at if hands_over else self._last_close_at

    @property
    def _must_start_at(self) -> float:
        return self._done_by - self._queued / min(self._rate, DEPENDABLE_RATE)

    def _give_due_orders(self) -> None:
        now, rate = self._clock.time(), self._rate
        if is_last_moment := now >= self._must_start_at:
            rate = max(min(rate, DEPENDABLE_RATE), self._queued / max(self._done_by - now, _TICK))
        clients_keep_up = self._count_late_replies(now) < _MOST_LATE_REPLIES
        # After a stall of the event loop, the orders that were missed must not come in one burst.
        self._next_order_at = max(self._next_order_at, now - 3 * _TICK)
        for queue, turn in self._turns():
            may_go = is_last_moment or (now >= turn and clients_keep_up)
            while may_go and queue and self._next_order_at <= now:
                is_put_off = self._give_order(queue, now, is_last_moment).turn is Turn.PUT_OFF
                self._next_order_at += 1 / (max(rate, DEPENDABLE_RATE) if is_put_off else rate)
            while may_go and queue is self._asking and queue and self._spare_turns:
                self._spare_turns -= 1
                self._give_order(queue, now, is_last_moment)
        for queue, turn in self._turns():
            if queue:
                starts_at = min(turn, self._must_start_at)
                self._alarm.ring_by(starts_at if starts_at > now else now + _TICK)

    def _turns(self) -> list[tuple[Queue, float]]:
        after_grace = max(self._paused_until, self._grace_ends_at)
        turns = [
            (self._ready, self._paused_until),
            (self._asking, self._paused_until),
            (self._in_grace, after_grace),
            (self._undecided, math.inf),
        ]
        if not self._expects_handover:
            turns += [(self._raw_tcp, after_grace), (self._for_app, math.inf)]
        return turns

    def _give_order(self, queue: Queue, now: float, is_last_moment: bool) -> OpenConnection:
        if is_last_moment:
            self._on_last_moment()
        connection = queue.popitem(last=False)[0]
        if queue is self._ready or queue is self._asking:
            self._end_on_evidence(connection, now)
            if is_last_moment and connection in self._undecided:
                del self._undecided[connection]
                connection.last_call()
        elif queue is self._in_grace or queue is self._raw_tcp:
            connection.end()
        else:
            connection.last_call()
        return connection

    def _end_on_evidence(self, connection: OpenConnection, now: float) -> None:
        self._undecided[connection] = None  # This comes first, because `end` may close and so discard it.
        self._recently_ended.append((now, connection))
        connection.end()
        if connection in self._undecided and connection.is_left_to_app(last_chance=True):
            self._for_app[connection] = self._undecided.pop(connection)

    def _count_late_replies(self, now: float) -> int:
        while self._recently_ended and self._recently_ended[0][0] + _REPLY_IS_LATE_AFTER <= now:
            connection = self._recently_ended.popleft()[1]
            if connection in self._undecided and connection.owes_reply:
                self._late_replies.add(connection)
        return len(self._late_replies)
