"""The demo's layer-4 load balancer. Like a mesh in TCP mode, it can move only new connections."""

import asyncio
import contextlib
from typing import Self

from agent.base.address import LOOPBACK
from agent.tools.traffic.load import stop


class Router:
    def __init__(self, backend_port: int) -> None:
        self.backend_port = backend_port
        self._relays: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, LOOPBACK, 0, backlog=1024)
        self.port: int = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        await stop(*self._relays)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: writer.close())

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        try:
            from_backend, to_backend = await asyncio.open_connection(LOOPBACK, self.backend_port)
        except OSError:
            return
        with contextlib.closing(to_backend):
            await asyncio.gather(_copy(from_client, to_backend), _copy(from_backend, to_client))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()
        sink.write_eof()
    except OSError:
        sink.close()
