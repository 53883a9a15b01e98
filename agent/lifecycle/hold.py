"""DRAIN_HOLD: keeps new clients waiting while the app restarts, so that the instance can stay in service.

A hold begins when the launcher asks for a drain, or when an app that was ready stops listening. The waiting
clients are connected as soon as the new app passes a health check. But the hold is over only once that app
has stayed healthy for DRAIN_MIN_HEALTHY_TIME. If it fails before then, clients wait again within the same
time limit. So an app that cannot start keeps the instance in service for one DRAIN_HOLD at most.
"""

import math
from collections import Counter
from enum import Enum, StrEnum, auto

from agent.base.logs import Logger
from agent.lifecycle.interfaces import Admission

log = Logger(__name__)

# The first sign of a crash is a failed check like any other, and the closed port shows a moment later. So
# after a failed check the instance stays in service for this many seconds.
DOUBT = 0.5
# After this many crashes there are no more holds. The count resets after a minute without a crash.
MOST_CRASHES = 3
CRASHES_FORGOTTEN_AFTER = 60.0


class HoldResult(StrEnum):
    RECOVERED = "recovered"
    RAN_OUT = "ran_out"
    INTERRUPTED = "interrupted"  # A stop signal or an operator's drain ended it.


class _State(Enum):
    OFF = auto()  # DRAIN_HOLD is off, or no app has been ready that could be waited for.
    WATCHING = auto()  # The app has been ready, so a hold begins if it stops listening.
    DOUBTING = auto()  # The app has just failed a check, and may be crashing.
    WAITING = auto()  # New clients wait for the next app.
    TRYING = auto()  # The next app passes its checks and gets clients, but is not ready yet.


class Hold:
    def __init__(self, limit: float | None) -> None:
        self.results: Counter[str] = Counter()
        self.keeps_in_service = False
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
            self._begin("the launcher", now, in_service=True)

    def app_is_ready(self) -> None:
        if self.active:
            log.info("the hold is over: the app is ready")
            self.results[HoldResult.RECOVERED] += 1
        self._become(_State.WATCHING if self.enabled else _State.OFF)

    def app_is_not_ready(self, now: float, *, up: bool, gone: bool, in_service: bool) -> None:
        if self.active:
            self._state = _State.TRYING if up else _State.WAITING
        elif gone and self._state is not _State.OFF:
            self._crashed(now, in_service)
        elif in_service and self._state is _State.WATCHING:
            self._state, self._ends_at, self.keeps_in_service = _State.DOUBTING, now + DOUBT, True

    def expire(self) -> None:
        if self._state is _State.DOUBTING:
            self._become(_State.WATCHING)
            return
        log.warning(
            "the hold ran out, so the instance is withdrawn",
            after=f"{self._limit:g}s (DRAIN_HOLD)",
            fix="read the app's log; if it only starts slowly, raise DRAIN_HOLD",
        )
        self.results[HoldResult.RAN_OUT] += 1
        self._become(_State.OFF)

    def interrupt(self) -> None:
        if self.active:
            self.results[HoldResult.INTERRUPTED] += 1
        self._become(_State.OFF)

    def _crashed(self, now: float, in_service: bool) -> None:
        in_a_row = now - self._last_crash_at < CRASHES_FORGOTTEN_AFTER
        self._crashes, self._last_crash_at = self._crashes + 1 if in_a_row else 1, now
        if self._crashes <= MOST_CRASHES:
            self._begin("the app stopped listening", now, in_service)
        else:
            log.warning("no hold: the app keeps crashing", crashes=self._crashes, fix="read the app's log")
            self._become(_State.OFF)

    def _begin(self, cause: str, now: float, in_service: bool) -> None:
        self._state, self._ends_at, self.keeps_in_service = _State.WAITING, now + self._limit, in_service
        log.info("holding new connections", cause=cause, at_most=f"{self._limit:g}s")

    def _become(self, state: _State) -> None:
        self._state, self._ends_at, self.keeps_in_service = state, math.inf, False
