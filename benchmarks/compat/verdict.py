"""Decides whether a row's results break a promise."""

from collections import Counter
from collections.abc import Mapping, Sequence

from benchmarks.compat.model import Row, Way
from benchmarks.compat.redeploy import Result

# A run of each way of a row. A run that could not be made has the reason in place of a result.
Round = Mapping[Way, Result | str]


def faults(row: Row, results: Round) -> dict[str, str]:
    """What is wrong in one round: a description for each kind of fault."""
    found = {}
    for way, result in results.items():
        if isinstance(result, str):
            found[f"{way.name} broke"] = f"{way.value} could not be run: {result}"
        elif result.outcome == "clean" and (seen := _seen_by_the_agent(row, result)):
            found[f"{way.name} untrue"] = f"{way.value} reported `clean` beside {seen} lost{_why(result)}"
    delay, advised = results[Way.DELAY], results[row.ways[-1]]
    if isinstance(delay, Result) and isinstance(advised, Result):
        lost = f"{Way.ADVISED.value} had {advised.losses}"
        if any(count > delay.losses.counts[kind] for kind, count in advised.losses.counts.items()):
            found["worse"] = f"{lost}, against {delay.losses} with a delay{_why(advised)}"
        elif row.agent_ends_tls and any(advised.losses.counts.values()):
            found["worse"] = f"{lost}, where it ends TLS and nothing may be lost{_why(advised)}"
    return found


def fails(row: Row, rounds: Sequence[Round]) -> bool:
    """A request can cross a close by chance, with or without the agent. A fault must show twice to count."""
    times = Counter(kind for results in rounds for kind in faults(row, results))
    return any(count >= min(2, len(rounds)) for count in times.values())


def _seen_by_the_agent(row: Row, result: Result) -> int:
    """Whether a client comes back is its own choice, so the agent never sees that one is stranded."""
    lost = result.losses.failed.keys() | result.losses.repeated
    return len(lost & result.losses.ran_on_old if row.unseen else lost)


def _why(result: Result) -> str:
    reasons = Counter(result.losses.failed.values()).most_common(1)
    return f" ({reasons[0][0][:200]})" if reasons else ""
