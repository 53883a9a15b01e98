"""Drain up to 10,000 WebSockets, put floods and stalled readers beside other clients, and run 100 agents."""

import argparse
import asyncio
import contextlib
import functools
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import backends, cli, fairness, fleet, machine, proxies
from benchmarks.websocket_echo import Client
from tests.support.agent import Agent
from tests.support.load import GOING_AWAY
from tests.support.net import free_port, until

OPENING_AT_ONCE = 200
SPARE_DESCRIPTORS = 1000
PROBE_SECONDS, IDLE_SAMPLE_SECONDS = 0.1, 3.0
NOISE_ALLOWANCE = 1.25  # a cost a connection that rises by less than this counts as flat
SLOWEST_PROBE_SECONDS = 0.25  # a quarter of the default timeout of a Kubernetes probe


@dataclass(frozen=True)
class Drain:
    wanted: int
    count: int
    resident_mib: float
    kib_each: float
    cpu_each: float
    seconds: float
    graceful: int
    slowest_probe: float


async def drain(folder: Path, app_port: int, wanted: int) -> Drain:
    with Agent(folder, app_port, quick=False) as agent:
        await agent.reaches("serving")
        count = min(wanted, int(agent.metric("max_connections")))
        resident_before = machine.resident_kib(agent.pid)
        clients = await _open(agent.port, count)
        resident = machine.resident_kib(agent.pid)
        with _probing(agent) as probes:
            # Probes and health checks cost the same at any count. Left in, they would flatter the large ones.
            cpu_before = machine.cpu_seconds(agent.pid)
            await asyncio.sleep(IDLE_SAMPLE_SECONDS)
            cpu_at_start, started = machine.cpu_seconds(agent.pid), time.monotonic()
            idle_rate = (cpu_at_start - cpu_before) / IDLE_SAMPLE_SECONDS
            (await asyncio.to_thread(agent.cli, "drain")).check_returncode()
            cpu = machine.cpu_seconds(agent.pid) - cpu_at_start - idle_rate * (time.monotonic() - started)
        await asyncio.wait([client.closed for client in clients], timeout=10)
        await until(agent.report_path.exists, "the report")
        seen_by_clients = sum(client.close_code == GOING_AWAY for client in clients)
        return Drain(
            wanted=wanted,
            count=count,
            resident_mib=resident / 1024,
            kib_each=(resident - resident_before) / count,
            cpu_each=cpu / count,
            seconds=agent.report["duration_seconds"],
            graceful=min(seen_by_clients, agent.report["connections"]["websocket"]["graceful"]),
            slowest_probe=max(probes),
        )


async def _open(port: int, count: int) -> list[Client]:
    clients: list[Client] = []
    async with asyncio.timeout(120):
        while missing := min(OPENING_AT_ONCE, count - len(clients)):
            clients += await asyncio.gather(*(Client.open(port) for _ in range(missing)))
    for client in clients:
        client.send(backends.PAYLOAD)
    await until(lambda: all(client.echoes for client in clients), "an echo on every WebSocket")
    return clients


@contextlib.contextmanager
def _probing(agent: Agent) -> Iterator[list[float]]:
    """Times /readyz, on a new connection each time. No answer counts as infinitely slow."""
    times: list[float] = []
    done = threading.Event()

    def probe() -> None:
        while not done.wait(PROBE_SECONDS):
            started, status = time.monotonic(), 0
            with contextlib.suppress(TimeoutError):
                status, _ = agent.get("/readyz")
            times.append(time.monotonic() - started if status else float("inf"))

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield times
    finally:
        done.set()
        thread.join()


def checks(drains: Sequence[Drain]) -> dict[str, bool]:
    fewest, most = drains[0], drains[-1]
    verdicts = {
        "Every WebSocket closed gracefully": all(each.graceful == each.count for each in drains),
        f"`/readyz` always answered within {SLOWEST_PROBE_SECONDS * 1000:.0f} ms": all(
            each.slowest_probe <= SLOWEST_PROBE_SECONDS for each in drains
        ),
    }
    if most.count > fewest.count:
        verdicts["Memory grows no faster than the count"] = most.kib_each <= fewest.kib_each * NOISE_ALLOWANCE
        verdicts["CPU grows no faster than the count"] = most.cpu_each <= fewest.cpu_each * NOISE_ALLOWANCE
    return verdicts


def row(result: Drain) -> dict[str, str]:
    return {
        "WebSockets": f"{result.count:,}",
        "Resident memory": f"{result.resident_mib:.0f} MiB",
        "Memory each": f"{result.kib_each:.1f} KiB",
        "Drain CPU each": f"{result.cpu_each * 1e6:.0f} µs",
        "Drain took": f"{result.seconds:.1f} s",
        "Closed gracefully": f"{result.graceful:,}",
        "Slowest `/readyz`": f"{result.slowest_probe * 1000:.0f} ms",
    }


async def websockets(folder: Path, counts: Sequence[int], write: bool) -> int:
    file_limit = machine.raise_file_limit(2 * max(counts) + SPARE_DESCRIPTORS)
    app_port = free_port()
    drains = []
    with backends.websocket_echo(folder, app_port) as app:
        await proxies.listening(app, app_port)
        for count in sorted(counts):
            cli.progress(f"draining {count:,} WebSockets")
            drains.append(await drain(folder, app_port, count))
    table = cli.table(list(row(drains[0])), [list(row(result).values()) for result in drains])
    not_run = [
        f"{result.wanted:,} WebSockets were **not run**. The limit of {file_limit:,} open files "
        f"could not be raised, and at two for each connection it holds {result.count:,}."
        for result in drains
        if result.count < result.wanted
    ]
    cli.publish("websockets", "\n\n".join([f"{machine.describe()}.", table, *not_run]), write)
    return cli.verdict(checks(drains))


async def measure(options: argparse.Namespace, folder: Path) -> int:
    parts = {
        "websockets": functools.partial(websockets, counts=options.counts),
        "fairness": fairness.measure,
        "fleet": fleet.measure,
    }
    status = 0
    for name in options.parts:
        status |= await parts[name](folder, write=options.write)
    return status


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument(
        "counts", nargs="*", type=cli.count, default=[1000, 3000, 10000], help="of WebSockets; %(default)s"
    )
    cli.add_choices(parser, "--parts", ["websockets", "fairness", "fleet"])
    cli.add_write_option(parser)
    return cli.run(functools.partial(measure, parser.parse_args()))


if __name__ == "__main__":
    raise SystemExit(main())
