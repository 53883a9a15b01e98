"""Bursts of load. Each returns how many requests were answered, and raises if any failed."""

import asyncio
import json
import math
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from benchmarks import grpc_echo, websocket_echo
from benchmarks.backends import GRPC_MESSAGE, PAYLOAD
from benchmarks.machine import BenchmarkError, catches_signal, program

# What a typical service client sends, so that the proxies have a real head to read.
HEADERS = ("-H", "user-agent: bench/1.0", "-H", "accept: */*", "-H", "accept-encoding: gzip, deflate")


async def http1(port: int, seconds: float) -> int:
    return (await _wrk(port, "/small", seconds, "-c32"))["requests"]


async def large(port: int, seconds: float) -> int:
    return (await _wrk(port, "/large", seconds, "-c4"))["requests"]


async def new_connections(port: int, seconds: float) -> int:
    return (await _wrk(port, "/small", seconds, "-c16", "-H", "Connection: close"))["requests"]


async def tls(port: int, seconds: float) -> int:
    """Run for twice as long, so that the eight handshakes are a small part of the cost."""
    return (await _wrk(port, "/small", 2 * seconds, "-c8", scheme="https"))["requests"]


async def new_tls_connections(port: int, seconds: float) -> int:
    """Run for twice as long, since a handshake takes milliseconds."""
    close = ("-H", "Connection: close")
    return (await _wrk(port, "/small", 2 * seconds, "-c16", *close, scheme="https"))["requests"]


async def latency(port: int, seconds: float) -> dict[str, int]:
    """`p50` and `p99` of one connection, in microseconds."""
    return await _wrk(port, "/small", seconds, "-c1")


async def http2(port: int, seconds: float) -> int:
    return _h2load(port, "/small", seconds)


async def grpc_unary(port: int, seconds: float) -> int:
    return _grpc_calls(port, "/call.grpc", seconds)


async def grpc_server_stream(port: int, seconds: float) -> int:
    return _grpc_calls(port, "/stream.grpc", seconds)


async def grpc_echo_stream(port: int, seconds: float) -> int:
    return await grpc_echo.exchange(port, PAYLOAD, seconds, channels=4, streams=10)


async def websocket(port: int, seconds: float) -> int:
    return await websocket_echo.exchange(port, PAYLOAD, seconds, connections=32)


async def _wrk(port: int, path: str, seconds: float, *options: str, scheme: str = "http") -> dict[str, int]:
    script = str(Path(__file__).with_name("summary.lua"))
    command = [program("wrk"), "-t1", f"-d{math.ceil(seconds) + 1}s", "-s", script, *HEADERS, *options]
    with subprocess.Popen(
        [*command, f"{scheme}://127.0.0.1:{port}{path}"], stdout=subprocess.PIPE, text=True
    ) as wrk:
        # wrk's own duration is in whole seconds, so it is interrupted. It catches SIGINT once it has begun.
        while wrk.poll() is None and not catches_signal(wrk.pid, signal.SIGINT):
            await asyncio.sleep(0.002)
        await asyncio.sleep(seconds)
        wrk.send_signal(signal.SIGINT)
        output = wrk.communicate()[0]
    summary: dict[str, int] = json.loads(output[output.rfind("{") :]) if "{" in output else {}
    if not summary.get("requests") or summary["failed"]:
        raise BenchmarkError(f"requests failed:\n{output}")
    return summary


def _grpc_calls(port: int, path: str, seconds: float) -> int:
    with tempfile.NamedTemporaryFile(buffering=0) as body:
        body.write(GRPC_MESSAGE)
        headers = ("-H", "content-type: application/grpc", "-H", "te: trailers")
        return _h2load(port, path, seconds, "-d", body.name, *headers)


def _h2load(port: int, path: str, seconds: float, *options: str) -> int:
    command = [program("h2load"), "-c8", "-m10", f"-D{seconds * 1000:.0f}ms", *HEADERS, *options]
    output = subprocess.run(
        [*command, f"http://127.0.0.1:{port}{path}"], capture_output=True, text=True, timeout=seconds + 30
    ).stdout
    if not (answered := re.search(r" ([1-9]\d*) succeeded, 0 failed, 0 errored", output)):
        raise BenchmarkError(f"requests failed:\n{output}")
    return int(answered[1])
