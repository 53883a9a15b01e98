import pickle

import pytest

from agent.tools.traffic.causes import Cause, Failure
from agent.tools.traffic.result import Counts
from agent.tools.traffic.tally import Tally
from agent.tools.traffic.target import Options, Target


def tally_of(*urls):
    clock = [0.0]
    return Tally([Target(url, Options()) for url in urls], lambda: clock[0]), clock


def test_a_day_of_traffic_takes_no_more_room_than_an_hour_and_loses_no_count():
    tally, clock = tally_of("http://127.0.0.1/busy", "http://127.0.0.1/idle")
    busy, sizes = tally.targets[0], {}
    for second in range(0, 86400, 4):
        clock[0] = second
        busy.answered(0.001 + second % 1000 / 1000)
        busy.failed(Failure(Cause.GRPC_ERROR, f"text {second}"))
        if second in (3600, 86396):
            sizes[second] = len(pickle.dumps({k: v for k, v in vars(busy).items() if k != "elapsed"}))
    result = tally.result()
    assert sizes[86396] < 1.5 * sizes[3600]
    assert sum(result.targets[0].timeline, Counts()) == Counts(ok=21600, failed=21600)
    assert len(result.targets[0].timeline) == len(result.targets[1].timeline)
    assert len(result.targets[0].timeline) == 86396 // result.timeline_step_seconds + 1


def test_latency_percentiles_are_within_two_percent():
    tally, _ = tally_of("http://127.0.0.1")
    for milliseconds in range(1, 1001):
        tally.targets[0].answered(milliseconds / 1000)
    expected = pytest.approx({"p50": 500, "p99": 990, "max": 1000}, rel=0.02)
    assert tally.result().targets[0].latency_ms == expected


def test_a_url_on_which_nothing_succeeded_is_no_pass_though_another_did():
    tally, _ = tally_of("http://127.0.0.1/a", "http://127.0.0.1/b")
    tally.targets[0].answered(0.01)
    result = tally.result()
    assert (result.passed, result.verdict) == (False, "nothing succeeded on http://127.0.0.1/b")


@pytest.mark.parametrize(
    ("url", "label"),
    [
        ("https://ann:pw@host:8443/a?key=k&plain#secret", "https://host:8443/a?key=***&***"),
        ("ws://token@[::1]:80/a?dG9rZW4=", "ws://[::1]:80/a?***"),
        ("http://ann:p@ss@host", "http://host/"),
    ],
)
def test_a_label_keeps_the_address_and_drops_the_secrets(url, label):
    assert Target(url, Options()).label == label


def test_secrets_are_hidden_before_a_long_text_is_cut_and_short_ones_spare_other_words():
    target = Target("ws://host/?page=1", Options(headers=(("Cookie", "a=first-secret; b=other"),)))
    assert target.quote("code 1011 on page 1") == "code 1011 on page ***"
    assert target.quote("x" * 195 + "first-secret").endswith("x***")
