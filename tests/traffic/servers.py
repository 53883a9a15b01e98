"""Servers that misbehave on cue, and a way to run the load against them."""

import asyncio
import contextlib
import re
import socket
import ssl
import struct

import grpc
import trustme
from grpc_health.v1 import health, health_pb2_grpc
from websockets.asyncio.server import serve

from agent.tools.traffic.load import run_load, stop
from agent.tools.traffic.tally import Tally
from agent.tools.traffic.target import Options, Target
from tests.support.net import until

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n"
CHUNKED_STREAM = STREAM + b"Transfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def status(code, headers=b""):
    return b"HTTP/1.1 %d Status\r\nContent-Length: 0\r\n%s\r\n" % (code, headers)


class Peer:
    """One accepted connection. `requests` holds those of all the server's connections."""

    def __init__(self, reader, writer, requests):
        self.reader, self.writer, self.requests = reader, writer, requests
        self.send = writer.write

    async def request(self):
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head.lower())
        self.requests.append(head + await self.reader.readexactly(int(length[1]) if length else 0))

    def reset(self):
        linger = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.writer.transport.abort()


def answers(*replies, forever=False):
    """A script that gives each request the next reply, and then closes."""

    async def script(peer):
        while True:
            for reply in replies:
                await peer.request()
                peer.send(reply)
            if not forever:
                return

    return script


@contextlib.asynccontextmanager
async def scripted(script, tls=None):
    """Yields the address and the requests seen. Each connection is closed when its script returns."""
    requests, tasks = [], []

    async def run(peer):
        with contextlib.suppress(OSError, EOFError):
            await script(peer)

    def accept(reader, writer):
        tasks.append(asyncio.create_task(run(Peer(reader, writer, requests))))
        tasks[-1].add_done_callback(lambda _: writer.transport.abort() if tls else writer.close())

    server = await asyncio.start_server(accept, "127.0.0.1", 0, ssl=tls)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", requests
    finally:
        await _accept_stragglers()
        server.close()
        await stop(*tasks)
        await server.wait_closed()


async def _accept_stragglers():
    """asyncio leaks a connection that it is halfway through accepting when its server closes."""
    for _ in range(10):
        await asyncio.sleep(0)


@contextlib.asynccontextmanager
async def websocket_server(handler, **options):
    async with serve(handler, "127.0.0.1", 0, close_timeout=0.1, **options) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await _accept_stragglers()


@contextlib.asynccontextmanager
async def grpc_server(servicer=None, credentials=None, options=()):
    server = grpc.aio.server(options=options)
    health_pb2_grpc.add_HealthServicer_to_server(servicer or health.aio.HealthServicer(), server)
    address = "127.0.0.1:0"
    port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    await server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        await server.stop(0)


class Certificates:
    def __init__(self):
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        self.pem = authority.cert_pem.bytes().decode()
        self.server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issued.configure_cert(self.server)
        pair = (issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes())
        self.grpc = grpc.ssl_server_credentials([pair])


async def drive(url, done=lambda counts: counts.failed, **options):
    """The URL's figures, from one connection that runs until `done(counts)`."""
    tally = Tally([Target(url, Options(**{"connections": 1, "rate": 100} | options))])
    result = await run_load(tally, lambda: until(lambda: done(tally.counts), "the load's end"))
    return result.targets[0]


def causes(figures):
    return {group.cause for group in figures.failures}
