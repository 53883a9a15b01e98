"""A WebSocket server and client that play a dialect's calls. Argument: the port to listen on.

Both ends send frames that were made beforehand, one at a time, so that neither has to parse what it reads.
"""

import asyncio
import base64
import contextlib
import functools
import hashlib
import re
import sys
import time
from collections.abc import AsyncIterator
from typing import cast

import uvloop

from benchmarks.websocket_echo import ACCEPT_SUFFIX
from tests.support.dialects import SCRIPTS, Framer

KEY = b"MDEyMzQ1Njc4OWFiY2RlZg=="
PAYLOAD = hashlib.sha256().hexdigest()


@functools.cache
def _turns(dialect: str, compressed: bool) -> tuple[list[bytes], list[bytes]]:
    """Return what the client and the app send, turn by turn. The last turn may be repeated for ever."""
    script = SCRIPTS[dialect]
    request, response = script.handshake("permessage-deflate" if compressed else None)
    name = f"X-Script: {dialect} {compressed:d}".encode()
    accept = base64.b64encode(hashlib.sha1(KEY + ACCEPT_SUFFIX).digest())
    client = [
        request[:-2] + b"Sec-WebSocket-Key: %b\r\nSec-WebSocket-Version: 13\r\n%b\r\n\r\n" % (KEY, name)
    ]
    app = [response[:-2] + b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept]
    by_client, by_app = Framer(mask=True, compresses=compressed), Framer(mask=False, compresses=compressed)
    client.append(b"".join(by_client(text) for side, text in script.opening if side == "client"))
    app.append(b"".join(by_app(text) for side, text in script.opening if side == "app") + by_app(script.news))
    for _ in range(3):  # By the third time, a compressed message refers only to the one before it.
        client.append(by_client(script.call(1, PAYLOAD)))
        app.append(by_app(script.answer(1, PAYLOAD)))
    return client, app


class _Player(asyncio.Protocol):
    turns: list[bytes]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.played = cast(asyncio.Transport, transport), 0

    def play(self) -> None:
        self.transport.write(self.turns[min(self.played, len(self.turns) - 1)])
        self.played += 1


class Server(_Player):
    def data_received(self, data: bytes) -> None:
        if not self.played:
            ((dialect, compressed),) = re.findall(r"(?i)x-script: (\S+) (\d)", data.decode())
            self.turns = _turns(dialect, compressed == "1")[1]
        self.play()


class Client(_Player):
    """It makes one call, and then more until `until`. `done` then says how many were answered."""

    def __init__(self, turns: list[bytes], until: float) -> None:
        self.turns, self.until = turns, until
        self.done: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        if self.played < 3 or time.monotonic() < self.until:
            self.play()
        else:
            self.done.set_result(self.played - 2)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(ConnectionError("a WebSocket was cut"))


@contextlib.asynccontextmanager
async def calling(port: int, dialect: str, compressed: bool, seconds: float = 0) -> AsyncIterator[Client]:
    new_client = functools.partial(Client, _turns(dialect, compressed)[0], time.monotonic() + seconds)
    transport, client = await asyncio.get_running_loop().create_connection(new_client, "127.0.0.1", port)
    with contextlib.closing(transport):
        client.play()
        yield client


async def exchange(dialect: str, compressed: bool, port: int, seconds: float) -> int:
    """Keep one call in flight on each of 32 connections, and return how many were answered."""
    async with asyncio.timeout(seconds + 30), contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(calling(port, dialect, compressed, seconds)) for _ in range(32)
        ]
        return sum(await asyncio.gather(*(client.done for client in clients)))


async def serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Server, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
