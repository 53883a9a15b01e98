"""The targets, and the tables that hold measurements against them."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.cli import table

# For each figure and each proxy, one value a round.
Samples = dict[str, dict[str, list[float]]]
AGENT, BASELINE, INTERPRETER = "agent", "baseline", "interpreter"
# The chance that noise alone puts a median's lower bound above a limit that the agent just meets.
FALSE_ALARM = 0.035


class Verdict(StrEnum):
    MET = "met"
    WITHIN_NOISE = "within noise"
    MISSED_BY_BOTH = "missed, as by the baseline"
    MISSED = "**MISSED**"


@dataclass(frozen=True)
class Limit:
    """The agent may cost `most` times what `peer` does, or with no peer `most` in the figure's unit."""

    most: float
    peer: str | None = None


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    must: Sequence[Limit] = ()
    aim: Sequence[Limit] = ()
    # The most that it may be, as a multiple of release 0.2's. Against any other baseline that is 1.
    # With None it is too noisy to be compared with the baseline.
    of_release: float | None = 1.0
    # Two processes of the same code differ by up to this share, which more rounds do not average out.
    noise: float = 0.05


CPU = "µs CPU"
FIGURES = {
    "http1": Figure(
        "HTTP/1.1 keep-alive", CPU, [Limit(1.15, "haproxy"), Limit(0.35, "envoy")], [Limit(0.9, "haproxy")]
    ),
    "p50": Figure(
        "Added p50 latency, one connection", "µs", [Limit(0.5, "envoy")], [Limit(0.9, "haproxy")], noise=0.1
    ),
    "p99": Figure("Added p99 latency, one connection", "µs", of_release=None),
    "http2": Figure(
        "HTTP/2, 10 streams a connection",
        CPU,
        [Limit(0.7, "haproxy"), Limit(0.15, "envoy")],
        [Limit(0.4, "haproxy")],
    ),
    "grpc-unary": Figure("gRPC unary call", CPU, [Limit(0.5, "envoy")], [Limit(0.9, "haproxy")]),
    "grpc-stream": Figure(
        "gRPC server stream of 100 messages", CPU, [Limit(0.5, "envoy")], [Limit(0.9, "haproxy")]
    ),
    "grpc-echo": Figure("gRPC two-way stream, one echo", CPU, [Limit(0.5, "envoy")], [Limit(0.9, "haproxy")]),
    "websocket": Figure("WebSocket echo, 64 bytes", CPU, [Limit(1.3, "haproxy")], [Limit(0.9, "haproxy")]),
    "websocket-calls": Figure("WebSocket, a tRPC call", CPU, of_release=1.5),
    "websocket-deflate": Figure("WebSocket, a compressed tRPC call", CPU, of_release=1.5),
    "large": Figure("1 MB response", CPU, [Limit(0.4, "haproxy")], [Limit(0.3, "haproxy")]),
    "connect": Figure(
        "A new connection for each request",
        CPU,
        [Limit(1.4, "haproxy"), Limit(1.15, "envoy")],
        [Limit(1, "haproxy")],
        of_release=0.85,
    ),
    "connection-memory": Figure("Memory an idle connection", "KiB", [Limit(4)], [Limit(2.5)]),
    "websocket-memory": Figure("Memory an idle tRPC WebSocket", "KiB", [Limit(4)], of_release=None),
    "websocket-deflate-memory": Figure("The same, compressed", "KiB", [Limit(4)], of_release=None),
    "resident": Figure(
        "Resident memory, idle", "MiB", [Limit(54), Limit(1, "envoy")], [Limit(40)], noise=0.02
    ),
    "start": Figure("From start to listening", "ms", aim=[Limit(0.4, BASELINE)], of_release=0.7),
    "tls": Figure("TLS, keep-alive", CPU, [Limit(1.4, "haproxy")], [Limit(0.9, "haproxy")]),
    "tls-connect": Figure(
        "TLS, a new connection for each request", CPU, [Limit(1.2, "haproxy")], [Limit(1, "haproxy")]
    ),
    "tls-memory": Figure("Memory an idle TLS connection", "KiB", [Limit(40)], [Limit(20)]),
    "command": Figure("`drain-agent drain` starts up", "ms", [Limit(3, INTERPRETER)], of_release=None),
}


