"""The figures of a run, as the terminal, the page and the JSON file show them. No text holds a secret."""

from dataclasses import dataclass


@dataclass
class Counts:
    ok: int = 0
    failed: int = 0
    moves: int = 0
    reconnects: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.ok + other.ok,
            self.failed + other.failed,
            self.moves + other.moves,
            self.reconnects + other.reconnects,
        )


@dataclass
class Failures:
    """All of one URL's failures that have one cause."""

    cause: str
    title: str
    likely: str
    cure: str
    count: int
    first_seconds: float
    last_seconds: float
    details: list[str]


@dataclass(frozen=True)
class TargetResult:
    url: str
    kind: str
    connections: int
    counts: Counts
    latency_ms: dict[str, float] | None
    unanswered: int
    failures: list[Failures]
    timeline: list[Counts]


@dataclass(frozen=True)
class Mark:
    seconds: float
    text: str


@dataclass(frozen=True)
class Result:
    passed: bool
    verdict: str
    started: str
    duration_seconds: float
    counts: Counts
    timeline_step_seconds: float
    marks: list[Mark]
    targets: list[TargetResult]
