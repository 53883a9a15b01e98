"""The connections' timers. Those that fall due together share one timer of the event loop's."""

import asyncio
import math
from time import monotonic
from typing import Protocol

from agent.relay.poller import TURN_SECONDS

_TICK = 0.01
UNSET = 0


class Sleeper(Protocol):
    tick: int  # when its timer rings, or UNSET. Only `Timers` writes it.

    def wake(self) -> None:
        """It may be early, so look at the time, and set the timer again."""


class Timers:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._sleepers: dict[int, set[Sleeper]] = {}
        self._last_tick = UNSET

    def wake_by(self, sleeper: Sleeper, due_at: float) -> None:
        tick = max(math.ceil(due_at / _TICK), self._last_tick + 1)
        if sleeper.tick:
            if sleeper.tick <= tick:
                return
            self.cancel(sleeper)
        if tick not in self._sleepers:
            self._sleepers[tick] = set()
            self._loop.call_later(tick * _TICK - monotonic(), self._ring, tick)
        self._sleepers[tick].add(sleeper)
        sleeper.tick = tick

    def cancel(self, sleeper: Sleeper) -> None:
        if sleeper.tick:
            self._sleepers[sleeper.tick].remove(sleeper)
            sleeper.tick = UNSET

    def _ring(self, tick: int) -> None:
        self._last_tick = max(self._last_tick, tick)
        sleepers, stop_at = self._sleepers[tick], monotonic() + TURN_SECONDS
        while sleepers and monotonic() < stop_at:
            sleeper = sleepers.pop()
            sleeper.tick = UNSET
            sleeper.wake()
        if sleepers:
            self._loop.call_soon(self._ring, tick)
        else:
            del self._sleepers[tick]
