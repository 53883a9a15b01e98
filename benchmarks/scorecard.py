"""Redeploy an app under load, once behind each proxy, and count what its clients lose."""

import argparse
import asyncio
import bisect
import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import cli, machine, proxies
from benchmarks.peer_configs import Budget, Route
from benchmarks.proxies import Proxy
from tests.rig import Rig, redeploy
from tests.support import app
from tests.support.load import ABNORMAL, Load
from tests.support.net import free_port, until
from tests.support.process import Process

PROXIES: dict[str, type[Proxy]] = {
    "agent": proxies.DrainAgent,
    "envoy": proxies.Envoy,
    "haproxy": proxies.HAProxy,
    "nginx": proxies.Nginx,
    "caddy": proxies.Caddy,
    "traefik": proxies.Traefik,
}
SHUTDOWN_DELAY = "delay"
POSTS, CHANNELS = 32, 4
PAUSE_SECONDS = 0.1
PEAK_WINDOW_SECONDS = 0.5


@dataclass(frozen=True)
class Scenario:
    title: str
    router_lag: float
    websockets: int = 300
    streams: int = 10


SCENARIOS = {
    "prompt": Scenario("A prompt router", router_lag=1),
    "late": Scenario("A late router", router_lag=5),
    "requests": Scenario("Requests only", router_lag=1, websockets=0, streams=0),
}


async def start_app(rig: Rig, name: str) -> tuple[Process, list[int]]:
    """Start the sample app, and return it with its HTTP port and its gRPC port."""
    ports = [free_port(), free_port()]
    return await rig.start_program(name, app.command(ports[0], grpc_port=ports[1], name=name), *ports), ports


async def replace_app(
    folder: Path, name: str, scenario: Scenario, budget: Budget, new_ports: Sequence[int]
) -> tuple[Load, float]:
    """Return what the clients saw, and the seconds from the signal until the old app could stop."""
    async with contextlib.AsyncExitStack() as stack:
        rig = stack.enter_context(Rig(folder))
        old_app, old_ports = await start_app(rig, "old")
        proxy = None
        if name != SHUTDOWN_DELAY:
            routes = [Route(old_ports[0]), Route(old_ports[1], http2=True)]
            proxy = await stack.enter_async_context(PROXIES[name](folder, routes, budget))
            old_ports = [route.port for route in routes]
        router = await rig.start_balancer(old_ports, new_ports)
        async with Load(
            router.ports[0],
            grpc_port=router.ports[1],
            posts=POSTS,
            channels=CHANNELS,
            websockets=scenario.websockets,
            streams=scenario.streams,
            pause=PAUSE_SECONDS,
        ) as load:
            await until(lambda: load.is_on("old"), "every client to reach the old app")
            if load.losses:
                raise machine.BenchmarkError(f"{name} lost traffic before the redeploy: {load.losses}")

            async def stop() -> None:
                await (proxy.drain() if proxy else asyncio.sleep(budget.deadline))
                old_app.signal()

            released = await redeploy(stop(), router, scenario.router_lag)
            await until(lambda: load.is_on("new"), "every client to reach the new app")
    return load, released


def columns(scenario: Scenario, load: Load, released: float) -> dict[str, object]:
    cells: dict[str, object] = {
        "HTTP requests failed": f"{load.failed('post'):,}",
        "gRPC calls failed": f"{load.failed('grpc'):,}",
    }
    if scenario.websockets:
        cells |= {
            "WebSockets cut": load.close_codes[ABNORMAL],
            "Event streams cut": load.stream_ends["cut"] + load.stream_ends["torn"],
            "Reconnects refused": f"{load.failed('websocket') + load.failed('stream'):,}",
            f"Peak reconnects in {PEAK_WINDOW_SECONDS:g} s": peak([when for when, _ in load.closes]),
        }
    return cells | {"Time to release": f"{released:.1f} s"}


def peak(times: Sequence[float]) -> int:
    """Return the largest number of these ascending times that fall into one window."""
    counts = (bisect.bisect(times, start + PEAK_WINDOW_SECONDS) - index for index, start in enumerate(times))
    return max(counts, default=0)


async def measure(options: argparse.Namespace, folder: Path) -> int:
    budget = Budget(options.delay, options.deadline)
    titles = {name: PROXIES[name].title_and_version() for name in options.proxies if name in PROXIES}
    machine.raise_file_limit(8192)
    parts = [f"{machine.describe()}. A delay of {budget.delay} s, and {budget.deadline} s in all."]
    with Rig(folder) as rig:
        _, new_ports = await start_app(rig, "new")
        for scenario in (SCENARIOS[name] for name in options.scenarios):
            rows = []
            for name in options.proxies:
                cli.progress(f"{scenario.title}: {name}")
                cells = columns(scenario, *await replace_app(folder, name, scenario, budget, new_ports))
                rows.append([titles.get(name, "A shutdown delay alone"), *cells.values()])
            parts.append(
                f"{scenario.title}: new connections move {scenario.router_lag:g} s after the signal."
            )
            parts.append(cli.table(["In front of the app", *cells], rows))
    cli.publish("scorecard", "\n\n".join(parts), options.write)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scorecard", description=__doc__)
    cli.add_choices(parser, "--scenarios", SCENARIOS)
    cli.add_choices(parser, "--proxies", [*PROXIES, SHUTDOWN_DELAY])
    parser.add_argument(
        "--delay", type=cli.count, default=Budget.delay, help="seconds of serving as usual (%(default)s)"
    )
    parser.add_argument(
        "--deadline", type=cli.count, default=Budget.deadline, help="seconds in all (%(default)s)"
    )
    cli.add_write_option(parser)
    options = parser.parse_args()
    if not options.delay < options.deadline <= 120:
        parser.error("--deadline must be above --delay, and at most 120")
    return cli.run(functools.partial(measure, options))


if __name__ == "__main__":
    raise SystemExit(main())
