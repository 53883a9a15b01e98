"""Any order of signals, commands, app health, clients and Consul answers keeps the promises."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from agent.lifecycle.hold import DOUBT
from agent.lifecycle.interfaces import Admission, Withdrawal
from agent.lifecycle.machine import Caller
from tests.lifecycle.world import PACES, World

GRAIN = 0.002


class AnyOrder(RuleBasedStateMachine):
    @initialize(
        timeout=st.sampled_from([0.5, 3, 20]),
        delay_share=st.sampled_from([0, 0.25, 0.99]),
        quiet=st.sampled_from([0, 1, 30]),
        spread=st.sampled_from([0, 5, 60]),
        stream_grace=st.sampled_from([None, "auto", "off", 0, 2, 60]),
        min_healthy_time=st.sampled_from([0, 1]),
        start_timeout=st.sampled_from([None, None, 10]),
        max_failed_starts=st.sampled_from([None, None, 2]),
        handover=st.sampled_from(["auto", None, 0, 60]),
        hold=st.sampled_from([None, 2, 20]),
        begins_ready=st.booleans(),
    )
    def start(self, timeout, delay_share, begins_ready, **options):
        self.world = World(timeout=timeout, min_delay=timeout * delay_share, **options)
        self.lifecycle = self.world.lifecycle
        self.signalled_at = None
        self.healthy = self.was_ready = self.app_was_gone = self.operator_holds = False
        self.healthy_at = 0
        if begins_ready:
            self.app_is("healthy")
            self.time_passes(1)
            self.app_is("healthy")

    @rule(seconds=st.sampled_from([0.01, 0.3, 1, 2.5, 7, 21]))
    def time_passes(self, seconds):
        self.world.clock.move_to(self.world.clock.now + seconds)

    @rule(waits=st.booleans())
    def a_hook(self, waits):
        self.world.hook_waits = waits

    @rule()
    def signal(self):
        if self.signalled_at is None:
            self.signalled_at = self.world.clock.now
        self.lifecycle.stop("SIGTERM")

    @rule(caller=st.sampled_from(Caller))
    def drain(self, caller):
        self.operator_holds |= caller is Caller.OPERATOR and not self.world.exits
        self.lifecycle.drain(caller)

    @rule(caller=st.sampled_from(Caller))
    def resume(self, caller):
        self.operator_holds &= caller is not Caller.OPERATOR
        self.lifecycle.resume(caller)

    @rule(state=st.sampled_from(["healthy", "healthy", "healthy", "failing", "gone"]))
    def app_is(self, state):
        if self.healthy:
            self.healthy_at = self.world.clock.now
        self.healthy = state == "healthy"
        self.app_was_gone |= state == "gone"
        self.world.check_app(self.healthy, gone=state == "gone")

    @rule(withdrawal=st.sampled_from(Withdrawal))
    def consul_says(self, withdrawal):
        self.world.consul_says(withdrawal)

    @rule(protocol=st.sampled_from(sorted(PACES)), obeys=st.booleans(), count=st.sampled_from([1, 30]))
    def clients_connect(self, protocol, obeys, count):
        for _ in range(count * self.world.listening):
            self.world.connect(protocol, obeys)

    @rule()
    def a_client_leaves(self):
        for connection in self.world.open_connections[:1]:
            connection.close()

    @invariant()
    def it_is_offered_only_while_serving_a_healthy_app(self):
        self.was_ready |= self.lifecycle.ready
        assert self.world.offered == self.lifecycle.ready
        if self.lifecycle.ready:
            assert self.signalled_at is None and not self.operator_holds
        if self.lifecycle.ready and not self.healthy:
            assert self.world.clock.now <= self.healthy_at + self.world.settings.hold + DOUBT + GRAIN

    @invariant()
    def clients_wait_only_in_a_hold_and_never_through_a_signal_or_an_operators_drain(self):
        world = self.world
        if not world.settings.hold or self.signalled_at is not None or self.operator_holds:
            assert world.admission is Admission.DIRECT
        if world.admission is Admission.HOLD:
            assert world.clock.now <= self.lifecycle.hold.due_at <= world.clock.now + world.settings.hold
        if self.lifecycle.ready and self.lifecycle.draining:
            assert world.admission is Admission.HOLD

    @invariant()
    def only_opaque_connections_are_handed_over(self):
        assert self.world.settings.handover is not None or not self.world.handovers
        assert all(protocols == {"tcp"} for _, protocols in self.world.handovers[:1])

    @invariant()
    def nobody_is_told_to_leave_before_the_minimum_delay(self):
        assert self.world.told_in <= {"shedding", "drained"}
        was_held = self.lifecycle.hold.active or self.lifecycle.hold.results
        if self.lifecycle.phase == "shedding" and self.was_ready and not (self.app_was_gone or was_held):
            at = self.world.entered_at
            assert at["shedding"] - at["withdrawing"] >= self.world.settings.min_delay - GRAIN

    @invariant()
    def a_drain_ends_by_its_deadline(self):
        world, timeout = self.world, self.world.settings.timeout
        if self.lifecycle.phase in ("withdrawing", "shedding"):
            assert world.clock.now <= world.triggered_at + timeout + GRAIN
        if self.signalled_at is not None and not world.exits:
            assert world.clock.now <= self.signalled_at + timeout + GRAIN

    @invariant()
    def the_app_is_released_once_and_only_after_the_drain(self):
        assert len(self.world.exits) <= 1
        if self.world.exits == [None]:
            assert self.signalled_at is not None
            assert self.lifecycle.phase == "drained" and not self.world.open_connections
        elif self.world.exits:
            assert not self.was_ready

    @invariant()
    def whatever_was_cut_is_counted(self):
        closed = self.lifecycle.totals.closed
        assert sum(count for (*_, outcome), count in closed.items() if outcome == "forced") == self.world.cut
        reports = self.world.reports
        has_loss = self.world.cut or any(report["problems"] for report in reports)
        assert bool(has_loss) == any(report["outcome"] == "forced" for report in reports)
        assert (
            self.app_was_gone
            or self.world.settings.hold
            or not self.lifecycle.totals.problems["app_stopped_first"]
        )

    def teardown(self):
        """Whatever came before, an operator can bring an instance back that was never told to stop."""
        if hasattr(self, "world") and self.signalled_at is None:
            self.resume(Caller.OPERATOR)
            for _ in range(3):
                self.time_passes(self.world.settings.timeout)
                self.app_is("healthy")
                self.time_passes(1.1)
                self.app_is("healthy")
            assert self.world.exits or (self.world.offered and self.world.listening)


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(
    max_examples=300,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
