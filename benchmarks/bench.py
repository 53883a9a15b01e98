"""Measure the CPU, latency and memory of the agent and its peers, in interleaved bursts on loopback.

Exit 1 if the agent misses a limit, against a peer or an earlier commit, by more than the run's noise.
"""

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
from benchmarks import backends, checkouts, cli, loads, machine, proxies, results, websocket_calls
from benchmarks.machine import BenchmarkError
from benchmarks.peer_configs import Route
from benchmarks.proxies import Proxy
from tests.support.agent import COMMAND, Agent
from tests.support.net import accepts, free_port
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
    "websocket-calls": (backends.websocket_calls, functools.partial(websocket_calls.exchange, "trpc", False)),
    "websocket-deflate": (
        backends.websocket_calls,
        functools.partial(websocket_calls.exchange, "trpc", True),
    ),
    "large": (backends.http1, loads.large),
    "connect": (backends.http1, loads.new_connections),
    "tls": (backends.http1, loads.tls),
    "tls-connect": (backends.http1, loads.new_tls_connections),
}
TLS_PROXIES = QUICK_PROXIES = (results.AGENT, results.BASELINE, "haproxy")
QUICK_WORKLOADS = ("http1", "http2", "grpc-unary", "large", "connect", "memory", "start")
HTTP2_BACKENDS = (backends.http2, backends.grpc_canned, backends.grpc_echo)
WORKLOADS = [*CPU_WORKLOADS, "latency", "memory", "tls-memory", "websocket-memory", "start", "command"]
WARM_UP_SECONDS = 0.25
MEMORY_ROUNDS, ROUNDS_A_PROCESS = 3, 6
WARM_CONNECTIONS, IDLE_CONNECTIONS = 200, 2000
COMMAND_RUNS_A_ROUND = 2


class Bench:
    def __init__(self, folder: Path, kinds: dict[str, type[Proxy]], rounds: int, seconds: float) -> None:
        self.folder = folder
        self.kinds = kinds
        self.rounds = rounds
        self.seconds = seconds
        self.samples: results.Samples = defaultdict(lambda: defaultdict(list))

    async def measure(self, workload: str) -> None:
        if workload in CPU_WORKLOADS:
            await self._cpu(workload, *CPU_WORKLOADS[workload])
        elif workload == "websocket-memory":
            await self._websocket_memory()
        elif workload.endswith("memory"):
            await self._memory(tls=workload.startswith("tls"))
        else:
            await {"latency": self._latency, "start": self._start, "command": self._command}[workload]()

    async def _cpu(self, workload: str, backend: Backend, load: Load) -> None:
        """A process can be lucky in its memory layout for as long as it lives, so each serves few rounds."""
        http2, tls = backend in HTTP2_BACKENDS, workload.startswith("tls")
        async with self._app(backend) as app_port:
            for first in range(0, self.rounds, ROUNDS_A_PROCESS):
                async with self._proxies(app_port, http2, tls) as running:
                    for name, proxy in running.items():
                        machine.pin(proxy.worker_pid, machine.PROXY_CORE)
                        await _cpu_a_request(name, proxy, load, WARM_UP_SECONDS)
                    for number in range(first, min(first + ROUNDS_A_PROCESS, self.rounds)):
                        for name in _in_turn(running, number):
                            cost = await _cpu_a_request(name, running[name], load, self.seconds)
                            self.samples[workload][name].append(cost)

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

    async def _websocket_memory(self) -> None:
        async with self._app(backends.websocket_calls) as app_port:
            for figure, compressed in (("websocket-memory", False), ("websocket-deflate-memory", True)):
                async with self._proxies(app_port) as running:
                    for name, proxy in running.items():
                        self.samples[figure][name].append(await _kib_a_websocket(proxy, compressed))

    async def _start(self) -> None:
        """Time each proxy from its launch until its port takes a connection, with the app already up."""
        async with self._app(backends.http1) as app_port:
            for number in range(self.rounds):
                for name in _in_turn(self.kinds, number):
                    proxy, started = self.kinds[name](self.folder, [Route(app_port)]), time.perf_counter()
                    with proxy.spawn() as process:
                        machine.pin(process.pid, machine.PROXY_CORE)
                        while not accepts(proxy.port):
                            if not process.running or time.perf_counter() > started + 60:
                                raise BenchmarkError(f"{name} never listened:\n{process.output}")
                            await asyncio.sleep(0.002)
                        self.samples["start"][name].append((time.perf_counter() - started) * 1000)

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
                name: await stack.enter_async_context(kind(self.folder, [Route(app_port, http2, tls=pem)]))
                for name, kind in self.kinds.items()
                if name in TLS_PROXIES or not tls
            }


