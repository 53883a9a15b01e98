"""What one drain did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from agent.lifecycle.interfaces import Withdrawal
from agent.protocols.table import PROTOCOLS

OUTCOMES = ("graceful", "forced")


@dataclass
class Report:
    withdrawal: Withdrawal = Withdrawal.NONE
    duration: float = 0.0
    undelivered_messages: int = 0
    late_arrivals: int = 0
    listeners_closed_early: bool = False
    closed: Counter[tuple[str, str]] = field(default_factory=Counter)  # by protocol and outcome

    @property
    def outcome(self) -> str:
        return "forced" if any(self.closed[protocol, "forced"] for protocol in PROTOCOLS) else "clean"

    def as_dict(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "withdrawal": self.withdrawal.value,
            "duration_seconds": round(self.duration, 3),
            "undelivered_messages": self.undelivered_messages,
            "late_arrivals": self.late_arrivals,
            "listeners_closed_early": self.listeners_closed_early,
            "connections": {p: {outcome: self.closed[p, outcome] for outcome in OUTCOMES} for p in PROTOCOLS},
        }


@dataclass
class Totals:
    """Over the life of the process, for the metrics."""

    closed: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by port, protocol and outcome
    drains: Counter[tuple[str, str]] = field(default_factory=Counter)  # by outcome and withdrawal
    undelivered_messages: int = 0
