"""Decides whether a row's results break a promise."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tests.compat.model import Row, Way
from tests.compat.redeploy import Result

# A run of each way of a row. A run that could not be made has the reason in place of a result.
Round = Mapping[Way, Result | str]


class Fault(NamedTuple):
    round_number: int
    way: Way
    kind: str
    text: str


def faults(row: Row, rounds: Sequence[Round]) -> list[Fault]:
    delays = [results[Way.DELAY] for results in rounds if isinstance(results[Way.DELAY], Result)]
    return [
        Fault(number, way, kind, text)
        for number, results in enumerate(rounds, 1)
        for way, result in results.items()
        for kind, text in _faults_of_run(row, way, result, delays)
    ]


def fails(row: Row, rounds: Sequence[Round]) -> bool:
    """A request can cross a close by chance, with or without the agent, so a fault must show twice."""
    times = Counter((fault.way, fault.kind) for fault in faults(row, rounds))
    return any(count >= min(2, len(rounds)) for count in times.values())


def _faults_of_run(
    row: Row, way: Way, result: Result | str, delays: Sequence[Result]
) -> Iterator[tuple[str, str]]:
    if isinstance(result, str):
        yield "broken", f"could not be run: {result}"
        return
    losses = result.losses
    reasons = Counter(losses.failed.values()).most_common(1)
    lost = f"{losses} ({reasons[0][0][:200]})" if reasons else str(losses)
    # Whether a client comes back is its own choice, so the agent never sees that one is stranded.
    is_visible = (losses.failed or losses.repeated) and not (row.unseen or row.is_opaque(way))
    if result.outcome == "clean" and is_visible:
        yield "untrue", f"reported `clean` beside {lost}"
    if way is not row.ways[-1] or not delays:
        return
    worst = {kind: max(run.losses.counts[kind] for run in delays) for kind in losses.counts}
    worst["failed"] = max(worst["failed"], row.by_chance)
    if any(count > worst[kind] for kind, count in losses.counts.items()):
        yield "worse", f"had {lost}, where the delay had {'; '.join(str(run.losses) for run in delays)}"
    elif row.agent_ends_tls and any(losses.counts.values()):
        yield "worse", f"had {lost}, where it ends TLS and nothing may be lost"
