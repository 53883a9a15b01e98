"""What the checks have said of the app, and whether it went before its turn."""

import math

from agent.base.logs import Logger

log = Logger(__name__)

# An app that is signalled first may take this long to exit, and only then is its sidecar signalled. One that
# went longer ago was withdrawn like any unhealthy app, and is no fault of the drain's.
JUST_BEFORE = 60.0
UNCHECKED = "it has not been checked yet"
_MOST_REASONS = 20


class AppState:
    def __init__(self) -> None:
        self.problem: str | None = UNCHECKED
        self.gone = False  # none of its ports takes connections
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
        """From here until it is ready again, the app is free to stop."""
        self._is_relied_on = False

    def stopped_first(self, triggered_at: float) -> bool:
        return self._is_relied_on and self.gone and self._gone_since >= triggered_at - JUST_BEFORE

    def log_why_not_ready(self) -> None:
        """Once for each reason, however long the app takes to start."""
        reason, logged = self.problem, self._reasons_logged
        if reason and reason != UNCHECKED and reason not in logged and len(logged) < _MOST_REASONS:
            logged.add(reason)
            log.info("waiting for the app", reason=reason)
