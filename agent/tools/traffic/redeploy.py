"""One redeploy of the sample app under live traffic."""

import asyncio
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from agent.base.address import LOOPBACK
from agent.tools.traffic.instance import Instance
from agent.tools.traffic.load import run_load, stop
from agent.tools.traffic.result import Result
from agent.tools.traffic.router import Router
from agent.tools.traffic.tally import Tally
from agent.tools.traffic.target import Options, Target
from agent.tools.traffic.terminal import Progress

STEADY_SECONDS = 1.25  # Traffic runs undisturbed for this long before and after the redeploy.
ROUTER_LAG = 1.0
SHUTDOWN_DELAY = 5.0  # To be fair, this is about as long as the agent takes.
# These shorten the defaults to fit the demo.
AGENT_SETTINGS = {
    "DRAIN_MIN_DELAY": "2s",
    "DRAIN_SPREAD": "1s",
    "DRAIN_STREAM_GRACE": "500ms",
    "DRAIN_MIN_HEALTHY_TIME": "0",
}
TRAFFIC = {
    "http://{}/orders": Options(connections=16, rate=200, method="POST", body=b'{"item": "tea"}'),
    "ws://{}/chat": Options(connections=100, rate=100),  # They stay open, and send only pings.
    "sse://{}/events": Options(connections=10),
}


@dataclass(frozen=True)
class Redeploy:
    traffic: Result
    stop_seconds: float
    agent_report: dict[str, Any] | None


async def redeploy(agent_settings: Mapping[str, str] | None) -> Redeploy:
    """Run one redeploy. With no settings there is no agent, and the old instance gets a delay instead."""
    with Instance(agent_settings) as old, Instance(agent_settings) as new:
        await old.ready()
        await new.ready()
        async with Router(old.port) as router:
            tally = Tally([Target(url.format(f"{LOOPBACK}:{router.port}"), o) for url, o in TRAFFIC.items()])
            progress = Progress(tally, sys.stderr)

            def mark(text: str) -> None:
                tally.mark(text)
                progress.note(text)

            async def roll() -> None:
                await _all_connected(tally)
                await asyncio.sleep(STEADY_SECONDS - tally.elapsed())
                mark("stop begins")
                if agent_settings is not None:
                    old.terminate()
                await asyncio.sleep(ROUTER_LAG)
                router.backend_port = new.port
                mark("load balancer moves new connections")
                if agent_settings is None:
                    await asyncio.sleep(SHUTDOWN_DELAY - ROUTER_LAG)
                    old.terminate()
                await old.exited()
                mark("old instance exits")
                await asyncio.sleep(STEADY_SECONDS)

            showing = asyncio.create_task(progress.show())
            try:
                result = await run_load(tally, roll)
            finally:
                await stop(showing)
        stop_seconds = round(result.marks[-1].seconds - result.marks[0].seconds, 2)
        if agent_settings is None:
            return Redeploy(result, stop_seconds, None)
        return Redeploy(_checked_against_report(result, report := old.report()), stop_seconds, report)


async def _all_connected(tally: Tally) -> None:
    while not tally.counts.failed and any(
        each.clients_connected < each.target.options.connections for each in tally.targets
    ):
        await asyncio.sleep(0.05)


def _checked_against_report(result: Result, report: dict[str, Any]) -> Result:
    """Fail a run that passed if the agent's report shows losses, which a client cannot always see."""
    forced = sum(counts["forced"] for counts in report["connections"].values())
    if result.passed and (forced or report["undelivered_messages"]):
        verdict = f"the agent reports {forced} forced closes, {report['undelivered_messages']} messages lost"
        return replace(result, passed=False, verdict=verdict)
    return result
