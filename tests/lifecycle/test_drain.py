import pytest

from agent.lifecycle.interfaces import Withdrawal
from agent.lifecycle.machine import Caller
from tests.lifecycle.world import World


def stopped(**options):
    world = World.serving(**options)
    world.lifecycle.stop("SIGTERM")
    return world


def test_readiness_fails_at_once_and_nothing_is_told_before_the_minimum_delay():
    world = stopped()
    connection = world.connect()
    assert not world.lifecycle.ready and not world.offered
    assert (world.phase_at(4.99), connection.told_at) == ("withdrawing", None)
    assert (world.phase_at(5), connection.told_at) == ("shedding", 5)
    assert world.phase_at(5.99) == "shedding"
    assert (world.phase_at(6), world.exits) == ("drained", [None])
    assert world.reports[0]["connections"]["http1"] == {"graceful": 1, "forced": 0}


@pytest.mark.parametrize(
    ("answer_at", "shed_at", "said"), [(1, 5, "confirmed"), (6, 6, "confirmed"), (9, 7, "unconfirmed")]
)
def test_consul_gets_two_seconds_beyond_the_minimum_delay(answer_at, shed_at, said):
    world = World.serving()
    world.withdrawal = Withdrawal.PENDING
    world.lifecycle.stop("SIGTERM")
    world.clock.call_later(answer_at, lambda: world.consul_says(Withdrawal.CONFIRMED))
    world.clock.move_to(20)
    assert (world.entered_at["shedding"], world.reports[0]["withdrawal"]) == (shed_at, said)


def test_the_delay_is_skipped_only_if_nobody_can_be_routed_here():
    never_ready, relayed, app_gone = World(), World(), World.serving()
    relayed.connect()
    app_gone.check_app(healthy=False, gone=True)
    for world in (never_ready, relayed, app_gone):
        world.lifecycle.stop("SIGTERM")
    assert [world.phase_at(0) for world in (never_ready, relayed, app_gone)] == [
        "shedding",
        "withdrawing",
        "drained",
    ]


def test_further_signals_and_callers_share_the_one_drain():
    world = World.serving()
    world.lifecycle.drain(Caller.OPERATOR)
    world.clock.move_to(3)
    for _ in range(2):
        world.lifecycle.stop("SIGTERM")
        world.lifecycle.drain(Caller.LAUNCHER)
        world.lifecycle.resume(Caller.OPERATOR)
    assert (world.phase_at(6), len(world.reports), world.exits) == ("drained", 1, [None])


def test_arrivals_are_served_for_a_while_and_pause_the_paced_closes():
    world = stopped()
    websocket = world.connect("websocket")
    for time in (5.1, 5.9, 6.7, 7.5):
        world.clock.move_to(time)
        arrival = world.connect()
    assert "router" in world.lifecycle.waiting_for()
    world.clock.move_to(20)
    assert (arrival.told_at, websocket.ended_at) == (8, 8.5)


def test_closes_start_in_time_though_arrivals_never_stop():
    world = stopped()
    websockets = [world.connect("websocket") for _ in range(400)]
    for tenth in range(50, 200, 5):
        world.clock.move_to(tenth / 10)
        assert world.listening == (tenth < 150)
        if world.listening:
            world.connect()
    assert websockets[0].ended_at == pytest.approx(20 - 400 / 100 - 2)
    assert websockets[-1].ended_at <= 18.01
    assert (world.reports[0]["outcome"], world.reports[0]["listeners_closed_early"]) == ("forced", True)
    assert world.reports[0]["problems"] == ["listeners_closed_early"]


@pytest.mark.parametrize(("count", "seconds"), [(50, 0.5), (500, 5), (10_000, 5)])
def test_closes_are_spread_evenly(count, seconds):
    world = stopped()
    websockets = [world.connect("websocket") for _ in range(count)]
    world.clock.move_to(20)
    times = [connection.ended_at for connection in websockets]
    assert times[-1] - times[0] == pytest.approx(seconds, abs=0.06)
    assert times[count // 2] - times[0] == pytest.approx(seconds / 2, abs=0.06)


@pytest.mark.parametrize(("grace", "ended_at"), [(None, 17.99), (3, 8), (60, 17.99)])
def test_streams_get_their_grace_as_far_as_the_deadline_allows(grace, ended_at):
    world = stopped(stream_grace=grace)
    stream = world.connect("tcp")
    world.clock.move_to(7)
    assert "DRAIN_STREAM_GRACE" in world.lifecycle.waiting_for()
    world.clock.move_to(20)
    assert stream.ended_at == pytest.approx(ended_at)


def test_a_short_timeout_raises_the_pace():
    world = stopped(timeout=2, min_delay=1)
    websockets = [world.connect("websocket") for _ in range(500)]
    world.clock.move_to(2)
    assert websockets[-1].ended_at <= 1.52
    assert world.reports[0]["outcome"] == "clean"


def test_the_deadline_cuts_and_counts_what_is_left():
    world = stopped()
    world.connect(obeys=False)
    assert (world.phase_at(19.99), world.phase_at(20)) == ("shedding", "drained")
    assert (world.reports[0]["outcome"], world.reports[0]["duration_seconds"]) == ("forced", 20)


def test_after_a_signal_stragglers_are_finished_and_reported():
    world = World.serving()
    world.lifecycle.drain(Caller.OPERATOR)
    assert (world.phase_at(100), world.exits, world.listening) == ("drained", [], True)
    world.connect(obeys=False)
    world.clock.move_to(200)
    world.lifecycle.stop("SIGTERM")
    world.clock.move_to(219.9)
    assert (world.exits, world.listening) == ([], False)
    world.clock.move_to(220)
    assert ([report["outcome"] for report in world.reports], world.exits) == (["clean", "forced"], [None])


def test_a_resume_in_mid_drain_waits_for_its_end():
    world = World.serving()
    world.lifecycle.drain(Caller.LAUNCHER)
    world.lifecycle.resume(Caller.LAUNCHER)
    assert (world.phase_at(5.9), world.phase_at(6), world.offered) == ("shedding", "starting", False)
    world.check_app()
    assert world.offered


def test_a_launcher_never_resumes_an_operators_drain():
    world = World.serving()
    world.lifecycle.drain(Caller.OPERATOR)
    world.lifecycle.drain(Caller.LAUNCHER)
    world.lifecycle.resume(Caller.LAUNCHER)
    assert world.phase_at(60) == "drained"
    world.lifecycle.resume(Caller.OPERATOR)
    assert world.lifecycle.phase == "starting"


def test_a_straggler_that_was_cut_before_the_signal_is_in_the_last_report():
    world = World.serving()
    world.lifecycle.drain(Caller.OPERATOR)
    world.clock.move_to(100)
    world.connect("websocket").close(forced=True)
    world.lifecycle.stop("SIGTERM")
    assert [report["outcome"] for report in world.reports] == ["clean", "forced"]


def test_an_automatic_grace_ends_the_old_streams_first_and_leaves_the_rest_their_time():
    world = World.serving(endless_age=20)
    old, opaque = world.connect("events"), world.connect("tcp")
    world.clock.move_to(90)
    young = world.connect("events")  # it passes the age only after shedding has begun
    world.clock.move_to(100)
    world.lifecycle.stop("SIGTERM")
    world.clock.move_to(120)
    assert [each.ended_at for each in (old, young, opaque)] == pytest.approx([106, 118, 118], abs=0.05)
