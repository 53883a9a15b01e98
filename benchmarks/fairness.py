"""Measure what one client costs the others when it floods the agent, or stops reading."""

import argparse
import asyncio
import contextlib
import functools
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import cli, machine, proxies
from benchmarks.peer_configs import nginx_frame
from tests.support import messages
from tests.support.agent import Agent
from tests.support.net import free_port, until
from tests.support.raw import Peer, RawApp

FLOOD_SECONDS, PROBE_PAUSE = 4.0, 0.005
SLOWEST_P99 = 0.1
STALLED_READERS, MOST_MIB = 5000, 128
SETTLING_SECONDS = 5.0
ETHERNET_SEGMENT = 1460

# What the client opens with, the app's answer to that, and one tiny message.
FLOODS = {
    "None": None,
    "An upload in 4-byte chunks": (
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"",
        messages.chunks(b"tiny"),
    ),
    "WebSocket messages of 4 bytes": (messages.UPGRADE, messages.UPGRADED, messages.ws(b"tiny", mask=True)),
    "HTTP/2 frames of 4 bytes": (
        messages.PREFACE + messages.SETTINGS + messages.request(1, end=False),
        messages.SETTINGS,
        messages.data(1, b"tiny"),
    ),
}


@contextlib.contextmanager
def _repeating(step: Callable[[], object]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        with contextlib.suppress(OSError):
            while not done.is_set() and step() != b"":
                pass

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _p99s(*probes: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in probes]
    ends_at = time.monotonic() + FLOOD_SECONDS
    while time.monotonic() < ends_at or len(times[0]) < 2:
        for probe, taken in zip(probes, times, strict=True):
            time.sleep(PROBE_PAUSE)
            started = time.monotonic()
            probe()
            taken.append(time.monotonic() - started)
    return [statistics.quantiles(taken, n=100, method="inclusive")[-1] for taken in times]


def beside_flood(
    folder: Path, flood: tuple[bytes, bytes, bytes] | None, count: int, edited: bool
) -> list[float]:
    """The p99 of another client's request on a new connection, and of /readyz."""
    with contextlib.ExitStack() as stack:
        app = stack.enter_context(contextlib.closing(RawApp()))
        agent = stack.enter_context(Agent(folder, app.port, TIMEOUT="60s")).wait_phase("serving")
        for _ in range(count if flood else 0):
            opening, answer, message = flood
            client, sink = app.pair(agent.port, opening)
            sink.send(answer)
            client.expect(answer)
            stack.enter_context(_repeating(lambda c=client, m=message * 20_000: c.send(m)))
            stack.enter_context(_repeating(lambda s=sink: s.sock.recv(1 << 20)))
        app.on_arrival = lambda peer: peer.expect(messages.GET).send(messages.OK).close()
        if edited:
            agent.shed()

        def request() -> None:
            with socket.create_connection(("127.0.0.1", agent.port)) as sock:
                Peer(sock).send(messages.GET).expect(messages.OK)

        return _p99s(request, lambda: agent.get("/readyz"))


async def with_stalled_readers(folder: Path) -> tuple[float, float]:
    """The agent's resident MiB when idle, and at its peak."""
    machine.raise_file_limit(2 * STALLED_READERS + 1000)
    app_port = free_port()
    with (folder / "endless").open("wb") as file:
        file.truncate(1 << 30)
    server = f"server {{ listen 127.0.0.1:{app_port} backlog=4096 sndbuf=32k; root {folder}; sendfile on; }}"
    with contextlib.ExitStack() as stack:
        await proxies.listening(
            stack.enter_context(proxies.start_nginx(folder, nginx_frame(folder, server))), app_port
        )
        agent = await stack.enter_context(Agent(folder, app_port)).reaches("serving")
        idle = machine.resident_kib(agent.pid)
        for number in range(STALLED_READERS):
            client = stack.enter_context(socket.socket())
            # As on a real network. With loopback's own sizes the kernel would hold megabytes for each.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, ETHERNET_SEGMENT)
            client.connect(("127.0.0.1", agent.port))
            client.sendall(b"GET /endless HTTP/1.1\r\nHost: a\r\n\r\n")
            if number % 1000 == 999:
                await until(lambda number=number: agent.metric("requests_in_flight") > number, timeout=120)
        await asyncio.sleep(SETTLING_SECONDS)
        return idle / 1024, machine.peak_resident_kib(agent.pid) / 1024


async def measure(folder: Path, write: bool) -> int:
    rows, slowest = [], 0.0
    for name, flood in FLOODS.items():
        cli.progress(f"flood: {name}")
        runs = [(1, False), (1, True), (20, False)]
        results = [await asyncio.to_thread(beside_flood, folder, flood, *run) for run in runs]
        slowest = max(slowest, *results[0], *results[1])
        rows.append([name, *(" / ".join(f"{p99 * 1000:.0f}" for p99 in p99s) + " ms" for p99s in results)])
    cli.progress("stalled readers")
    idle, peak = await with_stalled_readers(folder)
    table = cli.table(["Flood", "From one client", "From one, in a drain", "From 20"], rows)
    growth = (
        f"With {STALLED_READERS:,} stalled downloads the agent grew from {idle:.0f} MiB to {peak:.0f} MiB."
    )
    cli.publish("fairness", f"{machine.describe()}.\n\n{table}\n\n{growth}", write)
    return cli.verdict(
        {
            f"Beside one flood, every p99 is within {SLOWEST_P99 * 1000:.0f} ms": slowest <= SLOWEST_P99,
            f"The stalled readers fit in {MOST_MIB} MiB": peak <= MOST_MIB,
        }
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fairness", description=__doc__)
    cli.add_write_option(parser)
    return cli.run(functools.partial(measure, write=parser.parse_args().write))


if __name__ == "__main__":
    raise SystemExit(main())
