"""The report of one drain. Users store it, so a field may be added but never renamed or removed."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from agent.lifecycle.interfaces import Withdrawal

OUTCOMES = ("graceful", "forced")


class Problem(StrEnum):
    """A sign that clients lost something, though the agent may have cut no connection."""

    LISTENERS_CLOSED_EARLY = "listeners_closed_early"
    APP_STOPPED_FIRST = "app_stopped_first"
    CLIENTS_CUT_IN_FRONT = "clients_cut_in_front"
    OPEN_FILES_LIMIT = "open_files_limit"
    MAX_CONNECTIONS_LIMIT = "max_connections_limit"


@dataclass
class Report:
    protocols: tuple[str, ...]
    withdrawal: Withdrawal = Withdrawal.NONE
    duration: float = 0.0
    unsure: int = 0  # connections that were ended on a guess
    undelivered_messages: int = 0
    abandoned_requests: int = 0
    late_arrivals: int = 0
    listeners_closed_early: bool = False
    bypassed_connections: int = 0
    handed_over: int = 0
    waited_for: str | None = None  # what kept the drain going until its deadline was near
    problems: set[Problem] = field(default_factory=set)
    closed: Counter[tuple[str, str]] = field(default_factory=Counter)  # by protocol and outcome

    @property
    def forced(self) -> int:
        return sum(count for (_, outcome), count in self.closed.items() if outcome == "forced")

    @property
    def outcome(self) -> str:
        return "forced" if self.problems or self.forced else "clean"

    def copy(self) -> "Report":
        return replace(self, problems=set(self.problems), closed=self.closed.copy())

    def as_dict(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "problems": [problem.value for problem in Problem if problem in self.problems],
            "unsure": self.unsure,
            "withdrawal": self.withdrawal.value,
            "duration_seconds": round(self.duration, 3),
            "waited_for": self.waited_for,
            "undelivered_messages": self.undelivered_messages,
            "abandoned_requests": self.abandoned_requests,
            "late_arrivals": self.late_arrivals,
            "listeners_closed_early": self.listeners_closed_early,
            "bypassed_connections": self.bypassed_connections,
            "handed_over": self.handed_over,
            "connections": {
                protocol: {outcome: self.closed[protocol, outcome] for outcome in OUTCOMES}
                for protocol in self.protocols
            },
        }


@dataclass
class Totals:
    """The counts of all drains since the agent started, for the metrics."""

    closed: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by port, protocol and outcome
    drains: Counter[tuple[str, str]] = field(default_factory=Counter)  # by outcome and withdrawal
    problems: Counter[str] = field(default_factory=Counter)
    unsure: int = 0  # connections that were ended on a guess
    undelivered_messages: int = 0
    bypassed_connections: int = 0
    handed_over: int = 0
