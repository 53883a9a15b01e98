"""Shows the rounds of a run as Markdown."""

import statistics
from collections.abc import Mapping, Sequence

from benchmarks import cli
from tests.compat.model import Control, Row, Tls, Way
from tests.compat.redeploy import Result
from tests.compat.verdict import Round

HEADER = ["Row", "Client and work", "Server and its stop", "In front", "Limit", *(way.value for way in Way)]


def render(rows: Sequence[Row], rounds: Sequence[Mapping[str, Round]]) -> str:
    lines = [_cells(row, [results[row.name] for results in rounds]) for row in rows]
    names_by_reason: dict[str, list[str]] = {}
    for row in rows:
        if row.known_loss:
            names_by_reason.setdefault(row.known_loss.reason, []).append(f"`{row.name}`")
    known = [f"- {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]
    return "\n".join([cli.table(HEADER, lines), *(["", "Known losses:", "", *known] if known else [])])


def cell(results: Sequence[Result | str]) -> str:
    """Show the range of each kind of loss over these rounds, the median time and what a report admitted."""
    if any(isinstance(result, str) for result in results):
        return "**not run**"
    losses = []
    for kind in results[0].losses.counts:
        least, most = (pick(result.losses.counts[kind] for result in results) for pick in (min, max))
        if most:
            losses.append(f"{most} {kind}" if least == most else f"{least} to {most} {kind}")
    notes = [f"{statistics.median(result.seconds for result in results):.0f} s"]
    notes += ["forced"] * any(result.report.get("outcome") == "forced" for result in results)
    notes += ["unsure"] * any(result.report.get("unsure") for result in results)
    lost = f"**{', '.join(losses)}**" if losses else "0"
    return f"{lost} ({', '.join(notes)})"


def _cells(row: Row, rounds: Sequence[Round]) -> list[str]:
    ways = {way: cell([results[way] for results in rounds]) if way in row.ways else "" for way in Way}
    if row.control is Control.MUST_LOSE:
        ways[Way.DELAY] = f"Must lose: {ways[Way.DELAY]}"
    for name, value in row.advice.items():
        ways[Way.ADVISED] += f" `{name}={value}`"
    server = f"{row.server.title}{' with TLS' if row.tls is Tls.APP else ''}"
    return [
        f"`{row.name}`",
        f"{row.client.title}: {row.load.title}",
        f"{server}, {'graceful' if row.graceful else 'sudden'}",
        row.front.value + ("; the agent terminates TLS" if row.agent_terminates_tls else ""),
        _limit(row),
        *ways.values(),
    ]


def _limit(row: Row) -> str:
    if known := row.known_loss:
        return f"{known.failed} failed" if known.failed else f"{known.stranded} stranded"
    return f"0, in {row.gone_within:g} s" if row.gone_within else "0"
