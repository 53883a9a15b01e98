"""Decides from the results of one repeated check whether the app is healthy. It has no I/O and no clock.

A busy app is not a dead one. Taking it out would move its load onto the other instances, which are as busy,
until none is left. So a check that times out counts only while the app answers no client either.
"""

SILENCES_IN_A_ROW = 3


class Verdict:
    def __init__(self, failures_in_a_row: int = 1) -> None:
        self.is_starting = True  # True until a check passes, and again after the app was unreachable.
        self._failures_in_a_row = failures_in_a_row
        self._failures = 0
        self._silences = 0
        self._last_answer_problem: str | None = "it has not been checked yet"
        self._silent_since = 0.0
        self._silence_problem = ""

    @property
    def problem(self) -> str | None:
        """Return why the app is unhealthy, or None if it is healthy."""
        return self._silence_problem if self._silences >= SILENCES_IN_A_ROW else self._last_answer_problem

    def passed(self) -> None:
        self.is_starting = False
        self._failures = self._silences = 0
        self._last_answer_problem = None

    def unreachable(self, problem: str) -> None:
        self.is_starting = True
        self._silences = 0
        self._last_answer_problem = problem

    def answered_badly(self, problem: str) -> None:
        self._failures += 1
        # A bad answer may be forgiven in a healthy app, but never makes an unhealthy one healthy.
        if self.problem or self._failures >= self._failures_in_a_row:
            self._last_answer_problem = problem
        self._silences = 0

    def timed_out(self, problem: str, began_at: float, answered_a_client_at: float) -> None:
        if not self._silences:
            self._silent_since = began_at
        self._silences = 0 if answered_a_client_at >= self._silent_since else self._silences + 1
        self._silence_problem = problem
        if self._last_answer_problem:
            self._last_answer_problem = problem
