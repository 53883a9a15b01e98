"""Redeploy an app under each real client: with a shutdown delay, the agent on defaults, and as advised."""

import argparse
import asyncio
import fnmatch
import functools
import shutil
import signal
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import cli, machine
from benchmarks.machine import BenchmarkError
from tests.compat import tools, verdict
from tests.compat.model import Row, Tls, Way
from tests.compat.redeploy import Lab, Redeploy, Result, advised_settings
from tests.compat.rows import ROWS
from tests.compat.verdict import Round
from tests.rig.fronts import Certificates
from tests.support.agent import COMMAND


def prepare(rows: Sequence[Row]) -> None:
    files = {f"clients/{row.client.file}" for row in rows} | {f"servers/{row.server.file}" for row in rows}
    one_of_each_language = {Path(file).suffix: file for file in files}.values()
    programs = {part.needs for row in rows for part in (row.client, row.server) if part.needs}
    programs |= {"envoy" if row.needs_envoy else "haproxy" for row in rows}
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(tools.command, file) for file in one_of_each_language]
        jobs += [pool.submit(machine.program, name) for name in programs]
        for job in jobs:
            job.result()


class Runner:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._folder, self._repeats = folder, options.repeats
        self._running = asyncio.Semaphore(options.jobs)
        starting = asyncio.Semaphore(len(machine.CORES) + 1)
        self._lab = Lab(options.agent, Certificates.issue(folder), starting)

    async def rounds(self, row: Row) -> list[Round]:
        """One round, and more if it shows a fault."""
        rounds = [await self._round(row, 1)]
        if verdict.faults(row, rounds):
            rounds += await asyncio.gather(*(self._round(row, 2 + n) for n in range(self._repeats)))
        return rounds

    async def _round(self, row: Row, number: int) -> Round:
        results = await asyncio.gather(*(self._run(row, way, number) for way in row.ways))
        cli.progress(f"{row.name}: {' | '.join(map(cell, results))}")
        return dict(zip(row.ways, results, strict=True))

    async def _run(self, row: Row, way: Way, number: int) -> Result | str:
        async with self._running:
            folder = self._folder / f"{row.name}-{way.name.lower()}-{number}"
            try:
                return await Redeploy(self._lab, row, way, folder).run()
            except BenchmarkError as error:
                return str(error)


def cell(result: Result | str) -> str:
    if isinstance(result, str):
        return "not run"
    losses = f"**{result.losses}**" if any(result.losses.counts.values()) else "0"
    return f"{losses} ({result.seconds:.0f} s{', forced' if result.outcome == 'forced' else ''})"


def cells(row: Row, results: Round) -> list[str]:
    server = f"{row.server.title}{' with TLS' if row.tls is Tls.APP else ''}"
    settings = advised_settings(row, "…", "…")
    return [
        f"`{row.name}`",
        f"{row.client.title}: {row.load.title}",
        f"{server}, {'graceful' if row.graceful else 'sudden'}",
        row.front.value,
        *(cell(results[way]) if way in results else "the same" for way in Way),
        " ".join(f"`{name}={value}`" for name, value in settings.items()),
    ]


async def measure(options: argparse.Namespace, rows: Sequence[Row], folder: Path) -> int:
    prepare(rows)
    if options.prepare:
        return 0
    # The programs have sessions of their own, so they would outlive a run that SIGTERM simply ended.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    began, runner = time.monotonic(), Runner(options, folder)
    # The longest rows go first, so that the run does not end by waiting for them alone.
    by_length = sorted(rows, key=lambda row: -row.load.lead)
    try:
        async with asyncio.TaskGroup() as group:
            tasks = {row.name: group.create_task(runner.rounds(row)) for row in by_length}
    finally:
        if options.logs:
            keep_logs(folder, options.logs)
    rounds = {name: task.result() for name, task in tasks.items()}
    print(f"{machine.describe()}. The run took {time.monotonic() - began:.0f} s.\n")
    header = [
        "Row",
        "Client and work",
        "Server and its stop",
        "In front",
        *(way.value for way in Way),
        "Advice",
    ]
    print(cli.table(header, [cells(row, rounds[row.name][0]) for row in rows]))
    failing = [row.name for row in rows if verdict.fails(row, rounds[row.name])]
    notes = [
        f"- `{row.name}`, round {fault.round_number}: {fault.way.value} {fault.text}"
        for row in rows
        for fault in verdict.faults(row, rounds[row.name])
    ]
    if notes:
        print("", *notes, sep="\n")
    print(f"\nFailed: {', '.join(failing)}." if failing else "\nEvery row passed.")
    return 1 if failing else 0


def keep_logs(folder: Path, destination: Path) -> None:
    for file in (*folder.glob("*/*.log"), *folder.glob("*/agent-*/log"), *folder.glob("*/*/report.json")):
        copy = destination / file.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def executable(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an executable")
    return Path(found).absolute()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.compat", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"names, or patterns such as 'tls-*': {', '.join(ROWS)}")
    add("--no-envoy", action="store_true", help="leave out the rows that need Envoy")
    add("--agent", type=executable, default=COMMAND, metavar="PATH", help="the drain-agent to try")
    add("--jobs", type=cli.count, default=32, help="redeploys at once, of about 250 MB each (%(default)s)")
    add(
        "--repeats", type=int, choices=range(10), default=2, metavar="N", help="more rounds after a fault (2)"
    )
    add("--logs", type=Path, metavar="FOLDER", help="keep the output of every program there")
    add("--prepare", action="store_true", help="only install what the rows need")
    options = parser.parse_args()
    chosen = set()
    for pattern in options.rows or ["*"]:
        chosen.update(fnmatch.filter(ROWS, pattern) or parser.error(f"no row matches {pattern!r}"))
    rows = [row for row in ROWS.values() if row.name in chosen and not (options.no_envoy and row.needs_envoy)]
    if not rows:
        parser.error("--no-envoy leaves none of these rows")
    try:
        return cli.run(functools.partial(measure, options, rows))
    except asyncio.CancelledError:
        return 128 + signal.SIGTERM


if __name__ == "__main__":
    raise SystemExit(main())
