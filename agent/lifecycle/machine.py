"""The phases of an instance. Every event changes some facts, and `_step` then does whatever is due."""

import math
from dataclasses import replace
from enum import StrEnum
from typing import Protocol

from agent.base.alarm import Alarm, Clock
from agent.base.logs import Logger
from agent.lifecycle.interfaces import Closing, Connection, Discovery, Traffic, Withdrawal
from agent.lifecycle.report import Report, Totals
from agent.lifecycle.shedding import Shedding
from agent.lifecycle.start_gate import StartGate
from agent.lifecycle.timing import Timing

log = Logger(__name__)

_FIRST_PROGRESS_LINE = 2.0
_PROGRESS_LINES = 4  # in a drain that takes all of its time


class Phase(StrEnum):
    STARTING = "starting"
    SERVING = "serving"
    WITHDRAWING = "withdrawing"
    SHEDDING = "shedding"
    DRAINED = "drained"


class Caller(StrEnum):
    OPERATOR = "operator"
    LAUNCHER = "launcher"


class Owner(Protocol):
    """Whoever runs the lifecycle."""

    def reported(self, report: Report) -> None: ...

    def state_changed(self) -> None:
        """`phase` or `final` is new."""

    def finished(self, failure: str | None) -> None:
        """The last event: a final drain is over, or the app failed to start."""


