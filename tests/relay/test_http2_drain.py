import asyncio
import itertools
import re
import subprocess

import grpc
import pytest
from hyperframe import frame as h2

from tests.protocols.http2_peers import SETTINGS_ACK, answer
from tests.support.messages import (
    GET,
    H2C,
    H2C_ACCEPTED,
    MAX_ID,
    OK,
    OK_AND_CLOSE,
    PREFACE,
    SETTINGS,
    UPGRADE,
    UPGRADED,
    ack,
    data,
    frames,
    goaway,
    headers,
    request,
    ws_close,
)
from tests.support.net import free_port, until, wait_until
from tests.support.programs import require

GRACEFUL = ("http2", "graceful")


def open_http2(raw_app, agent, opening=b""):
    client, app = raw_app.pair(agent.port, PREFACE + SETTINGS + opening)
    app.send(SETTINGS)
    return client.expect(SETTINGS), app


def read_warning(client):
    """An idle client of an unknown kind is probed with a PING first."""
    if isinstance(frame := client.read_frame(), h2.PingFrame):
        frame = client.send(ack(frame)).read_frame()
    assert frame.last_stream_id == MAX_ID
    return client.read_frame()


def test_an_idle_connection_gets_both_goaways_unprompted(serve, raw_app):
    agent = serve()
    client, _ = open_http2(raw_app, agent)
    agent.signal()
    read_warning(client)
    assert client.read_to_end() == goaway(0)
    assert agent.closed() == {GRACEFUL: 1}


def test_a_stream_opened_before_the_ack_is_served(serve, raw_app):
    agent = serve()
    client, app = open_http2(raw_app, agent)
    agent.signal()
    client.send(request(1) + ack(read_warning(client)))
    client.expect(goaway(1))
    app.expect(request(1)).send(headers(1, end=True))
    assert client.read_to_end() == headers(1, end=True)
    assert app.read_to_end() == b""
    assert agent.closed() == {GRACEFUL: 1}


@pytest.mark.parametrize("when", ["before", "during"])
def test_the_apps_own_goaway_lets_the_response_complete_and_ids_never_rise(when, serve, raw_app):
    agent = serve()
    client, app = open_http2(raw_app, agent, request(1, "application/grpc"))
    app.send(headers(1) + goaway(1) * (when == "before"))
    agent.signal()
    seen = [client.read_frame()]
    while not isinstance(seen[-1], h2.PingFrame):
        seen.append(client.read_frame())
    client.send(ack(seen[-1]))
    seen.append(client.read_frame())
    app.send(goaway(MAX_ID) + data(1, b"whole", end=True))
    seen += frames(client.read_to_end())
    ids = [frame.last_stream_id for frame in seen if isinstance(frame, h2.GoAwayFrame)]
    assert ids == sorted(ids, reverse=True) and ids[-1] == 1
    assert seen[-1].data == b"whole"
    assert agent.closed() == {GRACEFUL: 1}


@pytest.mark.parametrize("accepted", [True, False])
def test_an_h2c_upgrade_on_a_post_still_drains(accepted, serve, raw_app):
    agent = serve(IDLE_GRACE="10s")
    client, app = raw_app.pair(agent.port, H2C)
    answer = H2C_ACCEPTED + SETTINGS + headers(1, end=True) if accepted else OK
    app.send(answer)
    client.expect(answer).send(PREFACE + SETTINGS if accepted else b"")
    agent.shed()
    if accepted:
        client.send(ack(read_warning(client)))
    else:
        client.send(GET)
        app.expect(GET).send(OK)
    assert client.read_to_end() == (goaway(1) if accepted else OK_AND_CLOSE)
    assert agent.closed() == {("http2" if accepted else "http1", "graceful"): 1}


def test_three_protocols_share_one_port_and_all_drain(serve, raw_app):
    agent = serve()
    http1, http1_app = raw_app.pair(agent.port, GET)
    websocket, websocket_app = raw_app.pair(agent.port, UPGRADE)
    call, call_app = open_http2(raw_app, agent, request(1, "application/grpc"))
    websocket_app.send(UPGRADED)
    websocket.expect(UPGRADED)
    assert agent.status["connections"] == {"http1": 1, "http2": 1, "websocket": 1, "tcp": 0}
    assert [agent.metric("requests_in_flight", protocol=name) for name in ("http1", "http2")] == [1, 1]
    agent.shed()
    http1_app.send(OK)
    call_app.send(headers(1, end=True))
    websocket.expect(ws_close()).send(ws_close(mask=True))
    assert http1.read_to_end() == OK_AND_CLOSE
    assert call.read_to_end().endswith(goaway(1))
    assert agent.closed() == {(protocol, "graceful"): 1 for protocol in ("http1", "http2", "websocket")}


