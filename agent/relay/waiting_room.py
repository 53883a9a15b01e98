"""The connections that wait while the app restarts (`DRAIN_HOLD`).

An app that has just started has cold caches and often a short accept queue. So when it is back, the waiting
connections are let in a few at a time, oldest first, at a rate that doubles every second.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from agent.base.alarm import Alarm, Clock

MAX_HELD = 4096
FIRST_RATE = 100.0  # This is in connections a second.
_TICK = 0.01

T = TypeVar("T")


class WaitingRoom(Generic[T]):
    def __init__(self, clock: Clock, admit: Callable[[T], None]) -> None:
        self._clock = clock
        self._admit = admit
        self._waiting: OrderedDict[T, None] = OrderedDict()
        self._alarm = Alarm(clock, self._admit_those_due)
        self._is_open = False
        self._rate = FIRST_RATE
        self._credit = 0.0

    def __len__(self) -> int:
        return len(self._waiting)

    def __contains__(self, one: T) -> bool:
        return one in self._waiting

    def add(self, one: T) -> None:
        if not self._waiting:
            self._slow_down()
        self._waiting[one] = None
        self._set_alarm()

    def discard(self, one: T) -> None:
        self._waiting.pop(one, None)

    def set_open(self, is_open: bool) -> None:
        if is_open != self._is_open:
            self._is_open = is_open
            self._slow_down()
            self._set_alarm()

    def take_all(self) -> list[T]:
        waiting, self._waiting = self._waiting, OrderedDict()
        return list(waiting)

    def _slow_down(self) -> None:
        self._rate, self._credit = FIRST_RATE, 0.0

    def _set_alarm(self) -> None:
        if self._is_open and self._waiting:
            self._alarm.ring_by(self._clock.time() + _TICK)

    def _admit_those_due(self) -> None:
        """Count ticks instead of elapsed time, so that a stall of the agent is never followed by a burst."""
        if not self._is_open:
            return
        self._credit += self._rate * _TICK
        self._rate = min(self._rate * 2**_TICK, MAX_HELD / _TICK)
        count, self._credit = divmod(self._credit, 1)
        for _ in range(min(int(count), len(self._waiting))):
            if self._waiting:
                self._admit(self._waiting.popitem(last=False)[0])
        self._set_alarm()
