"""Run 100 agents on one Consul with its default limits, replace them all, and count what Consul is asked."""

import argparse
import asyncio
import contextlib
import functools
import http.client
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks import cli, machine
from tests.support import app
from tests.support.agent import Agent
from tests.support.consul import Consul
from tests.support.net import accepts, free_port, until
from tests.support.process import Process

COUNTS = (10, 100)
AT_ONCE = 5  # instances that a rollout replaces together
OTHER_CLIENTS_CONNECTIONS = 50  # Nomad, on the same address, holds dozens
QUIET_SECONDS = 5.0
NOISE_ALLOWANCE = 1.25  # a cost an instance that rises by less than this counts as flat
CATALOG_READS = ("health", "node")  # these reach Consul's servers; the node's own Consul answers the rest
PATIENCE = 300

Requests = Counter[tuple[str, str]]  # by operation and result


@dataclass(frozen=True)
class Fleet:
    size: int
    connections: int
    other_clients_answers: int
    idle_requests: float  # a second
    idle_catalog_reads: int
    rollout_catalog_reads: int
    failed_requests: int  # a Consul that is short of CPU shows here, and the retries count as reads
    confirmed: int


class Instances(contextlib.ExitStack):
    def __init__(self, folder: Path, consul: Consul, app_port: int) -> None:
        super().__init__()
        self._new = functools.partial(Agent, folder, app_port, env=consul.env, CONSUL_SERVICE="web")

    async def start(self, count: int) -> list[Agent]:
        agents = [self.enter_context(self._new(MIN_DELAY="1s")) for _ in range(count)]
        for agent in agents:
            await _offered(agent)
        return agents


async def run_fleet(folder: Path, app_port: int, size: int) -> Fleet:
    with Consul(folder, config={"limits": {}}) as consul, Instances(folder, consul, app_port) as instances:
        batches = [await instances.start(min(AT_ONCE, size - done)) for done in range(0, size, AT_ONCE)]
        old = [agent for batch in batches for agent in batch]
        await asyncio.sleep(QUIET_SECONDS)
        clock = asyncio.get_running_loop().time
        began, before = clock(), _requests(old)
        await asyncio.sleep(max(0, began + QUIET_SECONDS - clock()))
        seconds, idle = clock() - began, _requests(old) - before
        connections, answers = _connections_to(consul.port), _answers_to_another_client(consul)

        cli.progress(f"replacing {size} agents")
        new: list[Agent] = []
        requests: Requests = Counter()
        for batch in batches:
            new += await instances.start(len(batch))
            requests += await _retire(batch)
        requests += _requests(new)
        return Fleet(
            size=size,
            connections=connections,
            other_clients_answers=answers,
            idle_requests=idle.total() / seconds,
            idle_catalog_reads=_catalog_reads(idle),
            rollout_catalog_reads=_catalog_reads(requests) - _catalog_reads(before + idle),
            failed_requests=sum(count for (_, result), count in requests.items() if result != "ok"),
            confirmed=sum(agent.report["withdrawal"] == "confirmed" for agent in old),
        )


async def _offered(agent: Agent) -> None:
    def is_offered() -> bool:
        if not agent.running:
            raise machine.BenchmarkError(f"an agent exited:\n{agent.output}")
        return any(service["offered"] for service in agent.status.get("consul", {}).get("services", []))

    await until(is_offered, "an agent to be offered", PATIENCE)


async def _retire(agents: list[Agent]) -> Requests:
    """They are drained before they are stopped, so that their counters can still be read."""
    for done in await asyncio.gather(*(asyncio.to_thread(agent.cli, "drain") for agent in agents)):
        done.check_returncode()
    requests = _requests(agents)
    for agent in agents:
        agent.signal()
    for agent in agents:
        await agent.exits(PATIENCE)
    return requests


def _requests(agents: list[Agent]) -> Requests:
    requests: Requests = Counter()
    for agent in agents:
        for family in text_string_to_metric_families(agent.get("/metrics")[1]):
            for sample in family.samples:
                if sample.name == "drain_agent_consul_requests_total":
                    requests[sample.labels["operation"], sample.labels["result"]] += int(sample.value)
    return requests


def _catalog_reads(requests: Requests) -> int:
    return sum(count for (operation, _), count in requests.items() if operation in CATALOG_READS)


def _connections_to(port: int) -> int:
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return len({row[1] for row in rows if row[2].endswith(f":{port:04X}") and row[3] == "01"})


def _answers_to_another_client(consul: Consul) -> int:
    """It keeps every connection open until it has tried them all."""
    answers = 0
    with contextlib.ExitStack() as stack:
        for _ in range(OTHER_CLIENTS_CONNECTIONS):
            connection = http.client.HTTPConnection("127.0.0.1", consul.port, timeout=10)
            stack.callback(connection.close)
            with contextlib.suppress(OSError, http.client.HTTPException):
                connection.request("GET", "/v1/status/leader")
                answers += connection.getresponse().status == 200
    return answers


def row(fleet: Fleet) -> dict[str, object]:
    return {
        "Agents": fleet.size,
        "Connections to Consul": fleet.connections,
        "Served to another client": f"{fleet.other_clients_answers} of {OTHER_CLIENTS_CONNECTIONS}",
        "Idle: requests a second, each": f"{fleet.idle_requests / fleet.size:.1f}",
        "Idle: catalog reads": fleet.idle_catalog_reads,
        "Rollout: catalog reads, each": f"{fleet.rollout_catalog_reads / fleet.size:.1f}",
        "Failed requests": fleet.failed_requests,
        "Withdrawals confirmed": fleet.confirmed,
    }


def checks(fleets: Sequence[Fleet]) -> dict[str, bool]:
    fewest, most = (fleet.rollout_catalog_reads / fleet.size for fleet in (fleets[0], fleets[-1]))
    return {
        "A serving agent holds one connection": all(fleet.connections <= fleet.size for fleet in fleets),
        "A serving agent does not read the catalog": not any(fleet.idle_catalog_reads for fleet in fleets),
        "Another client still works": all(
            f.other_clients_answers == OTHER_CLIENTS_CONNECTIONS for f in fleets
        ),
        "Every withdrawal is confirmed": all(fleet.confirmed == fleet.size for fleet in fleets),
        "A rollout's catalog reads grow no faster than the fleet": most <= fewest * NOISE_ALLOWANCE,
    }


async def measure(folder: Path, counts: Sequence[int] = COUNTS, write: bool = False) -> int:
    app_port = free_port()
    fleets = []
    with Process(app.command(app_port), folder / "fleet-app.log"):
        await until(lambda: accepts(app_port), "the app")
        for size in sorted(counts):
            cli.progress(f"starting {size} agents on one Consul")
            fleets.append(await run_fleet(folder, app_port, size))
    table = cli.table(list(row(fleets[0])), [list(row(fleet).values()) for fleet in fleets])
    cli.publish("fleet", f"{machine.describe()}.\n\n{table}", write)
    return cli.verdict(checks(fleets))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("counts", nargs="*", type=cli.count, default=COUNTS, help="default: %(default)s")
    cli.add_write_option(parser)
    return cli.run(functools.partial(measure, **vars(parser.parse_args())))


if __name__ == "__main__":
    raise SystemExit(main())
