"""Decides from the app's health whether the instance is ready, and when to give up on its start."""

import math

from agent.config.settings import Settings


class StartGate:
    def __init__(self, settings: Settings) -> None:
        self.ready = False
        self.ever_ready = False
        self.failed_starts = 0  # This count resets when the app becomes ready.
        self.total_failed_starts = 0
        self._settings = settings
        self._healthy_since: float | None = None
        self._opened_at = 0.0

    def begin(self, now: float) -> None:
        self.ready, self._healthy_since, self._opened_at = False, None, now

    def record(self, healthy: bool, now: float) -> None:
        if not healthy:
            if self._healthy_since is not None and not self.ready:
                self.failed_starts += 1
                self.total_failed_starts += 1
            self.ready, self._healthy_since = False, None
            return
        if self._healthy_since is None:
            self._healthy_since = now
        if now - self._healthy_since >= self._settings.min_healthy_time:
            self.ready = self.ever_ready = True
            self.failed_starts = 0

    @property
    def times_out_at(self) -> float:
        timeout = self._settings.start_timeout
        return math.inf if self.ever_ready or timeout is None else self._opened_at + timeout

    def reason_to_give_up(self, now: float) -> str | None:
        if now >= self.times_out_at:
            return f"the app was not ready within DRAIN_START_TIMEOUT ({self._settings.start_timeout:g}s)"
        most = self._settings.max_failed_starts
        if not self.ever_ready and most and self.failed_starts >= most:
            return (
                f"the app had {self.failed_starts} failed starts (DRAIN_MAX_FAILED_STARTS): each time it "
                f"fell unhealthy within DRAIN_MIN_HEALTHY_TIME ({self._settings.min_healthy_time:g}s)"
            )
        return None
