"""One drain: its deadline, its last resorts, and its count of what happened."""

import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from agent.base.alarm import Clock
from agent.base.logs import Logger
from agent.base.pace import Pace
from agent.lifecycle.interfaces import Closing, Connection, Limit, Traffic
from agent.lifecycle.report import Problem, Report, Totals
from agent.lifecycle.shedding import Shedding
from agent.lifecycle.timing import Timing, last_close_at

log = Logger(__name__)

_FIRST_PROGRESS_LINE = 2.0
_PROGRESS_LINES = 4  # in a drain that takes all of its time
_RECOUNT = 0.02  # looking for a hand-over walks the connections, so it is not done for each close
_BYPASS_PATIENCE = 2.0  # from the trigger: a quick drain waits this long for the count of bypasses
_NAMED = 5  # connections in a log line or in `status`
_EXPLANATIONS = {
    Problem.LISTENERS_CLOSED_EARLY: "closing the listeners: a router still sends new connections here",
    Problem.APP_STOPPED_FIRST: (
        "the app stopped before the drain had released it: unless it crashed, nothing holds its stop signal "
        "back, so check the preStop hook, the launcher or the leader task"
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
_LIMIT_PROBLEMS = {
    Limit.OPEN_FILES: Problem.OPEN_FILES_LIMIT,
    Limit.MAX_CONNECTIONS: Problem.MAX_CONNECTIONS_LIMIT,
}


def describe_oldest(connections: Iterable[Connection]) -> list[dict[str, Any]]:
    oldest = heapq.nlargest(_NAMED, (each.describe() for each in connections), key=lambda each: each.age)
    return [asdict(each) | {"age": round(each.age, 1)} for each in oldest]


class Drain:
    """It lasts from the trigger until the instance resumes or exits, so it counts the stragglers too."""

    def __init__(
        self,
        clock: Clock,
        timing: Timing,
        traffic: Traffic,
        totals: Totals,
        hand_over: Callable[[], None],
    ) -> None:
        self.tally = Report(tuple(traffic.protocols))
        self.shedding: Shedding | None = None
        self.triggered_at = self.deadline = math.inf
        self.has_handed_over = False
        self._clock = clock
        self._timing = timing
        self._traffic = traffic
        self._totals = totals
        self._hand_over = hand_over
        self._left_to_the_app: set[Connection] = set()
        self._awaits_handover = False
        self._awaits_bypassed_until = clock.time() + _BYPASS_PATIENCE
        self._next_progress_at = self._close_listeners_at = math.inf
        self._handover_at = self._give_up_handover_at = math.inf

    @property
    def running(self) -> bool:
        return self.deadline < math.inf

    @property
    def takes_clients(self) -> bool:
        return not self.has_handed_over and not self.tally.listeners_closed_early

    def start(self) -> None:
        self.triggered_at = self._clock.time()
        self.deadline = self.triggered_at + self._timing.timeout
        self._traffic.drain_until(self.deadline)

    def shed(self, timing: Timing, *, may_close_listeners: bool = False) -> None:
        now, deadline = self._clock.time(), self.deadline
        self.stop_shedding()
        self._next_progress_at = now + _FIRST_PROGRESS_LINE
        self._close_listeners_at = deadline - timing.last_stretch if may_close_listeners else math.inf
        self._handover_at = timing.handover_at(now, deadline)
        self._give_up_handover_at = max(last_close_at(now, deadline), (self._handover_at + deadline) / 2)
        self.shedding = Shedding(self._clock, timing, self._traffic, deadline)
        self.shedding.start()

    def stop_shedding(self) -> None:
        if self.shedding:
            self.tally.late_arrivals += self.shedding.arrivals if self.running else 0
            self.shedding.stop()
            self.shedding = None

    def end(self) -> None:
        self.stop_shedding()
        self._note_losses()
        self.tally.duration += self._clock.time() - self.triggered_at
        self.deadline = math.inf
        self.has_handed_over = self._awaits_handover = False

    def advance(self, app_gone: bool, app_can_be_stopped: bool) -> float | None:
        """Do what is due while shedding. Returns when to call again, or None if the drain is over."""
        shedding, traffic, now = self.shedding, self._traffic, self._clock.time()
        assert shedding
        # After a pause, timers ring before the sockets are read, and clients may be queued in the kernel.
        if now >= min(shedding.quiet_at, self._close_listeners_at, self.deadline) or app_gone:
            traffic.catch_up()
        if now >= self.deadline and traffic.open_connections:
            self._cut_what_is_left(shedding)
        if now >= min(shedding.quiet_at, self.deadline) or (app_gone and not traffic.open_connections):
            ends_at = min(self._awaits_bypassed_until, self.deadline)
            return ends_at if now < ends_at else None
        if now >= self._close_listeners_at and shedding.has_recent_arrival:
            self._close_listeners(now)
        self._consider_handover(shedding, now, app_can_be_stopped and not app_gone)
        if now >= self._next_progress_at:
            self._log_progress(now)
        moments = [shedding.quiet_at, self.deadline, self._next_progress_at, self._close_listeners_at]
        if self._awaits_handover:
            moments += [self._handover_at, self._give_up_handover_at, shedding.arrivals_stop_at]
        return min(moment for moment in moments if moment > now)

    def note(self, problem: Problem) -> None:
        if problem not in self.tally.problems:
            self.tally.problems.add(problem)
            self._totals.problems[problem] += 1
            log.warning(_EXPLANATIONS[problem], problem=problem)

    def note_bypassed(self, connections: int) -> None:
        self.tally.bypassed_connections = connections
        self._awaits_bypassed_until = -math.inf

    def waiting_for(self) -> str | None:
        if not (self.shedding and self.running):
            return None
        text = self.shedding.waiting_for()
        if self.has_handed_over:
            return f"{text}; the app has been told to stop"
        if self._awaits_handover and any(each.pace is Pace.OPAQUE for each in self._traffic.open_connections):
            left = self._handover_at - self._clock.time()
            when = f"in {left:.1f}s" if left > 0 else "when nothing else is left"
            return f"{text}; opaque ones are handed over to the app {when} (DRAIN_HANDOVER)"
        return text

    # What the relay observes. Each of these returns when `advance` should be called.

    def client_arrived(self) -> float:
        if not self.shedding:
            return math.inf
        self.shedding.client_arrived()
        return self._close_listeners_at

    def connection_closed(self, connection: Connection, closing: Closing) -> float:
        self._count(connection, closing)
        if not self.shedding:
            return math.inf
        self.shedding.connection_closed(connection, closing.last_traffic_at)
        if not self._traffic.open_connections:
            return self._clock.time()
        return max(self._handover_at, self._clock.time() + _RECOUNT) if self._awaits_handover else math.inf

    def _close_listeners(self, now: float) -> None:
        """At a limit, clients wait in the kernel and only seem to arrive late, so the limit is blamed."""
        self._close_listeners_at, self.tally.listeners_closed_early = math.inf, True
        losses = self._traffic.losses()
        if losses.limit and losses.limit_at >= now - self._timing.quiet:
            self.note(_LIMIT_PROBLEMS[losses.limit])
        else:
            self.note(Problem.LISTENERS_CLOSED_EARLY)
        self._traffic.set_listening(False)

    def _note_losses(self) -> None:
        losses = self._traffic.losses()
        self.tally.abandoned_requests = losses.abandoned_requests
        if losses.limit and (self.tally.forced or losses.abandoned_requests):
            self.note(_LIMIT_PROBLEMS[losses.limit])
        elif losses.cut_in_front:
            self.note(Problem.CLIENTS_CUT_IN_FRONT)

    def _count(self, connection: Connection, closing: Closing) -> None:
        """Every cut counts. Other closes count once clients have been told to leave."""
        forced = closing.forced and connection not in self._left_to_the_app
        self._left_to_the_app.discard(connection)
        if forced and self.tally.forced < _NAMED and self._clock.time() < self.deadline:
            log.warning("a connection was cut", **describe_oldest([connection])[0])
        if forced or (self.shedding and closing.last_traffic_at is not None):
            outcome = "forced" if forced else "graceful"
            self.tally.closed[connection.protocol, outcome] += 1
            self._totals.closed[connection.port, connection.protocol, outcome] += 1
        self.tally.undelivered_messages += closing.undelivered
        self._totals.undelivered_messages += closing.undelivered

    def _consider_handover(self, shedding: Shedding, now: float, possible: bool) -> None:
        in_time = now < self._give_up_handover_at < math.inf
        self._awaits_handover = possible and in_time and not self.has_handed_over
        shedding.pacer.spare_opaque(self._awaits_handover or self.has_handed_over)
        if not (self._awaits_handover and now >= self._handover_at and self._only_opaque_remain(shedding)):
            return
        self._traffic.catch_up()
        if self._only_opaque_remain(shedding):
            self._awaits_handover, self.has_handed_over = False, True
            self._left_to_the_app = set(self._traffic.open_connections)
            count = len(self._left_to_the_app)
            self.tally.handed_over += count
            self._totals.handed_over += count
            log.info("handing over to the app's own shutdown", connections=count)
            self._hand_over()

    def _only_opaque_remain(self, shedding: Shedding) -> bool:
        """Not while a router still sends clients, which a stopping app would refuse."""
        if shedding.has_recent_arrival and self._close_listeners_at < math.inf:
            return False
        left = self._traffic.open_connections
        return bool(left) and all(each.pace is Pace.OPAQUE for each in left)

    def _cut_what_is_left(self, shedding: Shedding) -> None:
        oldest = describe_oldest(self._traffic.open_connections)
        log.warning("the deadline cuts what is left", waiting_for=shedding.waiting_for(), oldest=oldest)
        self._left_to_the_app.clear()
        self._traffic.cut_all()

    def _log_progress(self, now: float) -> None:
        log.info(
            "waiting",
            waiting_for=self.waiting_for(),
            seconds_left=round(self.deadline - now, 1),
            oldest=describe_oldest(self._traffic.open_connections),
        )
        self._next_progress_at = now + max(self._timing.timeout / _PROGRESS_LINES, _FIRST_PROGRESS_LINE)
