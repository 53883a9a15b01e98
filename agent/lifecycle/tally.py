"""Counts what happens in one drain, for its report and for the metrics, and explains each loss in the log."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from agent.base.doubt import Doubt
from agent.base.logs import Logger
from agent.lifecycle.interfaces import Closing, Description, Limit, Losses, OpenConnection
from agent.lifecycle.report import Problem, Report, Totals

log = Logger(__name__)

NAMED_CONNECTIONS = 5  # A log line and `status` describe at most this many.
_NAMED_REASONS = 3
_EXPLANATIONS = {
    Problem.LISTENERS_CLOSED_EARLY: (
        "closing the listeners, because a load balancer still sends new connections here: "
        "make it check /readyz, or raise DRAIN_MIN_DELAY"
    ),
    Problem.APP_STOPPED_FIRST: (
        "the app stopped before the drain was over: unless it crashed, nothing delays its stop signal. "
        "`drain-agent inject` adds the preStop hook, or the launcher and the leader task, that do"
    ),
    Problem.CLIENTS_CUT_IN_FRONT: (
        "all clients disconnected at once with requests unanswered, so a proxy in front of the agent has "
        "probably stopped: keep it running until the drain ends. "
        "On Nomad, use `alloc stop` and not `alloc restart`"
    ),
    Problem.OPEN_FILES_LIMIT: (
        "clients were lost while the agent was at its limit on open files: raise the hard limit (ulimit -Hn)"
    ),
    Problem.MAX_CONNECTIONS_LIMIT: "clients were lost while the agent was at DRAIN_MAX_CONNECTIONS: raise it",
}
LIMIT_PROBLEMS = {
    Limit.OPEN_FILES: Problem.OPEN_FILES_LIMIT,
    Limit.MAX_CONNECTIONS: Problem.MAX_CONNECTIONS_LIMIT,
}


def describe_oldest(connections: Iterable[OpenConnection]) -> list[dict[str, Any]]:
    """The oldest of each kind of request comes first, so that many long polls do not hide one slow call."""
    firsts: dict[tuple[str | None, ...], Description] = {}
    others = []
    for each in sorted((each.describe() for each in connections), key=lambda each: -each.age):
        if firsts.setdefault((each.protocol, each.method, each.path), each) is not each:
            others.append(each)
    named = [*firsts.values(), *others][:NAMED_CONNECTIONS]
    return [asdict(each) | {"age": round(each.age, 1)} for each in named]


class Tally:
    def __init__(self, protocols: Iterable[str], totals: Totals) -> None:
        self.report = Report(tuple(protocols))
        self._totals = totals
        self._doubts_logged: set[Doubt] = set()

    def note_problem(self, problem: Problem) -> None:
        if problem not in self.report.problems:
            self.report.problems.add(problem)
            self._totals.problems[problem] += 1
            log.warning(_EXPLANATIONS[problem], problem=problem)

    def note_losses(self, losses: Losses) -> None:
        self.report.abandoned_requests = losses.abandoned_requests
        if losses.limit and (self.report.forced or losses.abandoned_requests):
            self.note_problem(LIMIT_PROBLEMS[losses.limit])
        elif losses.cut_in_front:
            self.note_problem(Problem.CLIENTS_CUT_IN_FRONT)

    def note_handover(self, connections: int) -> None:
        self.report.handed_over += connections
        self._totals.handed_over += connections
        log.info("handing over to the app's own shutdown", connections=connections)

    def note_wait(self, connections: Iterable[OpenConnection]) -> None:
        reasons = Counter((each.protocol, each.describe().why) for each in connections)
        commonest = reasons.most_common(_NAMED_REASONS)
        self.report.waited_for = "; ".join(f"{count} {name}: {why}" for (name, why), count in commonest)

    def note_close(self, connection: OpenConnection, closing: Closing, was_told: bool) -> None:
        """Every cut counts. A graceful close counts only if the client `was_told` to leave."""
        if closing.forced or (was_told and closing.last_traffic_at is not None):
            outcome = "forced" if closing.forced else "graceful"
            self.report.closed[connection.protocol, outcome] += 1
            self._totals.closed[connection.port, connection.protocol, outcome] += 1
        self.report.undelivered_messages += closing.undelivered
        self._totals.undelivered_messages += closing.undelivered
        if (doubt := closing.doubt) and not closing.forced:
            self.report.unsure += 1
            self._totals.unsure += 1
            if doubt not in self._doubts_logged:
                self._doubts_logged.add(doubt)
                log.warning("unsure whether ending a connection lost anything", **doubt._asdict())
