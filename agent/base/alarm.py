"""A timer that can only be moved earlier. Its callback works out what is due, and then sets it again."""

import math
from collections.abc import Callable
from typing import Protocol

_GRAIN = 0.001  # The event loop's clock counts whole milliseconds.


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    """The part of an event loop that keeps time."""

    def time(self) -> float: ...

    def call_later(self, delay: float, callback: Callable[[], object], /) -> Timer: ...


class Alarm:
    def __init__(self, clock: Clock, callback: Callable[[], None]) -> None:
        self._clock = clock
        self._callback = callback
        self._timer: Timer | None = None
        self._due_at = math.inf

    def ring_by(self, due_at: float) -> None:
        if due_at < self._due_at:
            self.cancel()
            self._due_at = due_at
            self._timer = self._clock.call_later(max(due_at - self._clock.time(), _GRAIN), self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._due_at = None, math.inf

    def _ring(self) -> None:
        self._timer, self._due_at = None, math.inf
        self._callback()
