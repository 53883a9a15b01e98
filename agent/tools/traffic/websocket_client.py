"""WebSockets that stay open, and are pinged so that a silent loss shows."""

import asyncio
import contextlib

import aiohttp
from aiohttp import WSMsgType

from agent.tools.traffic.causes import Cause, Failure
from agent.tools.traffic.client import Client
from agent.tools.traffic.session import open_session

NO_CODE, NORMAL, GOING_AWAY, SERVICE_RESTART = 0, 1000, 1001, 1012
MOVES = {NO_CODE, NORMAL, GOING_AWAY, SERVICE_RESTART}
PING_INTERVAL = 1.0
GOODBYE_TIMEOUT = 1.0
LARGEST_MESSAGE = 64 * 2**20


class WebSocketClient(Client):
    async def converse(self) -> None:
        async with open_session(self, self.connected) as session:
            socket = await self._open(session)
            self.tally.now.ok += 1
            senders = [asyncio.create_task(self._ping(socket))]
            if self.options.message is not None:
                senders.append(asyncio.create_task(self._send(socket, self.options.message)))
            try:
                code, reason = await self._receive(socket)
                if code not in MOVES | self.options.expected:
                    raise Failure(Cause.WEBSOCKET_ERROR, f"code {code} {reason}".rstrip())
                self.tally.now.moves += 1
            finally:
                for sender in senders:
                    sender.cancel()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(GOODBYE_TIMEOUT):
                        await socket.close(code=GOING_AWAY if socket.close_code == GOING_AWAY else NORMAL)

    async def _open(self, session: aiohttp.ClientSession) -> aiohttp.ClientWebSocketResponse:
        offered = ",".join(v for name, v in self.target.headers if name.lower() == "sec-websocket-protocol")
        try:
            async with self.awaiting_answer():
                return await session.ws_connect(
                    self.target.url,
                    headers=self.target.headers,
                    protocols=[name.strip() for name in offered.split(",") if name.strip()],
                    autoclose=False,
                    autoping=False,
                    max_msg_size=LARGEST_MESSAGE,
                )
        except aiohttp.ClientError:
            raise Failure(Cause.WRONG_PROTOCOL, "the WebSocket handshake is not valid") from None

    async def _receive(self, socket: aiohttp.ClientWebSocketResponse) -> tuple[int, str]:
        """Read until the server's Close, and return its code and reason."""
        while True:
            try:
                message = await socket.receive(PING_INTERVAL + self.options.timeout)
            except TimeoutError:
                raise Failure(Cause.TIMEOUT, f"no Pong within {self.options.timeout:g} s") from None
            if message.type is WSMsgType.CLOSE:
                return message.data, message.extra or ""
            if message.type is WSMsgType.PING:
                with _ignoring_closed():
                    await socket.pong(message.data)
            elif message.type in (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PONG):
                self.tally.now.ok += 1
            elif isinstance(message.data, aiohttp.WebSocketError):
                raise Failure(Cause.WRONG_PROTOCOL, "a WebSocket frame is not valid, or is too large")
            else:
                raise Failure(Cause.WEBSOCKET_CUT, "closed with no Close frame")

    async def _ping(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with _ignoring_closed():
            while True:
                await asyncio.sleep(PING_INTERVAL)
                await socket.ping()

    async def _send(self, socket: aiohttp.ClientWebSocketResponse, message: str) -> None:
        with _ignoring_closed():
            while True:
                await socket.send_str(message)
                await self.turn()


def _ignoring_closed() -> contextlib.suppress:
    """Ignore a failed send. Only the receiver judges an ending, as a Close frame may be waiting for it."""
    return contextlib.suppress(aiohttp.ClientError, OSError)
