"""Counts what happens, in memory that does not grow with the length of the run."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from datetime import UTC, datetime

from agent.tools.traffic.causes import Cause, Failure
from agent.tools.traffic.result import Counts, Failures, Mark, Result, TargetResult
from agent.tools.traffic.target import Target

FIRST_STEP = 0.1
MOST_STEPS = 240
MOST_DETAILS = 3
LATENCY_RATIO = 1.02  # Each latency bucket is this much wider than the last, which sets the precision.
OVERDUE = 1.0


class Timeline:
    """Counts by time. Whenever it fills up, its steps become twice as long."""

    def __init__(self) -> None:
        self.step = FIRST_STEP
        self.slots: list[Counts] = []

    def at(self, seconds: float) -> Counts:
        while seconds >= self.step * MOST_STEPS:
            self.slots = [sum(self.slots[i : i + 2], Counts()) for i in range(0, len(self.slots), 2)]
            self.step *= 2
        index = int(seconds / self.step)
        self.slots.extend(Counts() for _ in range(index + 1 - len(self.slots)))
        return self.slots[index]


class TargetTally:
    def __init__(self, target: Target, elapsed: Callable[[], float]) -> None:
        self.target = target
        self.kind = target.kind  # An http URL may turn out to be an event stream.
        self.clients_connected = 0
        self.failures: dict[Cause, Failures] = {}
        self.waiting_since: dict[object, float] = {}
        self.elapsed = elapsed
        self.timeline = Timeline()
        self._latencies: Counter[int] = Counter()

    @property
    def counts(self) -> Counts:
        return sum(self.timeline.slots, Counts())

    @property
    def now(self) -> Counts:
        return self.timeline.at(self.elapsed())

    def answered(self, latency: float) -> None:
        self.now.ok += 1
        self._latencies[round(math.log(max(latency, 1e-6), LATENCY_RATIO))] += 1

    def failed(self, failure: Failure) -> None:
        self.now.failed += 1
        cause, seconds = failure.cause, round(self.elapsed(), 2)
        if cause not in self.failures:
            self.failures[cause] = Failures(
                cause.name.lower(), cause.title, cause.likely, cause.cure, 0, seconds, seconds, []
            )
        group = self.failures[cause]
        group.count += 1
        group.last_seconds = seconds
        if len(group.details) < MOST_DETAILS:
            group.details = list(dict.fromkeys([*group.details, self.target.quote(failure.detail)]))

    def result(self, duration: float) -> TargetResult:
        """Return the figures as a copy, which nothing that happens later changes."""
        self.timeline.at(duration)
        shares = {"p50": 0.5, "p99": 0.99, "max": 1.0} if self._latencies else {}
        return TargetResult(
            url=self.target.label,
            kind=self.kind,
            connections=self.target.options.connections,
            counts=self.counts,
            latency_ms={name: self._latency_ms(share) for name, share in shares.items()} or None,
            unanswered=sum(duration - since > OVERDUE for since in self.waiting_since.values()),
            failures=deepcopy(sorted(self.failures.values(), key=lambda group: -group.count)),
            timeline=deepcopy(self.timeline.slots),
        )

    def _latency_ms(self, share: float) -> float:
        left = share * self._latencies.total()
        for bucket in sorted(self._latencies):
            left -= self._latencies[bucket]
            if left <= 0:
                break
        return float(f"{1000 * LATENCY_RATIO**bucket:.3g}")


class Tally:
    def __init__(self, targets: Sequence[Target], clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = clock()
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        self._marks: list[Mark] = []
        self.targets = [TargetTally(target, self.elapsed) for target in targets]

    def elapsed(self) -> float:
        return self._clock() - self._began

    @property
    def counts(self) -> Counts:
        return sum((target.counts for target in self.targets), Counts())

    def mark(self, text: str) -> None:
        self._marks.append(Mark(round(self.elapsed(), 2), text))

    def result(self) -> Result:
        duration, counts = self.elapsed(), self.counts
        targets = [target.result(duration) for target in self.targets]
        silent = [target.url for target in targets if not target.counts.ok]
        if counts.failed:
            verdict = f"{counts.failed:,} failed, {counts.ok:,} succeeded"
        elif silent:
            verdict = f"nothing succeeded on {', '.join(silent)}"
        else:
            verdict = f"nothing failed, {counts.ok:,} succeeded"
        return Result(
            passed=not counts.failed and not silent,
            verdict=verdict,
            started=self._started,
            duration_seconds=round(duration, 3),
            counts=counts,
            timeline_step_seconds=self.targets[0].timeline.step,
            marks=list(self._marks),
            targets=targets,
        )
