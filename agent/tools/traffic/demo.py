"""`drain-agent demo`: the same redeploy twice, without the agent and with it."""

import argparse
import asyncio
import signal
import sys
from dataclasses import asdict

from agent.base.errors import CommandError
from agent.tools.traffic import outputs, page
from agent.tools.traffic.redeploy import AGENT_SETTINGS, ROUTER_LAG, SHUTDOWN_DELAY, Redeploy, redeploy
from agent.tools.traffic.terminal import paint, say, summary, table

WITHOUT, WITH = f"With a {SHUTDOWN_DELAY:g} s shutdown delay", "With drain-agent"
SETUP = (
    "An app that dies at once on SIGTERM is replaced behind a TCP load balancer, which moves\n"
    f"new connections {ROUTER_LAG:g} s after the stop begins. The clients never retry."
)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="drain-agent demo",
        description="Redeploy a sample app under live traffic, on loopback: first with only a shutdown "
        "delay, then with the agent. Exits 1 if the agent's run lost anything.",
    )
    outputs.add_arguments(parser)
    try:
        arguments = parser.parse_args(argv)
        outputs.check(parser, arguments)
    except SystemExit as usage:
        return int(usage.code or 0)

    signals: list[int] = []
    try:
        without, with_agent = asyncio.run(_redeploy_twice(signals))
    except asyncio.CancelledError:
        say(sys.stderr, "\nThe demo was stopped.\n")
        return 128 + signals[0]
    except (CommandError, OSError) as error:
        say(sys.stderr, f"drain-agent demo: {error}\n")
        return 1

    figures = {"without_agent": asdict(without), "with_agent": asdict(with_agent)}
    runs = {WITHOUT: without.traffic, WITH: with_agent.traffic}
    written = outputs.write(arguments, figures, page.render("The same redeploy, twice", runs, SETUP))
    say(sys.stdout, f"\n{_side_by_side(without, with_agent)}\n")
    if not with_agent.traffic.passed:
        say(sys.stdout, f"\nThe agent's run lost traffic:\n{summary(with_agent.traffic, sys.stdout)}")
        return 1
    verdict = f"The agent lost nothing. The shutdown delay had {without.traffic.counts.failed:,} failures."
    say(sys.stdout, f"\n{paint(verdict, True, sys.stdout)}\nTry your own service: drain-agent traffic URL\n")
    return 0 if written else 1


async def _redeploy_twice(signals: list[int]) -> tuple[Redeploy, Redeploy]:
    """Run both redeploys. A signal is added to `signals`, and cancels them."""
    task = asyncio.current_task()

    def interrupt(number: int) -> None:
        if task and not signals:  # A second signal must not cut the cleaning up short.
            task.cancel()
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    say(sys.stderr, f"{SETUP}\n\n1 of 2: {WITHOUT}\n")
    without = await redeploy(None)
    say(sys.stderr, f"\n2 of 2: {WITH}\n")
    return without, await redeploy(AGENT_SETTINGS)


def _side_by_side(*runs: Redeploy) -> str:
    titles = ["POST requests failed", "WebSockets cut", "Event streams cut", "Connections moved"]
    columns = [["", *titles, "Time to stop"]]
    for name, run in zip((WITHOUT, WITH), runs, strict=True):
        posts, *streams = run.traffic.targets
        columns.append(
            [
                name,
                f"{posts.counts.failed:,} of {posts.counts.failed + posts.counts.ok:,}",
                *(f"{each.counts.failed:,} of {each.connections:,}" for each in streams),
                f"{run.traffic.counts.moves:,}",
                f"{run.stop_seconds:.1f} s",
            ]
        )
    return table(list(zip(*columns, strict=True)))
