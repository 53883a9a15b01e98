"""The connections' timers.

Most are cancelled within microseconds, which is costly with the event loop's own. So deadlines are rounded
up to a tick, and all that fall in one tick share a set and a single timer of the loop.
"""

import asyncio
import math
from time import monotonic
from typing import Protocol

from agent.relay.poller import TURN_SECONDS

_TICK = 0.01
UNSET = 0


class TimerTarget(Protocol):
    tick: int  # The tick in which it will be woken, or UNSET. Only `Timers` writes this.

    def wake(self) -> None:
        """The deadline may have moved since the timer was set, so check the time and set it again."""


class Timers:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._targets: dict[int, set[TimerTarget]] = {}
        self._last_tick = UNSET

    def wake_by(self, target: TimerTarget, due_at: float) -> None:
        if (tick := math.ceil(due_at / _TICK)) <= self._last_tick:
            tick = self._last_tick + 1
        if target.tick:
            if target.tick <= tick:
                return
            self.cancel(target)
        if tick not in self._targets:
            self._targets[tick] = set()
            self._loop.call_later(tick * _TICK - monotonic(), self._fire, tick)
        self._targets[tick].add(target)
        target.tick = tick

    def cancel(self, target: TimerTarget) -> None:
        if target.tick:
            self._targets[target.tick].remove(target)
            target.tick = UNSET

    def _fire(self, tick: int) -> None:
        self._last_tick = max(self._last_tick, tick)
        targets, stop_at = self._targets[tick], monotonic() + TURN_SECONDS
        while targets and monotonic() < stop_at:
            target = targets.pop()
            target.tick = UNSET
            target.wake()
        if targets:
            self._loop.call_soon(self._fire, tick)
        else:
            del self._targets[tick]
