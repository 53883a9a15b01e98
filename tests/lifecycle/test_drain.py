import pytest

from agent.base.doubt import Doubt
from agent.lifecycle.interfaces import Withdrawal
from agent.lifecycle.machine import Caller
from agent.lifecycle.pacer import SPARE_TURNS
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
    assert "load balancer" in world.lifecycle.waiting_for()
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


def without_evidence(world, count):
    websockets = [world.connect("websocket") for _ in range(count)]
    for each in websockets:
        each.has_evidence = False
    return websockets


def test_sockets_that_cannot_close_yet_do_not_hold_up_those_that_can():
    world = stopped()
    without_evidence(world, 200)
    idle = [world.connect("websocket") for _ in range(100)]
    world.clock.move_to(20)
    assert [idle[0].ended_at, idle[-1].ended_at] == pytest.approx([6.2, 7.2], abs=0.06)


def test_sockets_that_find_their_evidence_together_still_leave_at_the_pace():
    world = stopped(timeout=60)
    websockets = without_evidence(world, 2000)
    world.clock.move_to(20)
    for each in websockets:
        each.find_evidence()
    world.clock.move_to(60)
    times = [each.ended_at for each in websockets]
    assert times == sorted(times)
    assert times[-1] - times[SPARE_TURNS] == pytest.approx((2000 - SPARE_TURNS) / 400, abs=0.06)
    assert world.reports[0]["waited_for"] is None


def test_a_socket_that_finds_its_evidence_waits_for_a_late_load_balancer_too():
    world = stopped()
    [websocket] = without_evidence(world, 1)
    world.clock.move_to(8)
    world.connect()
    websocket.find_evidence()
    world.clock.move_to(20)
    assert websocket.ended_at == 9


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
    assert world.last_close_at == 1.5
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


def test_what_has_evidence_goes_first_and_the_rest_keep_their_time():
    world = World.serving()
    resumable, other, unknown, opaque = map(world.connect, ("events", "events", "websocket", "tcp"))
    resumable.has_evidence, unknown.has_evidence = True, False
    world.lifecycle.stop("SIGTERM")
    world.clock.move_to(20)
    times = [each.ended_at for each in (resumable, other, unknown, opaque)]
    assert times == pytest.approx([6, 18, 18, 18], abs=0.05)
    assert "1 events: it is unanswered" in world.reports[0]["waited_for"]


def test_a_drain_that_did_not_wait_names_nothing():
    world = stopped()
    world.connect("websocket")
    world.clock.move_to(20)
    assert world.reports[0]["waited_for"] is None


def test_a_request_that_takes_nearly_all_of_the_time_is_named():
    world = stopped()
    world.clock.call_later(19, world.connect(obeys=False).close)
    world.clock.move_to(20)
    assert (world.reports[0]["outcome"], world.reports[0]["waited_for"]) == (
        "clean",
        "1 http1: it is unanswered",
    )


def test_the_last_calls_are_spread_too():
    world = stopped()
    streams = [world.connect("events") for _ in range(2000)]
    world.clock.move_to(20)
    times = sorted(each.ended_at for each in streams)
    assert [times[0], times[1000], times[-1]] == pytest.approx([13, 15.5, 18], abs=0.1)


@pytest.mark.parametrize("has_evidence", [True, False])
def test_the_pace_allows_for_goodbyes_that_take_time(has_evidence):
    """A busy core finishes 1,000 goodbyes a second, and a client that has not answered in 2 s is forced."""
    world = stopped()
    websockets = [world.connect("websocket", obeys=False) for _ in range(9700)]
    for each in websockets:
        each.has_evidence = has_evidence
    for tick in range(500, 2000):
        world.clock.move_to(tick / 100)
        for _ in range(min(10, len(world.ended))):
            oldest = world.ended.popleft()
            oldest.close(forced=world.clock.now > oldest.ended_at + 2)
    world.clock.move_to(20)
    assert world.reports[0]["connections"]["websocket"] == {"graceful": 9700, "forced": 0}


def test_a_guess_is_counted_and_logged_once_without_changing_the_outcome(caplog):
    world = stopped()
    connections = [world.connect(obeys=False) for _ in range(3)]
    world.clock.move_to(6)
    for each in connections:
        each.close(doubt=Doubt("a strange socket", "set DRAIN_SOMETHING"))
    world.clock.move_to(20)
    assert (world.reports[0]["outcome"], world.reports[0]["unsure"]) == ("clean", 3)
    assert world.lifecycle.totals.unsure == 3
    assert sum("unsure" in record.getMessage() for record in caplog.records) == 1
