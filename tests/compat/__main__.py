"""Redeploy an app under each real client, with a shutdown delay and with the agent, and judge the losses."""

import argparse
import asyncio
import fnmatch
import functools
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import cli, machine
from benchmarks.machine import BenchmarkError
from tests.compat import table, tools, verdict
from tests.compat.model import Row, Way
from tests.compat.redeploy import Lab, Redeploy, Result, deadline
from tests.compat.rows import ROWS
from tests.compat.verdict import Round
from tests.rig.fronts import Certificates
from tests.support.agent import COMMAND
from tests.support.net import release_ports

MB_A_JOB = 250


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
        self._folder, self._logs = folder, options.logs
        self._running = asyncio.Semaphore(options.jobs)
        starting = asyncio.Semaphore(len(machine.CORES) + 2)
        self._lab = Lab(options.agent, dict(options.set), Certificates.issue(folder), starting)

    async def round(self, rows: Sequence[Row], number: int) -> dict[str, Round]:
        folder = self._folder / f"round-{number}"
        # The longest rows go first, so that the round does not end by waiting for them alone.
        order = sorted(
            ((row, way) for row in rows for way in row.ways), key=lambda run: -expected_seconds(*run)
        )
        try:
            async with asyncio.TaskGroup() as group:
                runs = {(row.name, way): group.create_task(self._run(row, way, folder)) for row, way in order}
        finally:
            if self._logs:
                keep_logs(folder, self._logs / folder.name)
        shutil.rmtree(folder)
        release_ports()
        return {row.name: {way: runs[row.name, way].result() for way in row.ways} for row in rows}

    async def _run(self, row: Row, way: Way, folder: Path) -> Result | str:
        name = f"{row.name}-{way.name.lower()}"
        async with self._running:
            try:
                result = await Redeploy(self._lab, row, way, folder / name).run()
            except (BenchmarkError, OSError) as error:
                result = str(error)
        cli.progress(f"{name}: {table.cell([result])}")
        return result


def expected_seconds(row: Row, way: Way) -> float:
    """Guess how long a redeploy takes. Only the order of the starts depends on it."""
    load = row.load
    if row.gone_within:
        return 0  # A timed row goes last, when no other start competes with it for the CPU.
    if way is Way.DELAY or not load.work_ms or row.also_injected:
        return load.lead + deadline(row, way) + 10 * row.graceful + 5 * bool(load.pause_ms)
    return load.lead + max(6, load.long_ms / 1000) + 15 * (load.lead > 10)


def faults(rows: Sequence[Row], results: Mapping[str, Round], number: int) -> list[str]:
    return [
        f"- `{row.name}`, round {number}. {text}"
        for row in rows
        for text in verdict.faults(row, results[row.name])
    ]


async def measure(options: argparse.Namespace, rows: Sequence[Row], folder: Path) -> int:
    prepare(rows)
    if options.prepare:
        return 0
    machine.raise_file_limit(8192)
    # The programs have sessions of their own, so they would outlive a run that SIGTERM simply ended.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    began, runner = time.monotonic(), Runner(options, folder)
    rounds, all_faults = [], []
    for number in range(1, options.rounds + 1):
        rounds.append(await runner.round(rows, number))
        found = faults(rows, rounds[-1], number)
        all_faults += found
        ending = f"Round {number} {'FAILED' if found else 'passed'} at {time.monotonic() - began:.0f} s."
        cli.progress("\n".join([ending, *found]))
    each = (time.monotonic() - began) / len(rounds)
    length = (
        f"One round of {each:.0f} s" if len(rounds) == 1 else f"{len(rounds)} rounds of {each:.0f} s each"
    )
    outcome = "\n".join(["Failed:", "", *all_faults]) if all_faults else "Every row passed in every round."
    text = f"{machine.describe()}. {length}.\n\n{table.render(rows, rounds)}\n\n{outcome}"
    cli.publish("compat", text, options.write)
    return 1 if all_faults else 0


def keep_logs(folder: Path, destination: Path) -> None:
    for file in (*folder.glob("*/*.log"), *folder.glob("*/agent-*/log"), *folder.glob("*/*/report.json")):
        copy = destination / file.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def executable(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an executable")
    return Path(found).absolute()


def setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.startswith("DRAIN_")):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form DRAIN_NAME=VALUE")
    return name, value


def jobs_that_fit() -> int:
    available_kib = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    return max(4, available_kib // (MB_A_JOB * 1000))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.compat", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"names, or patterns such as 'tls-*': {', '.join(ROWS)}")
    add("--no-envoy", action="store_true", help="leave out the rows that need Envoy")
    add("--agent", type=executable, default=COMMAND, metavar="PATH", help="the drain-agent to try")
    add(
        "--set", type=setting, action="append", default=[], metavar="DRAIN_NAME=VALUE", help="for every agent"
    )
    add("--rounds", type=cli.count, default=1, metavar="N", help="run N times; a fault in any round fails")
    jobs = f"redeploys at once, of about {MB_A_JOB} MB each (default: as many as fit in memory)"
    add("--jobs", type=cli.count, default=jobs_that_fit(), help=jobs)
    # Scripts may still pass this flag. It has no effect, since a fault is never voted away by a repeat.
    add("--repeats", help=argparse.SUPPRESS)
    add("--logs", type=Path, metavar="FOLDER", help="keep the output of every program there")
    cli.add_write_option(parser)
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
