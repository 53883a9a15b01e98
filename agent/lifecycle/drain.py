"""One drain, from its trigger to its deadline.

`Shedding` tells the connections to leave. If that is not enough, the drain has three last resorts, in this
order. It closes the listeners, if a load balancer never stops sending clients. It hands over to the app, if
only the app can end what is left. And at the deadline it cuts whatever is still open.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from agent.base.alarm import Clock
from agent.base.logs import Logger
from agent.base.pace import Pace
from agent.config.settings import Settings
from agent.lifecycle import handover, timing
from agent.lifecycle.handover import Handover
from agent.lifecycle.interfaces import Closing, OpenConnection, Traffic
from agent.lifecycle.report import Problem, Totals
from agent.lifecycle.shedding import Shedding
from agent.lifecycle.tally import LIMIT_PROBLEMS, NAMED_CONNECTIONS, Tally, describe_oldest

log = Logger(__name__)

_FIRST_PROGRESS_LINE = 2.0
_PROGRESS_LINES = 4  # A drain that takes all of its time logs about this many.
# The connections that bypass the agent are counted in the background. A quick drain waits for that count
# until this many seconds after its trigger, so that the report has it.
_BYPASS_PATIENCE = 2.0
_CUT_FIX = (
    "if these only need more time, raise DRAIN_TIMEOUT and the kill timeout, as `drain-agent inject --set` "
    "does; for a long poll, set DRAIN_LONG_POLL_PATHS; for raw TCP, see docs/operations.md"
)


class Drain:
    """It lives until the instance resumes or exits, so it also counts clients that connect after its end."""

    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        traffic: Traffic,
        totals: Totals,
        hand_over: Callable[[], None],
    ) -> None:
        self.tally = Tally(traffic.protocols, totals)
        self.shedding: Shedding | None = None
        self.triggered_at = self.deadline = math.inf
        self.withdraws = False  # It is False while DRAIN_HOLD keeps the instance in service.
        self._clock = clock
        self._settings = settings
        self._traffic = traffic
        self._hand_over = hand_over
        self._left_to_the_app: set[OpenConnection] = set()
        self._handover: Handover | None = None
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
        return not self.has_handed_over and not self.tally.report.listeners_closed_early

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
        self._traffic.shed_until(self._last_close_at)
        self._handover = Handover(settings, self._traffic, now, deadline)
        self.shedding = Shedding(self._clock, settings, self._traffic, deadline, self._note_long_wait)
        self.shedding.start()
        return self.shedding

    def stop_shedding(self) -> None:
        if self.shedding:
            self.tally.report.late_arrivals += self.shedding.arrivals if self.running else 0
            self.shedding.stop()
            self.shedding = None

    def end(self) -> None:
        self.stop_shedding()
        self.tally.note_losses(self._traffic.losses())
        self.tally.report.duration += self._clock.time() - self.triggered_at
        self.deadline = math.inf
        self._handover = None

    def advance(self, app_gone: bool, app_can_be_stopped: bool) -> float | None:
        """Do what is due while shedding. Return when to call again, or None if the drain is over."""
        shedding, traffic, now = self.shedding, self._traffic, self._clock.time()
        assert shedding and self._handover
        # If the process was paused, timers fire before the sockets are read. Clients may then be queued in
        # the kernel, and must be seen before the drain is called over.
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

    def note_bypassed(self, connections: int) -> None:
        self.tally.report.bypassed_connections = connections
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
            return f"{text}; raw TCP ones are handed over to the app {when} (DRAIN_HANDOVER)"
        return text

    # The relay's events. Each of these returns the time at which `advance` should be called next.

    def client_arrived(self) -> float:
        if not self.shedding:
            return math.inf
        self.shedding.client_arrived()
        return self._close_listeners_at

    def connection_closed(self, connection: OpenConnection, closing: Closing) -> float:
        now = self._clock.time()
        if connection in self._left_to_the_app:
            self._left_to_the_app.remove(connection)
            closing = replace(closing, forced=False)
        if closing.forced and self.tally.report.forced < NAMED_CONNECTIONS and now < self.deadline:
            log.warning("a connection was cut", **describe_oldest([connection])[0])
        self.tally.note_close(connection, closing, was_told=self.shedding is not None)
        if not (self.shedding and self._handover):
            return math.inf
        self.shedding.connection_closed(connection, closing.last_traffic_at)
        return self._handover.next_look_at(now, after_a_close=True) if self._traffic.open_connections else now

    def _close_listeners(self, now: float) -> None:
        """At a connection limit, clients queue in the kernel and only seem late. The report then names it."""
        self._close_listeners_at, self.tally.report.listeners_closed_early = math.inf, True
        losses = self._traffic.losses()
        if losses.limit and losses.limit_at >= now - self._settings.quiet:
            self.tally.note_problem(LIMIT_PROBLEMS[losses.limit])
        else:
            self.tally.note_problem(Problem.LISTENERS_CLOSED_EARLY)
        self._traffic.set_listening(False)

    def _note_long_wait(self) -> None:
        if self.tally.report.waited_for is None:
            self.tally.note_wait(self._traffic.open_connections)
            log.info("the deadline is near", waited_for=self.tally.report.waited_for)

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
        # When the app ends raw TCP, that never counts as forced, because the agent cannot judge it. The agent
        # can still see a response or a WebSocket being cut, so those are not in this set.
        self._left_to_the_app = {each for each in connections if each.pace is Pace.OPAQUE}
        self.tally.note_handover(len(connections))
        for connection in list(connections):
            connection.hand_over()
        self._hand_over()

    def _cut_what_is_left(self, shedding: Shedding) -> None:
        oldest = describe_oldest(self._traffic.open_connections)
        log.warning(
            "the deadline cuts what is left", waiting_for=shedding.waiting_for(), oldest=oldest, fix=_CUT_FIX
        )
        self.tally.note_wait(self._traffic.open_connections)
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
