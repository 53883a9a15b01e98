"""`clean` is true, and does not cry wolf."""

import logging

import pytest

from agent.lifecycle.machine import Caller
from tests.lifecycle.world import World


def logged(caplog, message):
    return [record.fields for record in caplog.records if record.getMessage() == message]


def test_clients_that_queued_while_the_agent_was_paused_keep_the_drain_going():
    world = World.serving()
    world.lifecycle.stop("SIGTERM")
    world.clock.move_to(5.5)
    world.in_the_kernel.append("http1")
    assert (world.phase_at(6), world.phase_at(7.5)) == ("shedding", "drained")
    assert (world.reports[0]["outcome"], world.reports[0]["late_arrivals"]) == ("clean", 1)


@pytest.mark.parametrize(
    ("gone_at", "problems"),
    [(1, []), (70, ["app_stopped_first"]), (102, ["app_stopped_first"]), (105.5, ["app_stopped_first"])],
)
def test_an_app_that_goes_in_or_just_before_the_drain_stopped_first(gone_at, problems):
    world = World.serving()
    world.clock.call_later(gone_at, lambda: world.check_app(healthy=False, gone=True))
    world.clock.move_to(100)
    world.lifecycle.stop("SIGTERM")
    world.clock.move_to(120)
    assert [(r["outcome"], r["problems"]) for r in world.reports] == [
        ("forced" if problems else "clean", problems)
    ]


def test_an_app_that_was_never_ready_or_came_back_or_only_fails_its_check_did_not():
    never_ready, came_back, failing = World(), World.serving(), World.serving()
    never_ready.check_app(healthy=False, gone=True)
    came_back.check_app(healthy=False, gone=True)
    came_back.check_app()
    failing.check_app(healthy=False)
    for world in (never_ready, came_back, failing):
        world.lifecycle.stop("SIGTERM")
        world.clock.move_to(20)
        assert world.reports[0]["outcome"] == "clean"


@pytest.mark.parametrize("resumed", [False, True])
def test_an_app_that_its_launcher_stopped_after_a_drain_did_not(resumed):
    world = World.serving()
    world.lifecycle.drain(Caller.LAUNCHER)
    world.clock.move_to(7)
    world.check_app(healthy=False, gone=True)
    if resumed:
        world.lifecycle.resume(Caller.LAUNCHER)
    world.lifecycle.stop("SIGTERM")
    assert ({report["outcome"] for report in world.reports}, world.exits) == ({"clean"}, [None])


def test_the_log_names_the_oldest_few_that_are_waited_for_and_cut(caplog):
    caplog.set_level(logging.INFO)
    world = World.serving()
    for second in range(8):
        world.clock.move_to(second)
        world.connect(obeys=False)
    world.lifecycle.stop("SIGTERM")
    world.clock.move_to(30)
    assert [each["age"] for each in logged(caplog, "waiting")[0]["oldest"]] == [14, 13, 12, 11, 10]
    (cut,) = logged(caplog, "the deadline cuts what is left")
    assert (cut["oldest"][0]["path"], cut["oldest"][0]["age"]) == ("/slow", 27)


def test_many_older_requests_for_one_path_do_not_hide_another(caplog):
    world = World.serving()
    for second in range(8):
        world.clock.move_to(second)
        newest = world.connect(obeys=False)
    newest.path = "/export"
    world.lifecycle.stop("SIGTERM")
    world.clock.move_to(30)
    (cut,) = logged(caplog, "the deadline cuts what is left")
    assert [each["path"] for each in cut["oldest"]] == ["/slow", "/export", "/slow", "/slow", "/slow"]


def test_each_reason_for_not_becoming_ready_is_logged_once(caplog):
    caplog.set_level(logging.INFO)
    world = World()
    for reason in ["refused"] * 3 + ["answered 500", "refused", "answered 500"]:
        world.lifecycle.app_checked(reason, gone=False)
    assert logged(caplog, "waiting for the app") == [{"reason": "refused"}, {"reason": "answered 500"}]


@pytest.mark.parametrize(("counted_at", "ends_at", "reported"), [(1.5, 1.5, 3), (9, 2, 0)])
def test_a_quick_drain_waits_a_little_for_the_count_of_bypasses(counted_at, ends_at, reported):
    world = World.serving(min_delay=0, quiet=0)
    world.counts_bypassed = False
    world.lifecycle.stop("SIGTERM")
    world.clock.call_later(counted_at, lambda: world.lifecycle.note_bypassed(3))
    world.clock.move_to(10)
    assert world.entered_at["drained"] == pytest.approx(ends_at, abs=0.01)
    assert (world.reports[0]["bypassed_connections"], world.reports[0]["outcome"]) == (reported, "clean")
