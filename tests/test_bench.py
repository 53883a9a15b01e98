"""How `make bench` judges its figures, and how the benchmarks write the results page."""

import pytest

from benchmarks import checkouts, cli
from benchmarks.machine import BenchmarkError
from benchmarks.results import against_targets

TITLES = {"agent": "now", "baseline": "before", "haproxy": "HAProxy"}


def passes(row, agent, baseline=100, haproxy=100, release=True):
    values = {"agent": agent, "baseline": baseline and [baseline] * 9, "haproxy": [haproxy] * 9}
    return against_targets({row: {name: v for name, v in values.items() if v}}, TITLES, release)[1]


def test_a_slowdown_fails_even_if_one_round_was_lucky():
    assert passes("http1", [100] * 9)
    assert not passes("http1", [90] + [110] * 8)


def test_noise_does_not_fail():
    assert passes("http1", [104] * 9)
    assert passes("http1", [90, 95, 100, 105, 110, 115, 120, 125, 300])


@pytest.mark.parametrize(("row", "enough"), [("connect", 85), ("start", 70)])
def test_a_promised_gain_is_demanded_only_over_the_release(row, enough):
    assert passes(row, [enough] * 9)
    assert not passes(row, [enough + 5] * 9)
    assert passes(row, [100] * 9, release=False)


def test_a_limit_against_haproxy_fails_unless_the_baseline_misses_it_too():
    assert not passes("http1", [100] * 9, baseline=None, haproxy=50)
    assert passes("http1", [100] * 9, haproxy=50)
    assert not passes("http1", [120] * 9, haproxy=50)


def test_an_unknown_baseline_is_refused():
    with pytest.raises(BenchmarkError, match="--baseline"):
        checkouts.short_hash("no-such-commit")


@pytest.mark.parametrize("name", ["bench", "websockets", "fairness", "fleet"])
def test_a_table_replaces_only_what_is_between_its_markers(name, tmp_path):
    page, text = tmp_path / "results.md", cli.RESULTS_PAGE.read_text()
    page.write_text(text)
    cli.publish(name, "new", True, page)
    before, after = page.read_text().split(f"<!-- Begin {name}. -->\nnew\n<!-- End {name}. -->")
    assert text.startswith(before)
    assert text.endswith(after)
    with pytest.raises(BenchmarkError, match="lacks"):
        cli.publish("other", "new", True, page)