def _in_turn(running: Iterable[str], round_number: int) -> list[str]:
    """Rotate the order, and reverse it in odd rounds, so that no proxy always follows the same one."""
    names = list(running)
    first = round_number % (len(names) or 1)
    return (names[first:] + names[:first])[:: -1 if round_number % 2 else 1]


async def _cpu_a_request(name: str, proxy: Proxy, load: Load, seconds: float) -> float:
    before = machine.cpu_seconds(proxy.worker_pid)
    with _blaming(name):
        answered = await load(proxy.port, seconds)
    return (machine.cpu_seconds(proxy.worker_pid) - before) / answered * 1e6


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


async def _kib_a_websocket(proxy: Proxy, compressed: bool) -> float:
    """Return the growth for each tRPC socket that has a subscription and has had one call answered."""
    async with asyncio.timeout(60), contextlib.AsyncExitStack() as stack:

        async def resident_after_opening(count: int) -> int:
            for _ in range(count):
                client = await stack.enter_async_context(
                    websocket_calls.calling(proxy.port, "trpc", compressed)
                )
                await client.done
            return machine.resident_kib(proxy.worker_pid)

        before = await resident_after_opening(WARM_CONNECTIONS)
        return (await resident_after_opening(IDLE_CONNECTIONS) - before) / IDLE_CONNECTIONS


async def measure(options: argparse.Namespace, folder: Path) -> int:
    known, commit = dict(PROXIES), None
    if results.BASELINE in options.proxies:
        commit = checkouts.short_hash(options.baseline)
        known[results.BASELINE] = proxies.earlier_agent(commit, folder)
    checkouts.compile_source(machine.ROOT)
    kinds = {name: known[name] for name in options.proxies}
    versions = ", ".join(kind.title_and_version() for kind in kinds.values())
    machine.raise_file_limit(4 * IDLE_CONNECTIONS)
    machine.pin(os.getpid(), machine.LOAD_CORE)  # the apps and the load tools inherit it
    bench = Bench(folder, kinds, options.rounds, options.seconds)
    for workload in options.workloads:
        cli.progress(f"measuring {workload}")
        await bench.measure(workload)
    titles = {name: kind.title for name, kind in kinds.items()}
    setup = f"{machine.describe()}. {versions}. {options.rounds} rounds of {options.seconds:g} s."
    cli.publish("bench", f"{setup}\n\n{results.render(bench.samples, titles)}", options.write)
    verdicts, passes = results.against_targets(bench.samples, titles, commit == checkouts.RELEASE_0_2)
    cli.progress(f"{verdicts}\n")
    return cli.verdict({"Nothing is worse than it may be, beyond the noise": passes})


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bench", description=__doc__)
    cli.add_choices(parser, "--workloads", WORKLOADS)
    cli.add_choices(parser, "--proxies", dict.fromkeys([results.AGENT, results.BASELINE, *PROXIES]))
    parser.add_argument(
        "--baseline", default=checkouts.RELEASE_0_2, metavar="COMMIT", help="to compare with (%(default)s)"
    )
    parser.add_argument(
        "--quick", action="store_true", help="by default only the main rows, beside the baseline and HAProxy"
    )
    cli.add_write_option(parser)
    parser.add_argument("--rounds", type=cli.count, default=18, help="bursts for each proxy (%(default)s)")
    parser.add_argument("--seconds", type=cli.seconds, default=0.25, help="length of a burst (%(default)s)")
    if parser.parse_args().quick:
        parser.set_defaults(workloads=QUICK_WORKLOADS, proxies=QUICK_PROXIES)
    return cli.run(functools.partial(measure, parser.parse_args()))


if __name__ == "__main__":
    raise SystemExit(main())
