"""The phases of an instance, from its start to its exit.

    STARTING ─▶ SERVING ─▶ WITHDRAWING ─▶ SHEDDING ─▶ DRAINED ─▶ exit
        ▲                                                │
        └──────────────────── resume ────────────────────┘

A stop signal, an operator or the launcher can ask for a drain in any phase, and they all share one drain.
Under DRAIN_HOLD the launcher's drain skips WITHDRAWING, because the instance stays in service.

No event changes the phase by itself. Each records a fact and calls `_step`, which does whatever is due and
sets an alarm for the next step. So the order of events does not matter, and tests can use a fake clock.
"""

import math
from dataclasses import replace
from enum import Enum, StrEnum, auto
from typing import Protocol

from agent.base.alarm import Alarm, Clock
from agent.base.logs import Logger
from agent.config.settings import Settings
from agent.lifecycle import timing
from agent.lifecycle.app_state import AppState
from agent.lifecycle.drain import Drain
from agent.lifecycle.hold import Hold
from agent.lifecycle.interfaces import Admission, Closing, Discovery, OpenConnection, Traffic, Withdrawal
from agent.lifecycle.report import Problem, Report, Totals
from agent.lifecycle.start_gate import StartGate

log = Logger(__name__)


class Phase(StrEnum):
    STARTING = "starting"
    SERVING = "serving"
    WITHDRAWING = "withdrawing"
    SHEDDING = "shedding"
    DRAINED = "drained"


class Caller(StrEnum):
    OPERATOR = "operator"
    LAUNCHER = "launcher"


class _Exit(Enum):
    NOT_ASKED = auto()  # The agent stays up after a drain, and can be resumed.
    AFTER_DRAIN = auto()  # It has had its stop signal.
    DONE = auto()
    GAVE_UP = auto()  # The app never became ready.


class Owner(Protocol):
    """What the lifecycle asks of the process around it. `agent/runtime` has the code."""

    def triggered(self) -> None:
        """A drain has begun. Count the connections that bypass the agent, and call `note_bypassed`."""

    def reported(self, report: Report) -> None: ...

    def state_changed(self) -> None:
        """Called when `phase` or `final` has changed."""

    def can_stop_app(self) -> bool:
        """Return True if a hand-over would signal the app, even if no launcher asked for the drain."""

    def hand_over(self) -> None:
        """Let the app have its stop signal. This is called again for each new hook or launcher."""

    def finished(self, failure: str | None) -> None:
        """Exit, because a final drain is over or the app failed to start. No event follows this one."""


