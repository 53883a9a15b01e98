"""What the benchmark commands share: options, progress, Markdown tables and the results page."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from pathlib import Path

import uvloop

from benchmarks.machine import BenchmarkError

RESULTS_PAGE = Path(__file__).with_name("results.md")


def add_choices(parser: argparse.ArgumentParser, flag: str, known: Collection[str]) -> None:
    """Add an option that takes some of `known`, separated by commas. The default is all."""

    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {','.join(known)}")
        return [name for name in known if name in chosen]

    parser.add_argument(flag, type=parse, default=list(known), metavar="A,B", help=", ".join(known))


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def seconds(text: str) -> float:
    if not 0.1 <= float(text) <= 600:
        raise argparse.ArgumentTypeError("it must be from 0.1 to 600 seconds")
    return float(text)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def add_write_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--write",
        action=argparse.BooleanOptionalAction,
        default=not sys.argv[1:],
        help="put the tables in benchmarks/results.md; the default when there is no other argument",
    )


def publish(name: str, text: str, write: bool, page: Path = RESULTS_PAGE) -> None:
    """Print `text`. With `write`, also put it between the results page's two markers for `name`."""
    print(text, end="\n\n", flush=True)
    if write:
        begin, end = f"<!-- Begin {name}. -->\n", f"<!-- End {name}. -->"
        before, _, rest = page.read_text().partition(begin)
        if end not in rest:
            raise BenchmarkError(f"{page} lacks the lines {begin.strip()} and {end}")
        page.write_text(f"{before}{begin}{text}\n{rest[rest.index(end) :]}")


def run(measure: Callable[[Path], Coroutine[None, None, int]]) -> int:
    """Run `measure` with a scratch folder, and return the exit status."""
    with tempfile.TemporaryDirectory(prefix="drain-agent-bench-") as folder:
        try:
            return uvloop.run(measure(Path(folder)))
        except BenchmarkError as error:
            progress(f"error: {error}")
            return 1
        except KeyboardInterrupt:
            return 130


def verdict(checks: Mapping[str, bool]) -> int:
    """Say how each check went, apart from the figures, and return the exit status."""
    for claim, holds in checks.items():
        progress(f"{'met' if holds else 'MISSED'}: {claim}")
    return 0 if all(checks.values()) else 1
