"""Spreads out the closes that make clients reconnect, so that the other instances meet no stampede."""

import math
from collections import OrderedDict

from agent.base.alarm import Alarm, Clock
from agent.base.pace import Pace
from agent.lifecycle.interfaces import Connection
from agent.lifecycle.timing import SLOWEST_PACE, Timing, last_close_at

_TICK = 0.01

Queue = OrderedDict[Connection, None]


class Pacer:
    def __init__(self, clock: Clock, timing: Timing, deadline: float) -> None:
        now = clock.time()
        self._clock = clock
        self._spread = timing.spread
        self._last_close_at = last_close_at(now, min(deadline, now + timing.closes_within))
        self._last_close_before_handover_at = min(
            self._last_close_at, max(deadline - timing.last_stretch, (now + self._last_close_at) / 2)
        )
        self._grace_ends_at = math.inf if timing.stream_grace is None else now + timing.stream_grace
        self._endless_if_begun_by = -math.inf if timing.endless_age is None else now - timing.endless_age
        self._sockets, self._endless, self._streams, self._opaque = (Queue() for _ in range(4))
        self._spares_opaque = False
        self._most_queued = 0
        self._paused_until = self._next_close_at = now
        self._hurrying = False
        self._alarm = Alarm(clock, self._close_those_due)

    def add(self, connection: Connection) -> None:
        self.discard(connection)
        pace, now = connection.pace, self._clock.time()
        if pace is Pace.NEVER:
            return
        queues = {Pace.SOCKET: self._sockets, Pace.STREAM: self._streams, Pace.OPAQUE: self._opaque}
        queues[pace][connection] = None
        # It has a place in both queues, since younger streams may share the connection with an endless one.
        if pace is Pace.STREAM and now - connection.stream_age <= self._endless_if_begun_by:
            self._endless[connection] = None
        self._most_queued = max(self._most_queued, self._queued)
        self._alarm.ring_by(now)

    def discard(self, connection: Connection) -> None:
        for queue in (self._sockets, self._endless, self._streams, self._opaque):
            queue.pop(connection, None)

    def pause_until(self, time: float) -> None:
        self._paused_until = time

    def spare_opaque(self, spare: bool) -> None:
        """Whether opaque connections are kept open for a hand-over."""
        if spare != self._spares_opaque:
            self._spares_opaque = spare
            self._alarm.ring_by(self._clock.time())

    def stop(self) -> None:
        self._alarm.cancel()

    @property
    def streams_end_at(self) -> float | None:
        """When the waiting streams get their turn, if any are waiting."""
        return min(self._grace_ends_at, self._must_start_at) if any(self._after_grace) else None

    @property
    def _after_grace(self) -> tuple[Queue, ...]:
        return (self._streams,) if self._spares_opaque else (self._streams, self._opaque)

    @property
    def _queued(self) -> int:
        return len(self._sockets) + sum(map(len, self._after_grace))

    @property
    def _rate(self) -> float:
        return max(self._most_queued / self._spread, SLOWEST_PACE) if self._spread else math.inf

    @property
    def _finish_by(self) -> float:
        """A hand-over waits for every other connection, so these must not use up the app's time."""
        awaits_handover = self._spares_opaque and self._opaque
        return self._last_close_before_handover_at if awaits_handover else self._last_close_at

    @property
    def _must_start_at(self) -> float:
        return self._finish_by - self._queued / self._rate

    def _close_those_due(self) -> None:
        now, rate = self._clock.time(), self._rate
        self._hurrying |= now >= self._must_start_at
        if self._hurrying:
            rate = max(rate, self._queued / max(self._finish_by - now, _TICK))
        self._next_close_at = max(self._next_close_at, now - 3 * _TICK)  # a stall is not made up in a burst
        turns = [(self._sockets, self._paused_until), (self._endless, self._paused_until)]
        turns += [(queue, max(self._paused_until, self._grace_ends_at)) for queue in self._after_grace]
        for queue, turn in turns:
            if not self._hurrying and now < turn:
                if queue:
                    self._alarm.ring_by(min(turn, self._must_start_at))
                continue
            older_than = now - self._endless_if_begun_by if queue is self._endless else 0
            while queue and self._next_close_at <= now:
                self._next_close_at += 1 / rate
                queue.popitem(last=False)[0].end(older_than)
            if queue:
                self._alarm.ring_by(now + _TICK)
