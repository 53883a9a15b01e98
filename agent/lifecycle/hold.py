"""Covers for an app that restarts in place: new connections wait for it, and the instance stays offered.

A hold begins with a launcher's drain, or when an app that has been ready goes. The waiting are let in as
soon as the new app is healthy, but the hold is over only when that app has become ready. Until then a
failure makes clients wait again within the same time limit, so an app that cannot start is not covered for
longer than one hold.
"""

import math
from collections import Counter
from enum import Enum, StrEnum, auto

from agent.base.logs import Logger
from agent.lifecycle.interfaces import Admission

log = Logger(__name__)

# The app's ports and its URL are checked separately, so the first sign of a crash looks like any failure.
DOUBT = 0.5
# An app that becomes ready and crashes, again and again, is withdrawn each time after this many crashes.
MOST_CRASHES = 3
CRASHES_FORGOTTEN_AFTER = 60.0


class HoldResult(StrEnum):
    RECOVERED = "recovered"
    RAN_OUT = "ran_out"
    INTERRUPTED = "interrupted"  # by a signal or an operator's drain


class _State(Enum):
    OFF = auto()  # there is no app worth waiting for
    WATCHING = auto()  # the app has been ready, so it is waited for if it goes
    DOUBTING = auto()  # it has just failed a check, and may be about to go
    WAITING = auto()  # for the next app
    TRYING = auto()  # the next app is healthy, but not yet ready


class Hold:
    def __init__(self, limit: float | None) -> None:
        self.results: Counter[str] = Counter()
        self.keeps_offered = False
        self._limit = limit or 0.0
        self._state = _State.OFF
        self._ends_at = math.inf
        self._crashes = 0
        self._last_crash_at = -math.inf

    @property
    def enabled(self) -> bool:
        return self._limit > 0

    @property
    def active(self) -> bool:
        return self._state in (_State.WAITING, _State.TRYING)

    @property
    def admission(self) -> Admission:
        if self._state is _State.OFF:
            return Admission.DIRECT
        return Admission.HOLD if self._state is _State.WAITING else Admission.HOLD_IF_REFUSED

    @property
    def due_at(self) -> float:
        """When `expire` must be called."""
        return self._ends_at if self._state in (_State.DOUBTING, _State.WAITING) else math.inf

    def begin_restart(self, now: float) -> None:
        if self._state is not _State.WAITING:
            self._begin("the launcher", now, offered=True)

    def app_is_ready(self) -> None:
        if self.active:
            log.info("the hold is over: the app is ready")
            self.results[HoldResult.RECOVERED] += 1
        self._become(_State.WATCHING if self.enabled else _State.OFF)

    def app_is_not_ready(self, now: float, *, up: bool, gone: bool, offered: bool) -> None:
        if self.active:
            self._state = _State.TRYING if up else _State.WAITING
        elif gone and self._state is not _State.OFF:
            self._crashed(now, offered)
        elif offered and self._state is _State.WATCHING:
            self._state, self._ends_at, self.keeps_offered = _State.DOUBTING, now + DOUBT, True

    def expire(self) -> None:
        if self._state is _State.DOUBTING:
            self._become(_State.WATCHING)
            return
        log.warning("the hold ran out, so the instance is withdrawn", after=f"{self._limit:g}s (DRAIN_HOLD)")
        self.results[HoldResult.RAN_OUT] += 1
        self._become(_State.OFF)

    def interrupt(self) -> None:
        if self.active:
            self.results[HoldResult.INTERRUPTED] += 1
        self._become(_State.OFF)

    def _crashed(self, now: float, offered: bool) -> None:
        in_a_row = now - self._last_crash_at < CRASHES_FORGOTTEN_AFTER
        self._crashes, self._last_crash_at = self._crashes + 1 if in_a_row else 1, now
        if self._crashes <= MOST_CRASHES:
            self._begin("the app has gone", now, offered)
        else:
            log.warning("no hold: the app keeps crashing", crashes=self._crashes)
            self._become(_State.OFF)

    def _begin(self, cause: str, now: float, offered: bool) -> None:
        self._state, self._ends_at, self.keeps_offered = _State.WAITING, now + self._limit, offered
        log.info("holding new connections", cause=cause, at_most=f"{self._limit:g}s")

    def _become(self, state: _State) -> None:
        self._state, self._ends_at, self.keeps_offered = state, math.inf, False
