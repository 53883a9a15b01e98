"""Judges one round of one row. Each limit is absolute, and a single fault in any round fails the run."""

from collections import Counter
from collections.abc import Iterator, Mapping

from tests.compat.model import Control, KnownLoss, Row, Way
from tests.compat.redeploy import Result

# One run for each way of a row. A run that could not be made has the reason in place of a result.
Round = Mapping[Way, Result | str]

NOTHING = KnownLoss("")


def faults(row: Row, results: Round) -> Iterator[str]:
    for way, result in results.items():
        if isinstance(result, str):
            found = [f"could not be run: {result}"]
        elif way is Way.DELAY:
            found = _faults_of_control(row, result)
        else:
            found = _faults_of_agent(row, way, result)
        yield from (f"{way.value}: {text}" for text in found)


def _faults_of_control(row: Row, result: Result) -> Iterator[str]:
    if row.known_loss and len(result.losses.failed) < row.known_loss.failed:
        yield f"lost {result.losses}, which is less than the agent is allowed"
    elif row.control is Control.MUST_LOSE and not result.losses:
        yield "lost nothing, so the row proves nothing"


def _faults_of_agent(row: Row, way: Way, result: Result) -> Iterator[str]:
    losses, report = result.losses, result.report
    limit = row.known_loss if row.known_loss and way is not Way.ADVISED else NOTHING
    if len(losses.failed) > limit.failed or losses.stranded > limit.stranded or losses.repeated:
        reasons = Counter(losses.failed.values()).most_common(1)
        yield f"lost {losses}" + "".join(f" ({reason[:200]})" for reason, _ in reasons)
    if losses and limit.is_visible and report["outcome"] == "clean" and not report.get("unsure"):
        yield f"reported `clean` beside {losses}"
    if row.gone_within and report["duration_seconds"] > row.gone_within:
        yield f"took {report['duration_seconds']:.1f} s, and may take {row.gone_within:g} s"