class Lifecycle:
    def __init__(
        self,
        clock: Clock,
        timing: Timing,
        gate: StartGate,
        traffic: Traffic,
        discovery: Discovery,
        owner: Owner,
    ) -> None:
        self.phase = Phase.STARTING
        self.final = False
        self.app_up = False
        self.gate = gate
        self.report: Report | None = None  # of the latest drain that ended
        self.totals = Totals()
        self._clock = clock
        self._timing = timing
        self._traffic = traffic
        self._discovery = discovery
        self._owner = owner
        self._alarm = Alarm(clock, self._step)
        self._callers: set[Caller] = set()  # those who want the instance drained
        self._app_problem: str | None = "it has not been checked yet"
        self._app_gone = self._finished = False
        self._tally = Report()
        self._shedding: Shedding | None = None
        self._triggered_at = self._deadline = self._next_progress_at = math.inf
        gate.begin(clock.time())
        self._alarm.ring_by(gate.times_out_at)

    @property
    def ready(self) -> bool:
        return self.phase is Phase.SERVING and self.gate.ready

    @property
    def draining(self) -> bool:
        return self.phase not in (Phase.STARTING, Phase.SERVING)

    def can_serve(self, app_is_stopping: bool) -> bool:
        """Whether a client with nowhere else to go should still be sent here."""
        if self.phase not in (Phase.WITHDRAWING, Phase.SHEDDING):
            return self.ready
        is_last = app_is_stopping or (self.final and Caller.OPERATOR not in self._callers)
        return is_last and self.gate.ready and self.app_up and not self._tally.listeners_closed_early

    def waiting_for(self) -> str | None:
        if not self.draining:
            problem = (
                f": {self._app_problem}" if self._app_problem else " to stay healthy (DRAIN_MIN_HEALTHY_TIME)"
            )
            return None if self.ready else f"the app{problem}"
        if self.phase is Phase.WITHDRAWING:
            left = self._min_delay_ends_at - self._clock.time()
            if left > 0:
                return f"routers to notice, for {left:.1f}s more (DRAIN_MIN_DELAY)"
            return "Consul to show that the instance is no longer offered"
        return self._shedding.waiting_for() if self._shedding and self._deadline < math.inf else None

    # Commands.

    def drain(self, caller: Caller) -> None:
        self._callers.add(caller)
        if not self.draining and not self._finished:
            self._withdraw(f"the {caller}")

    def resume(self, caller: Caller) -> None:
        """Takes effect once drained. A launcher takes back only its own request."""
        self._callers -= {caller} if caller is Caller.LAUNCHER else set(Caller)
        self._step()

    def stop(self, cause: str) -> None:
        """Make the drain final, and start one if need be."""
        if self.final or self._finished:
            return
        self.final = True
        if not self.draining:
            self._withdraw(cause)
            return
        log.info("the drain is now final", cause=cause)
        self._owner.state_changed()
        if self.phase is Phase.DRAINED:
            self._finish_stragglers()

    def cut_short(self) -> None:
        """Bring the deadline of a final drain forward to now."""
        self._deadline = min(self._deadline, self._clock.time())
        self._step()

    def app_checked(self, problem: str | None, gone: bool) -> None:
        """`gone` if none of the app's ports takes connections."""
        self.app_up, self._app_problem, self._app_gone = problem is None, problem, gone
        if not self.draining and not self._finished:
            self._update_readiness()
        self._step()

    # What the relay observes.

    def connection_opened(self, connection: Connection) -> None:
        if self._shedding:
            self._shedding.connection_opened(connection)

    def client_arrived(self) -> None:
        if self._shedding:
            self._shedding.client_arrived()
            self._alarm.ring_by(self._doors_close_at)

    def pace_changed(self, connection: Connection) -> None:
        if self._shedding:
            self._shedding.pace_changed(connection)

    def connection_closed(self, connection: Connection, closing: Closing) -> None:
        if self.draining:
            self._count(connection, closing)
        if self._shedding:
            self._shedding.connection_closed(connection, closing.last_traffic_at)
            if not self._traffic.open_connections:
                self._alarm.ring_by(self._clock.time())

    # Transitions.

    def _step(self) -> None:
        now = self._clock.time()
        if self._finished:
            return
        if not self.draining:
            if failure := self.gate.reason_to_give_up(now):
                self._finish(failure)
            else:
                self._alarm.ring_by(self.gate.times_out_at)
        if self.phase is Phase.WITHDRAWING:
            self._step_withdrawing(now)
        if self._shedding and self._deadline < math.inf:
            self._step_shedding(self._shedding, now)
        if self.phase is Phase.DRAINED and not self._callers and not self.final:
            self._resume()

    def _update_readiness(self) -> None:
        was_ready, failed_starts = self.ready, self.gate.failed_starts
        self.gate.record(self.app_up, self._clock.time())
        if self.gate.ready and self.phase is Phase.STARTING:
            self._enter(Phase.SERVING)
        if self.ready != was_ready:
            self._discovery.set_ready(self.ready)
            if self.ready:
                log.info("ready")
            else:
                log.warning("not ready: the app is unhealthy", reason=self._app_problem)
        if self.gate.failed_starts > failed_starts:
            log.warning("failed start", reason=self._app_problem, failed_starts=self.gate.failed_starts)

    def _withdraw(self, cause: str) -> None:
        self._tally = Report()
        self._set_deadline()
        self._discovery.withdraw(self._step)
        self._discovery.set_ready(False)
        self._enter(Phase.WITHDRAWING)
        log.info("withdrawing", cause=cause, final=self.final, waiting_for=self.waiting_for())
        self._step()

    def _step_withdrawing(self, now: float) -> None:
        ends_at = self._min_delay_ends_at
        if self._discovery.withdrawal is Withdrawal.PENDING:
            ends_at = self._timing.confirmation_due_at(
                self._triggered_at + self._timing.min_delay, self._deadline
            )
        if now < min(ends_at, self._deadline):
            self._alarm.ring_by(ends_at)
            return
        self._enter(Phase.SHEDDING)
        log.info("shedding", withdrawal=self._withdrawal, connections=len(self._traffic.open_connections))
        self._shed(self._timing)

    def _step_shedding(self, shedding: Shedding, now: float) -> None:
        if now >= self._deadline and self._traffic.open_connections:
            log.warning("the deadline cuts what is left", waiting_for=shedding.waiting_for())
            self._traffic.cut_all()
        nobody_can_arrive = self._app_gone and not self._traffic.open_connections
        if nobody_can_arrive or now >= min(shedding.quiet_at, self._deadline):
            self._end_drain(shedding)
            return
        if now >= self._doors_close_at and shedding.has_recent_arrival:
            self._tally.listeners_closed_early = True
            self._traffic.set_listening(False)
            log.warning("closing the listeners: a router still sends new connections here")
        if now >= self._next_progress_at:
            log.info(
                "waiting", waiting_for=shedding.waiting_for(), seconds_left=round(self._deadline - now, 1)
            )
            self._next_progress_at = now + max(self._timing.timeout / _PROGRESS_LINES, _FIRST_PROGRESS_LINE)
        doors_close_at = self._doors_close_at if now < self._doors_close_at else math.inf
        self._alarm.ring_by(min(shedding.quiet_at, self._deadline, self._next_progress_at, doors_close_at))

    def _end_drain(self, shedding: Shedding) -> None:
        tally, totals = self._tally, self.totals
        tally.duration += self._clock.time() - self._triggered_at
        tally.late_arrivals += shedding.arrivals
        self._deadline = math.inf
        if self.phase is not Phase.DRAINED:
            tally.withdrawal = self._withdrawal
            totals.drains[tally.outcome, tally.withdrawal] += 1
        self._publish_report()
        self._enter(Phase.DRAINED)
        if self.final:
            self._finish(None)
        else:  # stragglers are still told to leave, but nothing is cut
            self._traffic.drain_until(math.inf)
            self._traffic.set_listening(True)
            self._shed(replace(self._timing, stream_grace=None))

    def _finish_stragglers(self) -> None:
        if not self._traffic.open_connections:
            if self._tally != self.report:
                self._publish_report()
            self._finish(None)
            return
        self._traffic.set_listening(False)
        self._set_deadline()
        self._shed(replace(self._timing, quiet=0))
        self._step()

    def _publish_report(self) -> None:
        self.report = replace(self._tally, closed=self._tally.closed.copy())
        self._owner.reported(self.report)

    def _resume(self) -> None:
        self._stop_shedding()
        self._traffic.stop_draining()
        self._discovery.resume()
        self.gate.begin(self._clock.time())
        self._alarm.ring_by(self.gate.times_out_at)
        self._enter(Phase.STARTING)
        log.info("resumed")

    def _finish(self, failure: str | None) -> None:
        self._finished = True
        self._stop_shedding()
        self._alarm.cancel()
        self._traffic.set_listening(False)
        self._owner.finished(failure)

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self._owner.state_changed()

    def _set_deadline(self) -> None:
        self._triggered_at = self._clock.time()
        self._deadline = self._triggered_at + self._timing.timeout
        self._traffic.drain_until(self._deadline)

    def _shed(self, timing: Timing) -> None:
        self._stop_shedding()
        self._next_progress_at = self._clock.time() + _FIRST_PROGRESS_LINE
        self._shedding = Shedding(self._clock, timing, self._traffic, self._deadline)
        self._shedding.start()

    def _stop_shedding(self) -> None:
        if self._shedding:
            self._shedding.stop()
            self._shedding = None

    def _count(self, connection: Connection, closing: Closing) -> None:
        """Every cut counts. Other closes count once clients have been told to leave."""
        if closing.forced or (self._shedding and closing.last_traffic_at is not None):
            outcome = "forced" if closing.forced else "graceful"
            self._tally.closed[connection.protocol, outcome] += 1
            self.totals.closed[connection.port, connection.protocol, outcome] += 1
        self._tally.undelivered_messages += closing.undelivered
        self.totals.undelivered_messages += closing.undelivered

    @property
    def _min_delay_ends_at(self) -> float:
        nobody_to_wait_for = self._app_gone or not (self.gate.ever_ready or self._traffic.has_relayed)
        return self._triggered_at + (0 if nobody_to_wait_for else self._timing.min_delay)

    @property
    def _doors_close_at(self) -> float:
        is_open = self.phase is Phase.SHEDDING and not self._tally.listeners_closed_early
        return self._deadline - self._timing.last_stretch if is_open else math.inf

    @property
    def _withdrawal(self) -> Withdrawal:
        withdrawal = self._discovery.withdrawal
        return Withdrawal.UNCONFIRMED if withdrawal is Withdrawal.PENDING else withdrawal
