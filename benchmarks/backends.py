"""The apps behind the proxies. Each is quick, so that the proxy's share of the work shows."""

import sys
from pathlib import Path

from benchmarks import machine
from benchmarks.peer_configs import nginx_frame
from benchmarks.proxies import start_nginx
from tests.support.process import Process

PAYLOAD = b"x" * 64
GRPC_MESSAGE = b"\0" + len(PAYLOAD).to_bytes(4, "big") + PAYLOAD
LARGE_BODY_BYTES = 1_000_000
STREAM_MESSAGES = 100


def http1(folder: Path, port: int) -> Process:
    (folder / "large").write_bytes(b"x" * LARGE_BODY_BYTES)
    server = f"""
    sendfile on;
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        root {folder};
        location = /small {{ return 200 "{PAYLOAD.decode()}"; }}
    }}"""
    return start_nginx(folder, nginx_frame(folder, server))


def http2(folder: Path, port: int) -> Process:
    (folder / "small").write_bytes(PAYLOAD)
    return _nghttpd(folder, port)


def grpc_canned(folder: Path, port: int) -> Process:
    """On the wire, a gRPC server: its content type, framed messages, and a status trailer."""
    (folder / "call.grpc").write_bytes(GRPC_MESSAGE)
    (folder / "stream.grpc").write_bytes(GRPC_MESSAGE * STREAM_MESSAGES)
    (folder / "types").write_text("application/grpc grpc\n")
    options = ["--no-content-length", "--trailer=grpc-status: 0", f"--mime-types-file={folder}/types"]
    return _nghttpd(folder, port, *options)


def grpc_echo(folder: Path, port: int) -> Process:
    return _module("benchmarks.grpc_echo", folder, port)


def websocket_echo(folder: Path, port: int) -> Process:
    return _module("benchmarks.websocket_echo", folder, port)


def websocket_calls(folder: Path, port: int) -> Process:
    return _module("benchmarks.websocket_calls", folder, port)


def _nghttpd(folder: Path, port: int, *options: str) -> Process:
    command = [machine.program("nghttpd"), "--no-tls", "-a", "127.0.0.1", "-d", folder, *options, port]
    return Process(command, folder / "log")


def _module(name: str, folder: Path, port: int) -> Process:
    return Process([sys.executable, "-m", name, port], folder / "log", cwd=machine.ROOT)