class Lifecycle:
    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        traffic: Traffic,
        discovery: Discovery,
        owner: Owner,
    ) -> None:
        self.phase = Phase.STARTING
        self.app = AppState()
        self.gate = StartGate(settings)
        self.hold = Hold(settings.hold)
        self.callers: set[Caller] = set()  # Each of these has asked for a drain, and not yet resumed.
        self.report: Report | None = None  # This is the report of the last drain that ended.
        self.totals = Totals()
        self._clock = clock
        self._settings = settings
        self._traffic = traffic
        self._discovery = discovery
        self._owner = owner
        self._alarm = Alarm(clock, self._step)
        self._drain: Drain | None = None
        self._admission = Admission.DIRECT
        self._exit = _Exit.NOT_ASKED
        self._announced_ready = False  # what the service catalog was last told
        self._min_delay_due_at = math.inf
        self.gate.begin(clock.time())
        self._alarm.ring_by(self.gate.times_out_at)

    @property
    def ready(self) -> bool:
        return self.hold.keeps_in_service or (self.phase is Phase.SERVING and self.gate.ready)

    @property
    def final(self) -> bool:
        """Whether the agent exits when the drain is over."""
        return self._exit in (_Exit.AFTER_DRAIN, _Exit.DONE)

    @property
    def draining(self) -> bool:
        return self._drain is not None

    @property
    def has_handed_over(self) -> bool:
        return self._drain is not None and self._drain.has_handed_over

    def can_serve(self, app_is_stopping: bool) -> bool:
        """Return True if this instance should still get clients when no other instance is ready."""
        if self.ready or not self._drain or self.phase is Phase.DRAINED:
            return self.ready
        is_last = app_is_stopping or (self.final and Caller.OPERATOR not in self.callers)
        return is_last and self.gate.ready and self.app.up and self._drain.takes_clients

    def waiting_for(self) -> str | None:
        now = self._clock.time()
        if self.phase is Phase.WITHDRAWING:
            if (left := self._min_delay_ends_at - now) > 0:
                return f"load balancers to notice, for {left:.1f}s more (DRAIN_MIN_DELAY)"
            if self._discovery.withdrawal is Withdrawal.PENDING:
                return "the service catalog to show that the instance is out of service"
            return "shedding to begin"
        if self._drain:
            return self._drain.waiting_for() or ("the app to be restarted" if self.hold.active else None)
        if self.phase is Phase.SERVING and self.gate.ready:
            return None
        if self.app.problem:
            return f"the app: {self.app.problem}"
        return "the app to stay healthy (DRAIN_MIN_HEALTHY_TIME)"

    # Commands.

    def drain(self, caller: Caller) -> None:
        self.callers.add(caller)
        if self._finished:
            return
        if caller is Caller.LAUNCHER and self.hold.enabled and self.ready:
            self._drain_held()
        elif not self._withdrawn:
            self._withdraw(f"the {caller}")
        if self.has_handed_over:
            self._owner.hand_over()
        self._step()

    def resume(self, caller: Caller) -> None:
        """Go back into service once the drain has ended. A launcher cannot undo an operator's drain."""
        self.callers -= {caller} if caller is Caller.LAUNCHER else set(Caller)
        self._step()

    def stop(self, cause: str) -> None:
        """Drain, unless a drain is under way already, and then exit."""
        if self._exit is not _Exit.NOT_ASKED:
            return
        self._exit = _Exit.AFTER_DRAIN
        if self._withdrawn:
            log.info("the drain is now final", cause=cause)
        else:
            self._withdraw(cause)
        self._owner.state_changed()
        if self.has_handed_over:
            self._owner.hand_over()
        if self._drain and self.phase is Phase.DRAINED:
            self._drain_late_clients(self._drain)
        self._step()

    def cut_short(self) -> None:
        """Bring the deadline of a final drain forward to now."""
        if self._drain:
            self._drain.deadline = min(self._drain.deadline, self._clock.time())
        self._step()

    def app_checked(self, problem: str | None, gone: bool) -> None:
        """Take in a health check's result. `gone` means that none of the app's ports accepts connections."""
        self.app.checked(problem, gone, self._clock.time())
        if not self._drain and not self._finished:
            self._judge_the_app()
        self._step()

    def note_bypassed(self, connections: int) -> None:
        self.totals.bypassed_connections += connections
        if self._drain:
            self._drain.note_bypassed(connections)
            self._alarm.ring_by(self._clock.time())

    # The relay's events.

    def connection_opened(self, connection: OpenConnection) -> None:
        if self._drain and self._drain.shedding:
            self._drain.shedding.connection_opened(connection)

    def client_arrived(self) -> None:
        if self._drain:
            self._alarm.ring_by(self._drain.client_arrived())

    def pace_changed(self, connection: OpenConnection) -> None:
        if self._drain and self._drain.shedding:
            self._drain.shedding.pace_changed(connection)

    def connection_closed(self, connection: OpenConnection, closing: Closing) -> None:
        if self._drain:
            self._alarm.ring_by(self._drain.connection_closed(connection, closing))

    # Transitions.

    def _step(self) -> None:
        now = self._clock.time()
        if self._finished:
            return
        if now >= self.hold.due_at:
            self.hold.expire()
            if self._drain:
                self._withdraw("the end of the hold")
        if self._drain:
            self._step_drain(self._drain, now)
        elif failure := self.gate.reason_to_give_up(now):
            self._finish(failure)
        if self.phase is Phase.DRAINED and not self.callers and not self.final:
            self._resume()
        if not self._finished:
            self._apply_readiness()
            self._alarm.ring_by(min(self.hold.due_at, math.inf if self._drain else self.gate.times_out_at))

    def _judge_the_app(self) -> None:
        app, gate, now = self.app, self.gate, self._clock.time()
        failed_starts = gate.failed_starts
        gate.record(app.up, now)
        if gate.ready:
            app.became_ready()
            self.hold.app_is_ready()
            if self.phase is Phase.STARTING:
                self._enter(Phase.SERVING)
            return
        self.hold.app_is_not_ready(now, up=app.up, gone=app.gone, in_service=self._announced_ready)
        if gate.failed_starts > failed_starts:
            log.warning("failed start", reason=app.problem, failed_starts=gate.failed_starts)
        elif self.phase is Phase.STARTING:
            app.log_why_not_ready()

    def _apply_readiness(self) -> None:
        if self.ready != self._announced_ready:
            self._announced_ready = self.ready
            self._discovery.set_ready(self.ready)
            if self.ready:
                log.info("ready")
            elif not self._drain:
                log.warning("not ready: the app is unhealthy", reason=self.app.problem)
        if self.hold.admission is not self._admission:
            self._admission = self.hold.admission
            self._traffic.set_admission(self._admission)

    def _start_drain(self) -> Drain:
        drain = self._drain = Drain(self._clock, self._settings, self._traffic, self.totals, self._hand_over)
        drain.start()
        self._owner.triggered()
        return drain

    def _drain_held(self) -> None:
        """Drain for a restart under DRAIN_HOLD. There is no delay, as clients should reconnect right here."""
        if self._drain:
            return
        self.hold.begin_restart(self._clock.time())
        self._apply_readiness()
        drain = self._start_drain()
        self._enter(Phase.SHEDDING)
        log.info("shedding", held=True, connections=len(self._traffic.open_connections))
        shedding, now = drain.shed(timing.while_held(self._settings)), self._clock.time()
        # The closes take at most a quarter of DRAIN_HOLD, which leaves the rest for the app's restart.
        shedding.pacer.finish_by(timing.last_close_at(now, now + (self._settings.hold or 0) / 4))

    def _withdraw(self, cause: str) -> None:
        """Begin an ordinary drain. One under DRAIN_HOLD becomes ordinary, and keeps its deadline."""
        drain = self._drain or self._start_drain()
        drain.withdraws = True
        self._discovery.withdraw(self._step)
        if self.hold.active and self._traffic.held and not (self.app.up and drain.running):
            drain.tally.note_problem(Problem.APP_STOPPED_FIRST)  # Clients wait for an app that is gone.
        self.hold.interrupt()
        if drain.running and not drain.has_handed_over:
            now, delay = self._clock.time(), self._settings.min_delay
            latest = max(drain.triggered_at + delay, (now + drain.deadline) / 2)
            self._min_delay_due_at = min(now + delay, latest)
            drain.stop_shedding()
            self._enter(Phase.WITHDRAWING)
        self._apply_readiness()
        log.info("withdrawing", cause=cause, final=self.final, waiting_for=self.waiting_for())

    def _step_drain(self, drain: Drain, now: float) -> None:
        if self.app.stopped_first(drain.triggered_at):
            drain.tally.note_problem(Problem.APP_STOPPED_FIRST)
        if self.phase is Phase.WITHDRAWING:
            self._step_withdrawing(drain, now)
        if drain.shedding and drain.running:
            can_stop_app = Caller.LAUNCHER in self.callers or self._owner.can_stop_app()
            if (next_step_at := drain.advance(self.app.gone, can_stop_app)) is None:
                self._end_drain(drain)
            else:
                self._alarm.ring_by(next_step_at)

    def _step_withdrawing(self, drain: Drain, now: float) -> None:
        ends_at = self._min_delay_ends_at
        if self._discovery.withdrawal is Withdrawal.PENDING:
            ends_at = timing.confirmation_due_at(self._min_delay_due_at, drain.deadline)
        if now < min(ends_at, drain.deadline):
            self._alarm.ring_by(min(ends_at, drain.deadline))
            return
        self._enter(Phase.SHEDDING)
        log.info("shedding", withdrawal=self._withdrawal, connections=len(self._traffic.open_connections))
        drain.shed(self._settings, may_close_listeners=True)

    def _hand_over(self) -> None:
        self.app.release()
        self._owner.hand_over()

    def _end_drain(self, drain: Drain) -> None:
        drain.end()
        self.app.release()
        if self.phase is not Phase.DRAINED:
            drain.tally.report.withdrawal = self._withdrawal
            self.totals.drains[drain.tally.report.outcome, drain.tally.report.withdrawal] += 1
        self._publish_report(drain)
        self._enter(Phase.DRAINED)
        if self.final:
            self._finish(None)
        else:  # The agent stays up. Late clients are still told to leave, but nothing is cut.
            self._traffic.drain_until(math.inf)
            self._traffic.set_listening(True)
            drain.shed(replace(self._settings, stream_grace=math.inf))

    def _drain_late_clients(self, drain: Drain) -> None:
        self._traffic.catch_up()
        if not self._traffic.open_connections:
            if drain.tally.report != self.report:
                self._publish_report(drain)
            self._finish(None)
            return
        self._traffic.set_listening(False)
        drain.stop_shedding()
        drain.start()
        drain.shed(replace(self._settings, quiet=0))

    def _publish_report(self, drain: Drain) -> None:
        self.report = drain.tally.report.copy()
        self._owner.reported(self.report)

    def _resume(self) -> None:
        assert self._drain
        drain, self._drain = self._drain, None
        drain.stop_shedding()
        self._traffic.stop_draining()
        if drain.withdraws:
            self._discovery.resume()
        self.gate.begin(self._clock.time())
        self._enter(Phase.STARTING)
        log.info("resumed")

    def _finish(self, failure: str | None) -> None:
        self._exit = _Exit.GAVE_UP if failure else _Exit.DONE
        if self._drain:
            self._drain.stop_shedding()
        self._alarm.cancel()
        self._traffic.set_listening(False)
        self._owner.finished(failure)

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self._owner.state_changed()

    @property
    def _finished(self) -> bool:
        return self._exit in (_Exit.DONE, _Exit.GAVE_UP)

    @property
    def _withdrawn(self) -> bool:
        return self._drain is not None and self._drain.withdraws

    @property
    def _min_delay_ends_at(self) -> float:
        nobody_to_wait_for = self.app.gone or not (self.gate.ever_ready or self._traffic.has_relayed)
        return -math.inf if nobody_to_wait_for else self._min_delay_due_at

    @property
    def _withdrawal(self) -> Withdrawal:
        withdrawal = self._discovery.withdrawal if self._withdrawn else Withdrawal.NONE
        return Withdrawal.UNCONFIRMED if withdrawal is Withdrawal.PENDING else withdrawal
