"""One drain: its deadline, its last resorts, and its count of what happened."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from agent.base.alarm import Clock
from agent.base.doubt import Doubt
from agent.base.logs import Logger
from agent.base.pace import Pace
from agent.config.settings import Settings
from agent.lifecycle import handover, timing
from agent.lifecycle.handover import Handover
from agent.lifecycle.interfaces import Closing, Limit, OpenConnection, Traffic
from agent.lifecycle.report import Problem, Report, Totals
from agent.lifecycle.shedding import Shedding

log = Logger(__name__)

_FIRST_PROGRESS_LINE = 2.0
_PROGRESS_LINES = 4  # in a drain that takes all of its time
_BYPASS_PATIENCE = 2.0  # from the trigger: a quick drain waits this long for the count of bypasses
_NAMED = 5  # connections in a log line or in `status`
_NAMED_REASONS = 3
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


def describe_oldest(connections: Iterable[OpenConnection]) -> list[dict[str, Any]]:
    oldest = heapq.nlargest(_NAMED, (each.describe() for each in connections), key=lambda each: each.age)
    return [asdict(each) | {"age": round(each.age, 1)} for each in oldest]


class Drain:
    """It lasts from the trigger until the instance resumes or exits, so it counts the stragglers too."""

    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        traffic: Traffic,
        totals: Totals,
        hand_over: Callable[[], None],
    ) -> None:
        self.tally = Report(tuple(traffic.protocols))
        self.shedding: Shedding | None = None
        self.triggered_at = self.deadline = math.inf
        self.withdraws = False  # It is False while DRAIN_HOLD keeps the instance in service.
        self._clock = clock
        self._settings = settings
        self._traffic = traffic
        self._totals = totals
        self._hand_over = hand_over
        self._left_to_the_app: set[OpenConnection] = set()
        self._handover: Handover | None = None
        self._doubts_logged: set[Doubt] = set()
        self._awaits_bypassed_until = clock.time() + _BYPASS_PATIENCE
        self._next_progress_at = self._close_listeners_at = self._last_close_at = math.inf

    @property
    def running(self) -> bool:
        return self.deadline < math.inf

    @property
    def has_handed_over(self) -> bool:
        return self._handover is not None and self._handover.stage is handover.Stage.DONE

    @property
    def takes_clients(self) -> bool:
        return not self.has_handed_over and not self.tally.listeners_closed_early

    def start(self) -> None:
        self.triggered_at = self._clock.time()
        self.deadline = self.triggered_at + self._settings.timeout
        self._traffic.drain_until(self.deadline)

    def shed(self, settings: Settings, *, may_close_listeners: bool = False) -> Shedding:
        now, deadline = self._clock.time(), self.deadline
        self.stop_shedding()
        self._next_progress_at = now + _FIRST_PROGRESS_LINE
        self._close_listeners_at = (
            deadline - timing.last_stretch(settings) if may_close_listeners else math.inf
        )
        self._last_close_at = timing.last_close_at(now, deadline)
        self._handover = Handover(settings, self._traffic, now, deadline)
        self.shedding = Shedding(self._clock, settings, self._traffic, deadline, self._note_long_wait)
        self.shedding.start()
        return self.shedding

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
        self._handover = None

    def advance(self, app_gone: bool, app_can_be_stopped: bool) -> float | None:
        """Do what is due while shedding. Returns when to call again, or None if the drain is over."""
        shedding, traffic, now = self.shedding, self._traffic, self._clock.time()
        assert shedding and self._handover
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
        if now >= self._last_close_at and traffic.open_connections:
            self._note_long_wait()
        self._handover.update(now, app_can_be_stopped and not app_gone)
        self._consider_handover(self._handover, shedding, now)
        if now >= self._next_progress_at:
            self._log_progress(now)
        moments = [shedding.quiet_at, self.deadline, self._next_progress_at, self._close_listeners_at]
        moments += [self._last_close_at, self._handover.next_look_at(now), shedding.arrivals_stop_at]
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
        if not (self.shedding and self._handover and self.running):
            return None
        text = self.shedding.waiting_for()
        if self.has_handed_over:
            return f"{text}; the app has been told to stop"
        has_raw_tcp = any(each.pace is Pace.OPAQUE for each in self._traffic.open_connections)
        if has_raw_tcp and self._handover.stage is handover.Stage.EXPECTED:
            left = self._handover.earliest_at - self._clock.time()
            when = f"in {left:.1f}s" if left > 0 else "when nothing else is left"
            return f"{text}; opaque ones are handed over to the app {when} (DRAIN_HANDOVER)"
        return text

    # What the relay observes. Each of these returns when `advance` should be called.

    def client_arrived(self) -> float:
        if not self.shedding:
            return math.inf
        self.shedding.client_arrived()
        return self._close_listeners_at

    def connection_closed(self, connection: OpenConnection, closing: Closing) -> float:
        self._count(connection, closing)
        if not self.shedding:
            return math.inf
        self.shedding.connection_closed(connection, closing.last_traffic_at)
        if not self._traffic.open_connections:
            return self._clock.time()
        return (
            self._handover.next_look_at(self._clock.time(), after_a_close=True)
            if self._handover
            else math.inf
        )

    def _close_listeners(self, now: float) -> None:
        """At a limit, clients wait in the kernel and only seem to arrive late, so the limit is blamed."""
        self._close_listeners_at, self.tally.listeners_closed_early = math.inf, True
        losses = self._traffic.losses()
        if losses.limit and losses.limit_at >= now - self._settings.quiet:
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

    def _count(self, connection: OpenConnection, closing: Closing) -> None:
        """Every cut counts. Other closes count once clients have been told to leave."""
        forced = closing.forced and connection not in self._left_to_the_app
        self._left_to_the_app.discard(connection)
        if forced and self.tally.forced < _NAMED and self._clock.time() < self.deadline:
            log.warning("a connection was cut", **describe_oldest([connection])[0])
        if forced or (self.shedding and closing.last_traffic_at is not None):
            outcome = "forced" if forced else "graceful"
            self.tally.closed[connection.protocol, outcome] += 1
            self._totals.closed[connection.port, connection.protocol, outcome] += 1
        if closing.doubt and not forced:
            self._note_doubt(closing.doubt)
        self.tally.undelivered_messages += closing.undelivered
        self._totals.undelivered_messages += closing.undelivered

    def _note_doubt(self, doubt: Doubt) -> None:
        self.tally.unsure += 1
        self._totals.unsure += 1
        if doubt not in self._doubts_logged:
            self._doubts_logged.add(doubt)
            log.warning("unsure whether ending a connection lost anything", kind=doubt.kind, fix=doubt.fix)

    def _note_long_wait(self) -> None:
        if self.tally.waited_for is None:
            self.tally.waited_for = self._reasons_to_wait()
            log.info("the deadline is near", waited_for=self.tally.waited_for)

    def _reasons_to_wait(self) -> str:
        descriptions = (each.describe() for each in self._traffic.open_connections)
        reasons = Counter((each.protocol, each.why) for each in descriptions).most_common(_NAMED_REASONS)
        return "; ".join(f"{count} {protocol}: {why}" for (protocol, why), count in reasons)

    def _consider_handover(self, plan: Handover, shedding: Shedding, now: float) -> None:
        if self._may_hand_over(plan, shedding, now):
            self._traffic.catch_up()  # A stopping app would refuse a client that is queued in the kernel.
            if self._may_hand_over(plan, shedding, now):
                self._hand_connections_over(plan, now)
        shedding.pacer.expect_handover(plan.spares_connections)

    def _may_hand_over(self, plan: Handover, shedding: Shedding, now: float) -> bool:
        clients_still_arrive = shedding.has_recent_arrival and self._close_listeners_at < math.inf
        return not clients_still_arrive and plan.is_due(now)

    def _hand_connections_over(self, plan: Handover, now: float) -> None:
        if now >= self.deadline - timing.last_stretch(self._settings):
            self._note_long_wait()
        plan.stage, connections = handover.Stage.DONE, self._traffic.open_connections
        # The agent cannot judge how the app ends raw TCP. It can see a response or a WebSocket being cut.
        self._left_to_the_app = {each for each in connections if each.pace is Pace.OPAQUE}
        self.tally.handed_over += len(connections)
        self._totals.handed_over += len(connections)
        log.info("handing over to the app's own shutdown", connections=len(connections))
        self._hand_over()

    def _cut_what_is_left(self, shedding: Shedding) -> None:
        oldest = describe_oldest(self._traffic.open_connections)
        log.warning("the deadline cuts what is left", waiting_for=shedding.waiting_for(), oldest=oldest)
        self.tally.waited_for = self._reasons_to_wait()
        self._left_to_the_app.clear()
        self._traffic.cut_all()

    def _log_progress(self, now: float) -> None:
        log.info(
            "waiting",
            waiting_for=self.waiting_for(),
            seconds_left=round(self.deadline - now, 1),
            oldest=describe_oldest(self._traffic.open_connections),
        )
        self._next_progress_at = now + max(self._settings.timeout / _PROGRESS_LINES, _FIRST_PROGRESS_LINE)
