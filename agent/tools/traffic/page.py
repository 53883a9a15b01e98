"""One self-contained HTML page: no script, nothing fetched, and every text escaped."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from html import escape
from importlib.resources import files

from agent import __version__
from agent.tools.traffic.result import Failures, Result, TargetResult
from agent.tools.traffic.terminal import caveats, when

KINDS = {"http": "HTTP", "event-stream": "Event streams", "websocket": "WebSockets", "grpc": "gRPC"}
LANES = {"ok": "succeeded", "failed": "failed", "reconnects": "reconnects"}
MOST_TICKS = 7
TICK_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
# A bar of failures or reconnects has at least this height, so that a single one shows beside a thousand.
LOWEST_BAR = 0.2


def render(title: str, runs: Mapping[str, Result], lead: str = "") -> str:
    """Return the page. Several runs of the same traffic stand side by side, on the same scales."""
    results = list(runs.values())
    span = max(0.001, *(result.duration_seconds for result in results))
    peaks = [
        {lane: max(1, *(getattr(slot, lane) for t in same for slot in t.timeline)) for lane in LANES}
        for same in zip(*(result.targets for result in results), strict=True)
    ]
    started = f"{datetime.fromisoformat(results[0].started):%Y-%m-%d %H:%M:%S} UTC"
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)} - drain-agent</title>
<style>{style}</style>
</head>
<body>
<h1>{escape(title)}</h1>
<p class="lead">{escape(lead or f"Started {started}. Nothing was retried.")}</p>
<main>{"".join(_run(name, result, span, peaks) for name, result in runs.items())}</main>
<footer>Each bar is {results[0].timeline_step_seconds:g} s, and each lane has its own scale.
A success is an answer, an opened stream, an event, a message or a Pong.
A move is a connection that ended with nothing lost.<br>drain-agent {__version__}</footer>
</body>
</html>
"""


def _run(name: str, result: Result, span: float, peaks: Sequence[Mapping[str, int]]) -> str:
    word = "passed" if result.passed else "failed"
    charts = (_target(target, result, span, peak) for target, peak in zip(result.targets, peaks, strict=True))
    marks = "".join(
        f"<li><b>{number}</b> {escape(mark.text)}</li>" for number, mark in enumerate(result.marks, 1)
    )
    return f"""<section>
<header class="{word}"><h2>{escape(name or word.title())}</h2>
<p><strong>{escape(result.verdict)}</strong> in {result.duration_seconds:.1f} s</p></header>
<div class="card">{"".join(charts)}{f'<ol class="marks">{marks}</ol>' if marks else ""}</div>
{"".join(f'<p class="card caveat">{escape(text)}</p>' for text in caveats(result))}
{"".join(_explanation(target, group) for target in result.targets for group in target.failures)}
</section>"""


def _target(target: TargetResult, result: Result, span: float, peaks: Mapping[str, int]) -> str:
    facts = [f"{target.connections:,} connections", f"{target.counts.moves:,} moves"]
    if target.latency_ms:
        facts += [f"{name} {target.latency_ms[name]:g} ms" for name in ("p50", "p99")]
    lanes = "".join(_lane(lane, target, result.timeline_step_seconds, span, peaks[lane]) for lane in LANES)
    marks = "".join(
        f'<i style="left:{mark.seconds / span:.2%}" title="{escape(mark.text)}"><b>{number}</b></i>'
        for number, mark in enumerate(result.marks, 1)
    )
    return f"""<article>
<div class="heading"><h3>{KINDS[target.kind]} <code>{escape(target.url)}</code></h3>
<span>{" &middot; ".join(facts)}</span></div>
<div class="chart">{lanes}<div class="axis">{_ticks(span)}</div><div class="overlay">{marks}</div></div>
</article>"""


def _lane(lane: str, target: TargetResult, step: float, span: float, peak: int) -> str:
    total, bars = getattr(target.counts, lane), []
    for index, slot in enumerate(target.timeline):
        if count := getattr(slot, lane):
            height = max(count / peak, 0.04 if lane == "ok" else LOWEST_BAR)
            bars.append(
                f'<rect x="{index * step / span:.2%}" y="{1 - height:.1%}" width="{0.85 * step / span:.2%}" '
                f'height="{height:.1%}"><title>{count:,} {LANES[lane]} at {index * step:.1f} s</title></rect>'
            )
    return (
        f'<div class="label {lane if total else "none"}"><b>{total:,}</b> {LANES[lane]}</div>'
        f'<svg class="{lane}" role="img" aria-label="{LANES[lane]} over time">{"".join(bars)}</svg>'
    )


def _ticks(span: float) -> str:
    hours = 3600 * math.ceil(span / MOST_TICKS / 3600)
    step = next((step for step in TICK_STEPS if span / step <= MOST_TICKS), hours)
    size, unit = (3600, "h") if step >= 3600 else (60, "min") if step >= 60 else (1, "s")
    return "".join(
        f'<span style="left:{index * step / span:.2%}">{index * step / size:g} {unit}</span>'
        for index in range(int(span / step) + 1)
    )


def _explanation(target: TargetResult, group: Failures) -> str:
    seen = "".join(f"<code>{escape(detail)}</code><br>" for detail in group.details)
    return f"""<div class="card cause">
<h3><b>{group.count:,} &times;</b> {escape(group.title)}</h3>
<p>{when(group)}, on <code>{escape(target.url)}</code></p>
<dl><dt>Seen</dt><dd>{seen}</dd><dt>Likely</dt><dd>{escape(group.likely)}</dd>
<dt>Fix</dt><dd>{escape(group.cure)}</dd></dl>
</div>"""
