"""Measure the CPU, latency and memory of the agent and its peers, in interleaved bursts on loopback."""

import argparse
import asyncio
import contextlib
import functools
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path

import trustme

from agent.base.tls import unverified_context
from benchmarks import backends, cli, loads, machine, proxies, results
from benchmarks.machine import BenchmarkError
from benchmarks.peer_configs import Route
from benchmarks.proxies import Proxy
from tests.support.agent import COMMAND, Agent
from tests.support.net import free_port
from tests.support.process import Process

Backend = Callable[[Path, int], Process]
Load = Callable[[int, float], Awaitable[int]]

PROXIES: dict[str, type[Proxy]] = {
    results.AGENT: proxies.DrainAgent,
    "haproxy": proxies.HAProxy,
    "envoy": proxies.Envoy,
    "nginx": proxies.Nginx,
    "relay": proxies.ByteRelay,
}
CPU_WORKLOADS: dict[str, tuple[Backend, Load]] = {
    "http1": (backends.http1, loads.http1),
    "http2": (backends.http2, loads.http2),
    "grpc-unary": (backends.grpc_canned, loads.grpc_unary),
    "grpc-stream": (backends.grpc_canned, loads.grpc_server_stream),
    "grpc-echo": (backends.grpc_echo, loads.grpc_echo_stream),
    "websocket": (backends.websocket_echo, loads.websocket),
    "large": (backends.http1, loads.large),
    "connect": (backends.http1, loads.new_connections),
    "tls": (backends.http1, loads.tls),
    "tls-connect": (backends.http1, loads.new_tls_connections),
}
TLS_PROXIES = (results.AGENT, "haproxy")
HTTP2_BACKENDS = (backends.http2, backends.grpc_canned, backends.grpc_echo)
WORKLOADS = [*CPU_WORKLOADS, "latency", "memory", "tls-memory", "command"]
WARM_UP_SECONDS = 0.25
MEMORY_ROUNDS = 3
WARM_CONNECTIONS, IDLE_CONNECTIONS = 200, 2000
COMMAND_RUNS_A_ROUND = 3


class Bench:
    def __init__(self, folder: Path, names: list[str], rounds: int, seconds: float) -> None:
        self.folder = folder
        self.names = names
        self.rounds = rounds
        self.seconds = seconds
        self.samples: results.Samples = defaultdict(lambda: defaultdict(list))

    async def measure(self, workload: str) -> None:
        if workload in CPU_WORKLOADS:
            await self._cpu(workload, *CPU_WORKLOADS[workload])
        elif workload.endswith("memory"):
            await self._memory(tls=workload.startswith("tls"))
        else:
            await {"latency": self._latency, "command": self._command}[workload]()

    async def _cpu(self, workload: str, backend: Backend, load: Load) -> None:
        async with (
            self._app(backend) as app_port,
            self._proxies(app_port, backend in HTTP2_BACKENDS, workload.startswith("tls")) as running,
        ):
            for name, proxy in running.items():
                machine.pin(proxy.worker_pid, machine.PROXY_CORE)
                with _blaming(name):
                    await load(proxy.port, WARM_UP_SECONDS)
            for number in range(self.rounds):
                for name in _in_turn(running, number):
                    proxy = running[name]
                    before = machine.cpu_seconds(proxy.worker_pid)
                    with _blaming(name):
                        answered = await load(proxy.port, self.seconds)
                    spent = machine.cpu_seconds(proxy.worker_pid) - before
                    self.samples[workload][name].append(spent / answered * 1e6)

    async def _latency(self) -> None:
        """Everything shares one core. Waking an idle one takes longer than any of these proxies."""
        async with self._app(backends.http1) as app_port, self._proxies(app_port) as running:
            for proxy in running.values():
                machine.pin(proxy.worker_pid, machine.LOAD_CORE)
                await loads.latency(proxy.port, WARM_UP_SECONDS)
            for number in range(self.rounds):
                direct = await loads.latency(app_port, self.seconds)
                for name in _in_turn(running, number):
                    with _blaming(name):
                        proxied = await loads.latency(running[name].port, self.seconds)
                    for percentile in ("p50", "p99"):
                        self.samples[percentile][name].append(proxied[percentile] - direct[percentile])

    async def _memory(self, tls: bool) -> None:
        async with self._app(backends.http1) as app_port:
            for _ in range(min(self.rounds, MEMORY_ROUNDS)):
                async with self._proxies(app_port, tls=tls) as running:
                    for name, proxy in running.items():
                        if not tls:
                            self.samples["resident"][name].append(
                                machine.resident_kib(proxy.worker_pid) / 1024
                            )
                        figure = "tls-memory" if tls else "connection-memory"
                        self.samples[figure][name].append(await _kib_a_connection(proxy, tls))

    async def _command(self) -> None:
        """The agent is drained already, so the command's whole run is its start-up."""
        commands = {
            results.AGENT: [str(COMMAND), "drain"],
            results.INTERPRETER: [sys.executable, "-c", "pass"],
        }
        async with self._app(backends.http1) as app_port:
            with Agent(self.folder, app_port) as agent:
                await agent.reaches("serving")
                agent.cli("drain").check_returncode()
                for _ in range(self.rounds * COMMAND_RUNS_A_ROUND):
                    for name, command in commands.items():
                        started = time.perf_counter()
                        subprocess.run(command, env=agent.env, capture_output=True, check=True)
                        self.samples["command"][name].append((time.perf_counter() - started) * 1000)

    @contextlib.asynccontextmanager
    async def _app(self, backend: Backend) -> AsyncIterator[int]:
        port = free_port()
        folder = self.folder / f"app-{port}"
        folder.mkdir()
        with backend(folder, port) as process:
            await proxies.listening(process, port)
            yield port

    @contextlib.asynccontextmanager
    async def _proxies(
        self, app_port: int, http2: bool = False, tls: bool = False
    ) -> AsyncIterator[dict[str, Proxy]]:
        pem = self.folder / "tls.pem" if tls else None
        if pem:
            trustme.CA().issue_cert("bench").private_key_and_cert_chain_pem.write_to_path(pem)
        async with contextlib.AsyncExitStack() as stack:
            yield {
                name: await stack.enter_async_context(
                    PROXIES[name](self.folder, [Route(app_port, http2, tls=pem)])
                )
                for name in self.names
                if name in TLS_PROXIES or not tls
            }


