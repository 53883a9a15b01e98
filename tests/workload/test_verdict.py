import math

import pytest

from agent.workload.verdict import Verdict


def health_after_each(results, failures=1):
    """`.` passes, `5` is a 500, `r` is refused, `t` times out, and `b` does so while clients are served."""
    verdict, answered_at, health = Verdict(failures), -math.inf, ""
    for now, result in enumerate(results):
        answered_at = now + 0.5 if result == "b" else answered_at
        if result == ".":
            verdict.passed()
        elif result == "5":
            verdict.answered_badly("500")
        elif result == "r":
            verdict.unreachable("refused")
        else:
            verdict.timed_out("timeout", now, answered_at)
        health += "-" if verdict.problem else "+"
    return health


@pytest.mark.parametrize(
    ("results", "failures", "health"),
    [
        pytest.param(".5.r.", 1, "+-+-+", id="a bad answer or a refusal fails at once"),
        pytest.param(".tttt.", 1, "+++--+", id="a hung app fails on the third timeout"),
        pytest.param(".tt.tt", 1, "++++++", id="the timeouts must be in a row"),
        pytest.param(".bbbbbb", 1, "+++++++", id="a busy app never fails"),
        pytest.param(".ttbttt", 1, "++++++-", id="an answer to a client starts the count again"),
        pytest.param(".tttb", 1, "+++-+", id="a hung app is back once it answers a client"),
        pytest.param(".5bb", 1, "+---", id="being busy does not undo a bad answer"),
        pytest.param("bt.", 1, "--+", id="an app must pass once"),
        pytest.param(".55.555.", 3, "++++++-+", id="bad answers count in a row"),
        pytest.param(".5b5t5", 3, "+++++-", id="timeouts do not wipe out bad answers"),
        pytest.param(".r", 3, "+-", id="a refusal is never forgiven"),
        pytest.param("5.r5.ttt5", 3, "-+--+++--", id="a forgiven answer heals nothing"),
    ],
)
def test_what_results_add_up_to(results, failures, health):
    assert health_after_each(results, failures) == health


def test_an_answer_between_two_timeouts_counts():
    verdict = Verdict()
    verdict.passed()
    for began_at, answered_at in [(0, -1), (10, -1), (20, 15)]:
        verdict.timed_out("timeout", began_at, answered_at)
    assert verdict.problem is None
