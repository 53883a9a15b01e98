import pytest

from agent.lifecycle.machine import Caller
from tests.lifecycle.world import World


def stopped_with_opaque(hook_waits=True, **options):
    world = World.serving(**options)
    world.hook_waits = hook_waits
    opaque = world.connect("tcp")
    world.lifecycle.stop("SIGTERM")
    return world, opaque


@pytest.mark.parametrize(
    ("options", "time"),
    [({}, 15), ({"timeout": 8}, 6), ({"handover": 2}, 7), ({"handover": 60}, 18), ({"stream_grace": 3}, 8)],
)
def test_the_app_is_released_on_time_and_what_it_closes_is_not_forced(options, time):
    world, opaque = stopped_with_opaque(**options)
    world.clock.move_to(time + 1)
    assert (world.handovers, opaque.ended_at, opaque.is_handed_over) == ([(time, {"tcp"})], None, True)
    world.check_app(healthy=False, gone=True)
    opaque.close(forced=True)
    world.clock.move_to(time + 1.01)
    (report,) = world.reports
    assert (report["outcome"], report["handed_over"], report["connections"]["tcp"]["graceful"]) == (
        "clean",
        1,
        1,
    )


def test_what_the_app_does_not_close_is_cut_at_the_deadline():
    world, opaque = stopped_with_opaque()
    assert (world.phase_at(19.99), opaque.ended_at, world.phase_at(20)) == ("shedding", None, "drained")
    assert (world.reports[0]["outcome"], world.reports[0]["handed_over"]) == ("forced", 1)


@pytest.mark.parametrize("options", [{"hook_waits": False}, {"handover": None}])
def test_with_nobody_to_stop_the_app_the_agent_ends_them_itself(options):
    world, opaque = stopped_with_opaque(**options)
    world.clock.move_to(20)
    assert (world.handovers, opaque.ended_at) == ([], pytest.approx(17.99))


def test_it_waits_for_a_request_that_the_agent_can_see():
    world, _ = stopped_with_opaque(handover=0)
    request = world.connect(obeys=False)
    world.clock.move_to(12)
    assert not world.handovers
    request.close()
    world.clock.move_to(12.05)
    assert world.handovers


def test_if_that_request_never_ends_the_agent_ends_them_before_the_deadline():
    world, opaque = stopped_with_opaque()
    world.connect(obeys=False)
    world.clock.move_to(20)
    assert (world.handovers, opaque.ended_at) == ([], pytest.approx(18, abs=0.02))


def test_streams_are_ended_in_time_to_leave_the_app_its_share():
    world, _ = stopped_with_opaque()
    world.connect("events")
    world.clock.move_to(15.05)
    assert world.handovers


def test_it_waits_for_a_late_router():
    world, _ = stopped_with_opaque(handover=1)
    for time in (5.5, 6.3, 7.1):
        world.clock.move_to(time)
        world.connect("tcp")
    world.clock.move_to(10)
    assert world.handovers == [(pytest.approx(8.1), {"tcp"})]


def test_a_launcher_that_asked_is_enough_and_a_hold_does_not_wait():
    world = World.serving(hold=20)
    world.connect("tcp")
    world.lifecycle.drain(Caller.LAUNCHER)
    world.clock.move_to(1)
    assert world.handovers == [(0.5, {"tcp"})]


@pytest.mark.parametrize(("answered_at", "handed_over_at"), [(9, 9), (30, 18)])
def test_it_waits_for_a_raw_call_as_long_as_it_can(answered_at, handed_over_at):
    world, opaque = stopped_with_opaque(handover=0)
    opaque.has_open_call = True
    world.clock.call_later(answered_at, lambda: setattr(opaque, "has_open_call", False))
    world.clock.move_to(19)
    assert (world.handovers, opaque.ended_at) == ([(pytest.approx(handed_over_at, abs=0.11), {"tcp"})], None)


@pytest.mark.parametrize("protocol", ["http1", "websocket"])
def test_what_only_the_app_can_end_is_handed_over_and_a_visible_cut_still_counts(protocol):
    world = World.serving()
    world.hook_waits = True
    connection = world.connect(protocol, obeys=False)
    connection.only_app_can_end, connection.has_evidence = True, False
    world.lifecycle.stop("SIGTERM")
    world.clock.move_to(19)
    assert (world.handovers, connection.last_call_at) == ([(15, {protocol})], None)
    connection.close(forced=True)
    world.clock.move_to(20)
    assert (world.reports[0]["outcome"], world.reports[0]["handed_over"]) == ("forced", 1)
