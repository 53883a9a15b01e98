import asyncio
import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from socket import SO_RCVBUF, SOL_SOCKET

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve as serve_websockets
from websockets.exceptions import ConnectionClosedOK

from agent.protocols.websocket.goodbye import CLOSE_PATIENCE
from tests.support.messages import UPGRADE, UPGRADED, ws, ws_close
from tests.support.net import free_port, until


async def test_a_fragmented_compressed_message_is_finished_before_the_close(start_agent):
    app_port, fragments = free_port(), [os.urandom(20_000).hex() for _ in range(3)]
    half_sent, go_on, app_saw = asyncio.Event(), asyncio.Event(), asyncio.Future()

    async def slowly():
        yield fragments[0]
        half_sent.set()
        await go_on.wait()
        for fragment in fragments[1:]:
            yield fragment

    async def handler(socket):
        await socket.send(slowly())
        await socket.wait_closed()
        app_saw.set_result(socket.protocol.close_exc)

    async with serve_websockets(handler, "127.0.0.1", app_port):
        agent = await start_agent(app_port, WS_CLOSE_CODE="4001").reaches("serving")
        async with connect(f"ws://127.0.0.1:{agent.port}", proxy=None) as client:
            assert client.protocol.extensions[0].name == "permessage-deflate"
            await half_sent.wait()
            agent.signal()
            await until(lambda: any(line["message"] == "waiting" for line in agent.logs))
            go_on.set()
            assert await client.recv() == "".join(fragments)
            await client.wait_closed()
        for end in (client.protocol.close_exc, await app_saw):
            assert (end.rcvd.code, end.sent.code) == (4001, 4001)
    assert agent.closed() == {("websocket", "graceful"): 1}


def test_a_client_that_never_answers_is_dropped_and_late_messages_are_counted(serve, raw_app):
    agent = serve(TIMEOUT="60s")
    client, app = raw_app.pair(agent.port, UPGRADE)
    app.send(UPGRADED)
    agent.signal()
    client.expect(UPGRADED + ws_close())
    app.send(ws(b"too late") * 2)
    assert client.read_to_end() == b""
    assert app.read_to_end().startswith(b"\x88")
    assert agent.closed() == {("websocket", "forced"): 1}
    assert any("has not answered the Close" in line.get("why", "") for line in agent.logs)
    assert agent.report["undelivered_messages"] == 2
    assert agent.report["duration_seconds"] < 30


async def test_500_websockets_are_closed_at_an_even_pace(start_agent):
    app_port, closed_at = free_port(), []

    async def stay(url):
        async with connect(url, proxy=None, open_timeout=60, compression=None) as client:
            await client.wait_closed()
            closed_at.append(time.monotonic())
            return client.close_code

    async with serve_websockets(lambda socket: socket.wait_closed(), "127.0.0.1", app_port, backlog=1024):
        agent = await start_agent(app_port, SPREAD="5s").reaches("serving")
        clients = asyncio.gather(*(stay(f"ws://127.0.0.1:{agent.port}") for _ in range(500)))
        await until(lambda: agent.status["connections"]["websocket"] == 500)
        agent.signal()
        assert await clients == [1001] * 500
    assert min(later - earlier for earlier, later in zip(closed_at, closed_at[100:], strict=False)) > 0.5
    assert agent.closed() == {("websocket", "graceful"): 500}


@pytest.mark.parametrize(("reply_wait", "answered"), [("30s", True), ("0", False)])
async def test_a_slow_call_is_answered_before_the_close(reply_wait, answered, start_agent):
    app_port, asked, work_done = free_port(), asyncio.Event(), asyncio.Event()

    async def handler(socket):
        await socket.recv()
        asked.set()
        await work_done.wait()
        with contextlib.suppress(ConnectionClosedOK):
            await socket.send("paid")
        await socket.wait_closed()

    async with serve_websockets(handler, "127.0.0.1", app_port):
        agent = await start_agent(app_port, WS_REPLY_WAIT=reply_wait, TIMEOUT="60s").reaches("serving")
        async with connect(f"ws://127.0.0.1:{agent.port}", proxy=None) as client:
            await client.send("pay")
            await asked.wait()
            agent.signal()
            await until(lambda: client.close_code or any(line["message"] == "waiting" for line in agent.logs))
            if not answered:
                await client.wait_closed()
            work_done.set()
            assert [message async for message in client] == ["paid"] * answered
            assert client.close_code == 1001
    assert agent.closed() == {("websocket", "graceful"): 1}


def test_a_client_is_heard_until_it_has_reached_the_close_behind_a_backlog(serve, raw_app):
    agent = serve(TIMEOUT="60s")
    client, app = raw_app.pair(agent.port, UPGRADE)
    client.sock.setsockopt(SOL_SOCKET, SO_RCVBUF, 64 * 1024)
    snapshot, last_words = ws(bytes(400_000)), ws(b"edit", mask=True) + ws_close(mask=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(app.send, UPGRADED + snapshot)
        agent.shed()
        time.sleep(CLOSE_PATIENCE + 1)  # the client is this slow
        client.expect(UPGRADED + snapshot + ws_close()).send(last_words)
    app.expect(last_words).send(ws_close())
    assert client.read_to_end() == b""
    client.close()
    assert agent.closed() == {("websocket", "graceful"): 1}