async def test_an_endless_grpc_stream_ends_in_trailers_beside_a_slow_call(start_agent):
    app_port, stream_cancelled = free_port(), asyncio.Event()

    def message(number):
        return bytes([number % 256]) * 300_001

    async def endless(*_):
        try:
            for number in itertools.count():
                yield message(number)
                await asyncio.sleep(0.01)
        finally:
            stream_cancelled.set()

    async def slow(*_):
        await stream_cancelled.wait()
        return message(7)

    methods = {
        "Endless": grpc.unary_stream_rpc_method_handler(endless),
        "Slow": grpc.unary_unary_rpc_method_handler(slow),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
    server.add_insecure_port(f"127.0.0.1:{app_port}")
    await server.start()
    try:
        agent = await start_agent(app_port, STREAM_GRACE="0").reaches("serving")
        async with grpc.aio.insecure_channel(
            f"127.0.0.1:{agent.port}", [("grpc.enable_http_proxy", 0)]
        ) as channel:
            slow_call, received = channel.unary_unary("/test/Slow")(b""), 0
            with pytest.raises(grpc.aio.AioRpcError) as end:
                async for reply in channel.unary_stream("/test/Endless")(b""):
                    assert reply == message(received)
                    if (received := received + 1) == 3:
                        agent.signal()
            # A cut is UNAVAILABLE too, so only the text proves real trailers.
            assert (end.value.code(), end.value.details()) == (
                grpc.StatusCode.UNAVAILABLE,
                "the server is draining",
            )
            assert await slow_call == message(7)
        await until(lambda: not agent.running)
        assert agent.closed() == {GRACEFUL: 1}
    finally:
        await server.stop(None)


def test_every_request_that_h2load_started_is_answered(start_agent, start_process, tmp_path):
    app_port = free_port()
    (tmp_path / "index.html").write_bytes(b"x" * 20_000)
    start_process([require("nghttpd"), "--no-tls", "-a", "127.0.0.1", "-d", tmp_path, app_port])
    agent = start_agent(app_port).wait_phase("serving")
    command = [
        require("h2load"),
        "-n",
        "20000",
        "-c",
        "4",
        "-m",
        "10",
        "--rps",
        "200",
        f"http://127.0.0.1:{agent.port}/",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as load:
        wait_until(lambda: agent.metric("requests_total") > 100)
        assert agent.cli("drain").returncode == 0
        relayed = agent.metric("requests_total")
        agent.signal()
        summary = load.communicate(timeout=60)[0]
    assert int(re.search(r"(\d+) succeeded", summary)[1]) >= relayed
    assert set(agent.closed()) == {GRACEFUL}


def test_curl_sees_an_event_stream_end_after_a_whole_event(serve, raw_app):
    agent = serve(STREAM_GRACE="0")
    command = [require("curl"), "-sN", "--noproxy", "*", "--http2-prior-knowledge", f"127.0.0.1:{agent.port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as curl:
        app = raw_app.accept().expect(PREFACE)
        while not isinstance(app.read_frame(), h2.HeadersFrame):
            pass
        app.send(SETTINGS + SETTINGS_ACK + answer(1, "text/event-stream") + data(1, b"data: 1\n"))
        assert curl.stdout.readline() == b"data: 1\n"
        agent.signal()
        app.send(data(1, b"\n"))
        assert (curl.communicate(timeout=60)[0], curl.returncode) == (b"\n", 0)
    assert agent.closed() == {GRACEFUL: 1}


async def test_a_grpc_call_with_no_reply_gets_status_14_at_the_deadline(start_agent):
    app_port, arrived = free_port(), asyncio.Event()

    async def never(*_):
        arrived.set()
        await asyncio.Event().wait()

    methods = {"Never": grpc.unary_unary_rpc_method_handler(never)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
    server.add_insecure_port(f"127.0.0.1:{app_port}")
    await server.start()
    try:
        agent = await start_agent(app_port, TIMEOUT="2s").reaches("serving")
        options = [("grpc.enable_http_proxy", 0)]
        async with grpc.aio.insecure_channel(f"127.0.0.1:{agent.port}", options) as channel:
            call = channel.unary_unary("/test/Never")(b"")
            await arrived.wait()
            agent.signal()
            assert (await call.code(), await call.details()) == (
                grpc.StatusCode.UNAVAILABLE,
                "the server is draining",
            )
        await until(lambda: not agent.running)
        assert agent.closed() == {("http2", "forced"): 1}
    finally:
        await server.stop(None)
