"""Remembers the app's health, and notices when the app stops before the drain has released it."""

import math

from agent.base.logs import Logger

log = Logger(__name__)

# With wrong wiring, the platform stops the app first and signals the agent only once the app has exited. So
# an app that stopped listening up to this many seconds before a drain counts as stopped too early. One that
# stopped longer ago had simply failed, which is no fault of the drain's.
JUST_BEFORE = 60.0
UNCHECKED = "it has not been checked yet"
_MOST_REASONS = 20


class AppState:
    def __init__(self) -> None:
        self.problem: str | None = UNCHECKED
        self.gone = False  # None of the app's ports accepts connections.
        self._gone_since = math.inf
        self._is_relied_on = False
        self._reasons_logged: set[str] = set()

    @property
    def up(self) -> bool:
        return self.problem is None

    def checked(self, problem: str | None, gone: bool, now: float) -> None:
        self.problem, self.gone = problem, gone
        self._gone_since = min(self._gone_since, now) if gone else math.inf

    def became_ready(self) -> None:
        self._is_relied_on = True
        self._reasons_logged.clear()

    def release(self) -> None:
        """Allow the app to stop. Until it is ready again, its exit is not reported as a problem."""
        self._is_relied_on = False

    def stopped_first(self, triggered_at: float) -> bool:
        return self._is_relied_on and self.gone and self._gone_since >= triggered_at - JUST_BEFORE

    def log_why_not_ready(self) -> None:
        """Log each reason only once, so that a slow start does not fill the log."""
        reason, logged = self.problem, self._reasons_logged
        if reason and reason != UNCHECKED and reason not in logged and len(logged) < _MOST_REASONS:
            logged.add(reason)
            log.info("waiting for the app", reason=reason)
