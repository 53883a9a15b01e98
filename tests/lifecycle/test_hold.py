import pytest

from agent.lifecycle.interfaces import Admission
from agent.lifecycle.machine import Caller
from tests.lifecycle.world import World


def holding(**options):
    world = World(hold=20, min_healthy_time=2, **options)
    stay_healthy(world, 2)
    world.clock.move_to(100)
    return world


def stay_healthy(world, seconds):
    world.check_app()
    world.clock.move_to(world.clock.now + seconds)
    world.check_app()


def crash(world):
    world.check_app(healthy=False, gone=True)


def test_a_launchers_restart_keeps_the_instance_offered_and_lets_clients_in_at_the_first_healthy_check():
    world = holding()
    old = [world.connect(), world.connect("websocket")]
    world.lifecycle.drain(Caller.LAUNCHER)
    world.connect()
    assert (old[0].told_at, world.offered, world.held) == (100, True, 1)
    assert world.phase_at(101.1) == "drained"
    crash(world)
    world.lifecycle.resume(Caller.LAUNCHER)
    assert (world.phase_at(110), world.offered, world.held) == ("starting", True, 1)
    world.check_app()
    assert (world.admission, world.offered, world.held) == (Admission.HOLD_IF_REFUSED, True, 0)
    stay_healthy(world, 2)
    assert (world.phase_at(200), world.offered, world.refused) == ("serving", True, 0)
    assert [(report["outcome"], report["withdrawal"]) for report in world.reports] == [("clean", "none")]
    assert world.lifecycle.hold.results == {"recovered": 1}


def test_a_stream_does_not_use_up_the_hold():
    world = holding()
    stream = world.connect("events")
    world.lifecycle.drain(Caller.LAUNCHER)
    assert world.phase_at(105) == "drained"
    assert stream.ended_at == pytest.approx(103, abs=0.02)


def test_a_hold_that_runs_out_withdraws_and_refuses_until_the_app_is_ready_again():
    world = holding()
    crash(world)
    world.connect()
    world.clock.move_to(119.9)
    assert (world.offered, world.held) == (True, 1)
    world.clock.move_to(120)
    crash(world)
    assert (world.offered, world.admission, world.refused) == (False, Admission.DIRECT, 1)
    stay_healthy(world, 2)
    assert (world.offered, world.admission) == (True, Admission.HOLD_IF_REFUSED)
    assert world.lifecycle.hold.results == {"ran_out": 1}


def test_a_hold_that_runs_out_in_mid_drain_becomes_an_ordinary_drain_with_the_same_deadline():
    world = holding(timeout=40)
    world.connect(obeys=False)
    world.lifecycle.drain(Caller.LAUNCHER)
    world.connect()
    assert (world.phase_at(120), world.withdrawn, world.held) == ("withdrawing", True, 0)
    assert [world.phase_at(time) for time in (125, 139.9, 140)] == ["shedding", "shedding", "drained"]


def test_failed_starts_do_not_lengthen_the_hold():
    world = holding()
    for _ in range(19):
        crash(world)
        stay_healthy(world, 1)
        assert world.offered
    crash(world)
    world.clock.move_to(120)
    assert not world.offered


def test_an_app_that_is_healthy_when_the_hold_would_run_out_may_finish_its_start():
    world = holding()
    crash(world)
    world.clock.move_to(119)
    stay_healthy(world, 1.5)
    assert world.offered
    crash(world)
    assert not world.offered


def test_an_app_that_keeps_crashing_after_it_is_ready_is_withdrawn_until_it_has_lasted():
    world, offered = holding(), []
    for lasts in (3, 3, 3, 3, 61, 3):
        crash(world)
        offered.append(world.offered)
        stay_healthy(world, lasts)
    assert offered == [True, True, True, False, False, True]


def test_a_version_that_was_never_ready_is_never_covered_for():
    world = World(hold=20, min_healthy_time=5, max_failed_starts=2)
    for _ in range(2):
        stay_healthy(world, 1)
        crash(world)
        assert (world.offered, world.admission) == (False, Admission.DIRECT)
    assert "DRAIN_MAX_FAILED_STARTS" in world.exits[0]


def test_a_crash_that_first_shows_as_a_failed_check_is_held_without_a_gap():
    world = holding()
    world.check_app(healthy=False)
    assert world.offered
    world.clock.move_to(100.2)
    crash(world)
    world.clock.move_to(110)
    assert (world.offered, world.admission) == (True, Admission.HOLD)


def test_an_unhealthy_app_is_withdrawn_and_its_restart_holds_clients_without_offering_it():
    world = holding()
    world.check_app(healthy=False)
    world.clock.move_to(100.5)
    assert not world.offered
    crash(world)
    assert (world.offered, world.admission) == (False, Admission.HOLD)


@pytest.mark.parametrize("first", ["launcher", "agent"])
def test_a_restart_of_every_task_is_an_ordinary_drain_in_either_order(first):
    world = holding()
    events = [lambda: world.lifecycle.drain(Caller.LAUNCHER), lambda: world.lifecycle.stop("SIGTERM")]
    for event in events if first == "launcher" else reversed(events):
        event()
        world.clock.move_to(world.clock.now + 0.3)
    assert (world.offered, world.admission, world.reports) == (False, Admission.DIRECT, [])
    assert (world.phase_at(104.9), world.phase_at(106.4), world.exits) == ("withdrawing", "drained", [None])


def test_an_operators_drain_ends_a_hold():
    world = holding()
    world.lifecycle.drain(Caller.LAUNCHER)
    assert world.phase_at(101) == "drained"
    world.lifecycle.drain(Caller.OPERATOR)
    world.lifecycle.resume(Caller.LAUNCHER)
    assert (world.phase_at(102), world.offered, world.admission) == ("drained", False, Admission.DIRECT)


def test_a_signal_that_strands_waiting_clients_is_not_clean():
    world = holding()
    world.lifecycle.drain(Caller.LAUNCHER)
    world.clock.move_to(101)
    crash(world)
    world.lifecycle.resume(Caller.LAUNCHER)
    world.connect()
    world.lifecycle.stop("SIGTERM")
    assert (world.refused, world.reports[-1]["problems"]) == (1, ["app_stopped_first"])
