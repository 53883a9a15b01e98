"""`drain-agent traffic`."""

import asyncio
import contextlib
import signal
import sys
from dataclasses import asdict

from agent.tools.traffic import outputs, page
from agent.tools.traffic.arguments import parse
from agent.tools.traffic.load import run_load, stop
from agent.tools.traffic.result import Result
from agent.tools.traffic.tally import Tally
from agent.tools.traffic.target import Target
from agent.tools.traffic.terminal import Progress, say, summary


def main(argv: list[str]) -> int:
    try:
        arguments, targets = parse(argv)
    except SystemExit as usage:
        return int(usage.code or 0)
    result = asyncio.run(_run(targets, arguments.duration))
    written = outputs.write(arguments, asdict(result), page.render("Traffic report", {"": result}))
    say(sys.stdout, summary(result, sys.stdout))
    return 0 if result.passed and written else 1


async def _run(targets: list[Target], duration: float | None) -> Result:
    ended = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, ended.set)

    async def until_ended() -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), duration)

    for target in targets:
        options = target.options
        say(
            sys.stderr,
            f"{target.label}: {options.connections:,} connections, at most {options.rate:g} a second\n",
        )
    ending = f"This ends in {duration:g} s, or at Ctrl-C" if duration else "Ctrl-C ends this"
    say(sys.stderr, f"Redeploy now. {ending}.\n")
    tally = Tally(targets)
    progress = asyncio.create_task(Progress(tally, sys.stderr).show())
    try:
        return await run_load(tally, until_ended)
    finally:
        await stop(progress)