def _in_turn(running: Iterable[str], round_number: int) -> list[str]:
    """Each round starts with another proxy, so that none always follows the same one."""
    names = list(running)
    first = round_number % (len(names) or 1)
    return names[first:] + names[:first]


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (BenchmarkError, OSError) as error:
        raise BenchmarkError(f"through {name}: {error}") from error


async def _kib_a_connection(proxy: Proxy, tls: bool) -> float:
    """Growth for each keep-alive connection that has had one answer, once the allocator is warm."""
    context = unverified_context() if tls else None
    with contextlib.ExitStack() as stack:

        async def resident_after_opening(count: int) -> int:
            for _ in range(count):
                reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port, ssl=context)
                stack.callback(lambda kept: kept.transport.abort(), writer)  # a dropped writer closes
                writer.write(b"GET /small HTTP/1.1\r\nHost: bench\r\n\r\n")
                await reader.readuntil(backends.PAYLOAD)
            return machine.resident_kib(proxy.worker_pid)

        async with asyncio.timeout(60):
            before = await resident_after_opening(WARM_CONNECTIONS)
            return (await resident_after_opening(IDLE_CONNECTIONS) - before) / IDLE_CONNECTIONS


async def measure(options: argparse.Namespace, folder: Path) -> int:
    versions = ", ".join(PROXIES[name].title_and_version() for name in options.proxies)
    machine.raise_file_limit(4 * IDLE_CONNECTIONS)
    machine.pin(os.getpid(), machine.LOAD_CORE)  # the apps and the load tools inherit it
    bench = Bench(folder, options.proxies, options.rounds, options.seconds)
    for workload in options.workloads:
        cli.progress(f"measuring {workload}")
        await bench.measure(workload)
    print(f"{machine.describe()}. {versions}. {options.rounds} rounds of {options.seconds:g} s.\n")
    titles = {name: PROXIES[name].title for name in options.proxies}
    print(results.render(bench.samples, titles))
    cli.progress(f"\n{results.against_targets(bench.samples, titles)}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bench", description=__doc__)
    cli.add_choices(parser, "--workloads", WORKLOADS)
    cli.add_choices(parser, "--proxies", PROXIES)
    parser.add_argument("--rounds", type=cli.count, default=9, help="bursts for each proxy (%(default)s)")
    parser.add_argument("--seconds", type=cli.seconds, default=0.5, help="length of a burst (%(default)s)")
    return cli.run(functools.partial(measure, parser.parse_args()))


if __name__ == "__main__":
    raise SystemExit(main())
