"""How `make compat` counts and judges. The redeploys themselves are too slow for `make test`."""

from dataclasses import replace

import pytest

from tests.compat import tally, verdict
from tests.compat.model import Way
from tests.compat.redeploy import Result
from tests.compat.rows import ROWS

ROW = ROWS["go-http1"]


def run(outcome=None, failed=0, repeated=0, stranded=0):
    losses = tally.Losses(dict.fromkeys(range(failed), "reset"), frozenset(range(repeated)), stranded)
    return Result(losses, 1.0, outcome)


def rounds(delays, agents):
    return [{Way.DELAY: delay, Way.DEFAULTS: agent} for delay, agent in zip(delays, agents, strict=True)]


def test_each_kind_of_loss_is_counted():
    client = [
        *("ok 0-0 old", "failed 0-1 reset", "ok 0-2 ", "ok 0-3 new"),
        *("ok 1-0 old", "sent 1-note0", "sent 1-note1", "ok 1-1 new", "sent 1-note2"),
        *("ok 2-0 old", "a library's warning", "ok 2-1 ne"),
    ]
    losses = tally.count(3, "\n".join(client), "ran 0-0\nran 1-note0\nran 1-1\nran 1-1\n")
    assert list(losses.failed) == ["0-1", "0-2", "1-note1"]
    assert str(losses) == "3 failed, 1 repeated, 1 stranded"


@pytest.mark.parametrize(
    ("delay", "agent", "fails"),
    [
        ([0], [0], False),
        ([0], [1], True),
        ([5], [5], False),
        ([0, 0, 0], [1, 0, 0], False),
        ([0, 0, 0], [1, 0, 1], True),
        ([4, 5, 4], [5, 5, 5], False),
        ([4, 5, 4], [6, 5, 6], True),
    ],
)
def test_a_row_fails_if_the_agent_is_twice_worse_than_every_delay(delay, agent, fails):
    results = rounds([run(failed=n) for n in delay], [run("forced", failed=n) for n in agent])
    assert verdict.fails(ROW, results) is fails


def test_a_fault_that_shows_once_is_still_listed():
    results = rounds([run()] * 3, [run("forced", failed=1), run("clean"), run("clean")])
    assert [(fault.round_number, fault.kind) for fault in verdict.faults(ROW, results)] == [(1, "worse")]


@pytest.mark.parametrize("kind", ["repeated", "stranded"])
def test_fewer_failures_do_not_excuse_another_kind_of_loss(kind):
    assert verdict.fails(ROW, rounds([run(failed=5)], [run("forced", **{kind: 1})]))


def test_clean_beside_a_loss_fails_unless_the_agent_could_not_see_it():
    results = rounds([run(failed=5)], [run("clean", failed=1)])
    assert verdict.fails(ROW, results)
    assert not verdict.fails(replace(ROW, unseen="a lost session"), results)


def test_a_run_that_could_not_be_made_fails_its_row():
    assert verdict.fails(ROW, rounds([run()], ["the agent exited"]))


def test_a_known_race_excuses_only_as_many_failures_as_its_row_names():
    racing = replace(ROW, by_chance=2)
    assert not verdict.fails(racing, rounds([run()], [run("forced", failed=2)]))
    assert verdict.fails(racing, rounds([run()], [run("forced", failed=3)]))


@pytest.mark.parametrize(("way", "fails"), [(Way.DEFAULTS, False), (Way.ADVISED, True)])
def test_the_agent_answers_for_what_is_inside_tls_only_where_it_ends_it(way, fails):
    results = {Way.DELAY: run(failed=5), Way.DEFAULTS: run("clean"), Way.ADVISED: run("clean")}
    assert verdict.fails(ROWS["tls-http1-again"], [results | {way: run("clean", failed=1)}]) is fails