def render(samples: Samples, titles: Mapping[str, str]) -> str:
    """Costs and ratios. `titles` names the proxies that ran."""
    measured = [(figure, samples[name]) for name, figure in FIGURES.items() if name in samples]
    compared = [(figure, values) for figure, values in measured if INTERPRETER not in values]
    peers = [name for name in titles if name != AGENT]
    tables = []
    if compared:
        costs = [
            [
                figure.title,
                figure.unit,
                *(_number(statistics.median(values[name])) if name in values else "" for name in titles),
            ]
            for figure, values in compared
        ]
        tables.append(table(["Work", "Unit", *titles.values()], costs))
    if compared and peers and AGENT in titles:
        ratios = [
            [figure.title, *(_with_spread(_ratios(values, peer)) if peer in values else "" for peer in peers)]
            for figure, values in compared
        ]
        tables.append(table(["The agent's cost, divided by", *(titles[peer] for peer in peers)], ratios))
    for figure, values in measured:
        if INTERPRETER in values:
            ratio = _with_spread(_ratios(values, INTERPRETER))
            tables.append(f"{figure.title} in {ratio} times a bare interpreter's time.")
    return "\n\n".join(tables)


def against_targets(
    samples: Samples, titles: Mapping[str, str], baseline_is_release: bool
) -> tuple[str, bool]:
    """Return a table of verdicts, and whether the run passes. An aim cannot fail it."""
    names = {**titles, INTERPRETER: "a bare interpreter"}
    rows, passes = [], True
    for name, figure in FIGURES.items():
        if AGENT not in (values := samples.get(name, {})):
            continue
        must = list(figure.must)
        if figure.of_release:
            must.insert(0, Limit(figure.of_release if baseline_is_release else 1, BASELINE))
        rows.append([figure.title, *(_cell(each, figure, values, names) for each in (must, figure.aim))])
        passes &= all(judge(limit, values, figure.noise) is not Verdict.MISSED for limit in must)
    return table(["Work", "Must reach", "Aim for"], rows), passes


def judge(limit: Limit, values: Mapping[str, list[float]], noise: float) -> Verdict | None:
    """Return None if the limit's peer was not measured.

    A limit against a peer depends on the processor. If the baseline misses it too, that is no regression.
    """
    if not (found := _ratios(values, limit.peer)):
        return None
    if statistics.median(found) <= limit.most:
        return Verdict.MET
    if _lower_bound(found) <= limit.most * (1 + noise):
        return Verdict.WITHIN_NOISE
    before = _ratios(values, limit.peer, BASELINE) if limit.peer != BASELINE else []
    return Verdict.MISSED_BY_BOTH if before and statistics.median(before) > limit.most else Verdict.MISSED


def _lower_bound(values: Sequence[float]) -> float:
    """Return the least that the true median can plausibly be, by the sign test.

    That is the lowest of up to 7 rounds, and the fifth lowest of 18.
    """
    count, rank = len(values), 0
    while sum(math.comb(count, below) for below in range(rank + 2)) / 2**count <= FALSE_ALARM:
        rank += 1
    return sorted(values)[rank]


def _cell(
    limits: Sequence[Limit], figure: Figure, values: Mapping[str, list[float]], names: Mapping[str, str]
) -> str:
    parts = []
    for limit in limits:
        if verdict := judge(limit, values, figure.noise):
            unit = f"\N{MULTIPLICATION SIGN} {names[limit.peer]}" if limit.peer else f" {figure.unit}"
            parts.append(
                f"{limit.most:g}{unit}: {verdict}, {_number(statistics.median(_ratios(values, limit.peer)))}"
            )
        else:
            parts.append(f"{limit.peer}: not measured")
    return "; ".join(parts)


def _ratios(values: Mapping[str, list[float]], peer: str | None, subject: str = AGENT) -> list[float]:
    """Return one ratio a round, or with no peer the plain values.

    Noise can push an added latency to zero, and such a round gives none.
    """
    ours = values.get(subject, [])
    if peer is None:
        return ours
    return [own / theirs for own, theirs in zip(ours, values.get(peer, []), strict=False) if theirs > 0]


def _with_spread(ratios: Sequence[float]) -> str:
    if len(ratios) < 2:
        return "".join(map(_number, ratios))
    low, median, high = map(_number, statistics.quantiles(ratios, method="inclusive"))
    return f"{median} ({low} to {high})"


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
