"""Spreads out the closes that make clients reconnect, so that the other instances meet no stampede."""

import math
from collections import OrderedDict

from agent.base.alarm import Alarm, Clock
from agent.base.pace import Pace
from agent.lifecycle.interfaces import Connection
from agent.lifecycle.timing import SLOWEST_PACE, Timing, last_close_at

_TICK = 0.01


class Pacer:
    def __init__(self, clock: Clock, timing: Timing, deadline: float) -> None:
        now = clock.time()
        self._clock = clock
        self._spread = timing.spread
        self._finish_by = last_close_at(now, deadline)
        self._grace_ends_at = math.inf if timing.stream_grace is None else now + timing.stream_grace
        self._queues: dict[Pace, OrderedDict[Connection, None]] = {
            Pace.SOCKET: OrderedDict(),
            Pace.STREAM: OrderedDict(),
        }
        self._most_queued = 0
        self._paused_until = self._next_close_at = now
        self._hurrying = False
        self._alarm = Alarm(clock, self._close_those_due)

    def add(self, connection: Connection) -> None:
        self.discard(connection)
        if connection.pace is not Pace.NEVER:
            self._queues[Pace.SOCKET if connection.pace is Pace.SOCKET else Pace.STREAM][connection] = None
            self._most_queued = max(self._most_queued, self._queued)
            self._alarm.ring_by(self._clock.time())

    def discard(self, connection: Connection) -> None:
        for queue in self._queues.values():
            queue.pop(connection, None)

    def pause_until(self, time: float) -> None:
        self._paused_until = time

    def stop(self) -> None:
        self._alarm.cancel()

    @property
    def streams_end_at(self) -> float | None:
        """When the waiting streams get their turn, if any are waiting."""
        return min(self._grace_ends_at, self._must_start_at) if self._queues[Pace.STREAM] else None

    @property
    def _queued(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def _rate(self) -> float:
        return max(self._most_queued / self._spread, SLOWEST_PACE) if self._spread else math.inf

    @property
    def _must_start_at(self) -> float:
        return self._finish_by - self._queued / self._rate

    def _close_those_due(self) -> None:
        now = self._clock.time()
        self._hurrying |= now >= self._must_start_at
        rate = (
            max(self._rate, self._queued / max(self._finish_by - now, _TICK))
            if self._hurrying
            else self._rate
        )
        self._next_close_at = max(self._next_close_at, now - 3 * _TICK)  # a stall is not made up in a burst
        for pace, queue in self._queues.items():
            turn = self._paused_until if pace is Pace.SOCKET else max(self._paused_until, self._grace_ends_at)
            if not self._hurrying and now < turn:
                if queue:
                    self._alarm.ring_by(min(turn, self._must_start_at))
                continue
            while queue and self._next_close_at <= now:
                self._next_close_at += 1 / rate
                queue.popitem(last=False)[0].end()
            if queue:
                self._alarm.ring_by(now + _TICK)
