"""A real agent on default WebSocket settings drains sockets whose calls share them with a feed.

Each test has a control, in which DRAIN_WS_REPLY_WAIT is a time and the same calls are lost.
"""

import asyncio
import contextlib
import itertools

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from tests.support.dialects import SCRIPTS, UNKNOWN
from tests.support.net import free_port, until


class Conversation:
    """One socket with one call. The app sends its feed all the while, and answers when the test says so."""

    def __init__(self, script, compression=None, has_feed=True):
        self.script, self.compression, self.has_feed = script, compression, has_feed
        self.times_asked, self.received, self.close_code = 0, [], None

    async def be_client(self, port, number):
        script = self.script
        async with connect(
            f"ws://127.0.0.1:{port}{script.target}",
            additional_headers={"X-Number": str(number)},
            subprotocols=script.sub_protocol and [script.sub_protocol],
            compression=self.compression,
            proxy=None,
        ) as socket:
            assert bool(socket.protocol.extensions) == bool(self.compression)
            await self._open(socket, "client")
            await socket.send(script.call(1, "pay"))
            async for message in socket:
                self.received.append(message)
            self.close_code = socket.close_code

    async def be_app(self, socket, may_answer):
        await self._open(socket, "app")
        await socket.recv()
        self.times_asked += 1
        with contextlib.suppress(ConnectionClosed):
            while not may_answer.is_set():
                if self.has_feed:
                    await socket.send(self.script.news)
                await asyncio.sleep(0.1)
            await socket.send(self.script.answer(1, "paid"))
        await socket.wait_closed()

    async def _open(self, socket, own_side):
        for side, message in self.script.opening:
            await (socket.send(message) if side == own_side else socket.recv())

    @property
    def was_answered(self):
        return self.script.answer(1, "paid") in self.received


@contextlib.asynccontextmanager
async def draining(start_agent, conversations, **settings):
    """Yield the agent and the app's server once every socket has been ordered to close, and an event."""
    app_port, may_answer = free_port(), asyncio.Event()

    def handle(socket):
        return conversations[int(socket.request.headers["X-Number"])].be_app(socket, may_answer)

    async with serve(
        handle, "127.0.0.1", app_port, select_subprotocol=lambda _, offered: next(iter(offered), None)
    ) as server:
        agent = await start_agent(app_port, SPREAD="0s", **settings).reaches("serving")
        clients = asyncio.gather(*(each.be_client(agent.port, n) for n, each in enumerate(conversations)))
        await until(lambda: all(each.times_asked for each in conversations))
        await asyncio.to_thread(agent.shed)
        try:
            yield agent, server, may_answer
        finally:
            may_answer.set()
        await clients
        assert await agent.exits() == 0


@pytest.mark.parametrize(("reply_wait", "answered"), [("auto", True), ("5s", False)])
async def test_a_slow_call_beside_a_feed_is_answered_in_every_dialect(reply_wait, answered, start_agent):
    calls = [Conversation(*each) for each in itertools.product(SCRIPTS.values(), [None, "deflate"])]
    async with draining(start_agent, calls, WS_REPLY_WAIT=reply_wait, TIMEOUT="60s") as (agent, _, _):
        seen = [len(call.received) for call in calls]
        # Twenty more messages take 2 s, which is longer than any search for a quiet moment.
        await until(
            lambda: all(
                call.close_code or len(call.received) > count + 20
                for call, count in zip(calls, seen, strict=True)
            )
        )
    assert {(call.was_answered, call.times_asked, call.close_code) for call in calls} == {(answered, 1, 1001)}
    assert agent.closed() == {("websocket", "graceful"): len(calls)}
    assert agent.report["unsure"] == 0
    assert agent.report["duration_seconds"] < 30


async def test_at_the_deadline_an_open_call_is_forced_and_an_unknown_socket_is_unsure(start_agent):
    calls = [Conversation(SCRIPTS["trpc"]), Conversation(UNKNOWN)]
    async with draining(start_agent, calls, WS_REPLY_WAIT="auto", TIMEOUT="5s") as (agent, _, _):
        await until(lambda: all(call.close_code == 1001 for call in calls))
    assert agent.closed() == {("websocket", "graceful"): 1, ("websocket", "forced"): 1}
    assert agent.report["unsure"] == 1
    assert "DRAIN_WS_HANDOVER" in agent.output


@pytest.mark.parametrize(("reply_wait", "answered"), [("auto", True), ("1s", False)])
async def test_the_only_message_on_an_unknown_socket_is_answered(reply_wait, answered, start_agent):
    call = Conversation(UNKNOWN, has_feed=False)
    async with draining(start_agent, [call], WS_REPLY_WAIT=reply_wait, TIMEOUT="8s"):
        await asyncio.sleep(2)  # The app is this slow.
    assert call.was_answered == answered


@pytest.mark.parametrize("handover", [True, False])
async def test_an_app_with_a_goodbye_of_its_own_is_released_while_its_sockets_are_relayed(
    handover, start_agent
):
    call = Conversation(UNKNOWN)
    settings = {"WS_REPLY_WAIT": "auto", "WS_HANDOVER": handover, "TIMEOUT": "8s", "HANDOVER": "0s"}
    async with draining(start_agent, [call], **settings) as (agent, server, may_answer):
        await asyncio.to_thread(agent.get, "/wait", 30)  # This is the app's preStop hook.
        may_answer.set()
        await until(lambda: call.was_answered or call.close_code)
        server.close()
    assert (call.was_answered, agent.report["unsure"]) == (handover, 0 if handover else 1)
