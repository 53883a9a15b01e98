"""The targets, and the tables that hold measurements against them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmarks.cli import table

# For each figure and each proxy, one value a round.
Samples = dict[str, dict[str, list[float]]]
AGENT, INTERPRETER = "agent", "interpreter"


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


CPU = "µs CPU"
FIGURES = {
    "http1": Figure(
        "HTTP/1.1 keep-alive", CPU, [Limit(1.15, "haproxy"), Limit(0.35, "envoy")], [Limit(0.9, "haproxy")]
    ),
    "p50": Figure("Added p50 latency, one connection", "µs", [Limit(0.5, "envoy")], [Limit(0.9, "haproxy")]),
    "p99": Figure("Added p99 latency, one connection", "µs"),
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
    "large": Figure("1 MB response", CPU, [Limit(0.4, "haproxy")], [Limit(0.3, "haproxy")]),
    "connect": Figure(
        "A new connection for each request",
        CPU,
        [Limit(1.4, "haproxy"), Limit(1.15, "envoy")],
        [Limit(1, "haproxy")],
    ),
    "connection-memory": Figure("Memory an idle connection", "KiB", [Limit(4)], [Limit(2.5)]),
    "resident": Figure("Resident memory, idle", "MiB", [Limit(54), Limit(1, "envoy")], [Limit(40)]),
    "tls": Figure("TLS, keep-alive", CPU, [Limit(1.4, "haproxy")], [Limit(0.9, "haproxy")]),
    "tls-connect": Figure(
        "TLS, a new connection for each request", CPU, [Limit(1.2, "haproxy")], [Limit(1, "haproxy")]
    ),
    "tls-memory": Figure("Memory an idle TLS connection", "KiB", [Limit(40)], [Limit(20)]),
    "command": Figure("`drain-agent drain` starts up", "ms", [Limit(3, INTERPRETER)]),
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


def against_targets(samples: Samples, titles: Mapping[str, str]) -> str:
    measured = [(figure, samples[name]) for name, figure in FIGURES.items() if name in samples]
    names = {**titles, INTERPRETER: "a bare interpreter"}
    verdicts = [
        [figure.title, *(_verdicts(limits, figure, values, names) for limits in (figure.must, figure.aim))]
        for figure, values in measured
        if figure.must and AGENT in values
    ]
    return table(["Work", "Must reach", "Aim for"], verdicts)


def _verdicts(
    limits: Sequence[Limit], figure: Figure, values: Mapping[str, list[float]], names: Mapping[str, str]
) -> str:
    cells = []
    for limit in limits:
        if limit.peer is None:
            target, found = f"{limit.most:g} {figure.unit}", values[AGENT]
        elif limit.peer in values and (found := _ratios(values, limit.peer)):
            target = f"{limit.most:g}\N{MULTIPLICATION SIGN} {names[limit.peer]}"
        else:
            cells.append(f"{limit.peer}: not measured")
            continue
        median = statistics.median(found)
        cells.append(f"{target}: {'met' if median <= limit.most else '**missed**'}, {_number(median)}")
    return "; ".join(cells)


def _ratios(values: Mapping[str, list[float]], peer: str) -> list[float]:
    """One ratio a round. Noise can push an added latency to zero, and such a round gives none."""
    return [ours / theirs for ours, theirs in zip(values[AGENT], values[peer], strict=True) if theirs > 0]


def _with_spread(ratios: Sequence[float]) -> str:
    if len(ratios) < 2:
        return "".join(map(_number, ratios))
    low, median, high = map(_number, statistics.quantiles(ratios, method="inclusive"))
    return f"{median} ({low} to {high})"


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
