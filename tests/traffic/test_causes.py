"""Each named cause, from a server that really produces it."""

import asyncio
import socket

import pytest
from grpc_health.v1 import health, health_pb2

from agent.tools.traffic.router import Router
from tests.support.net import free_port
from tests.traffic.servers import (
    CHUNKED_STREAM,
    OK,
    STREAM,
    Certificates,
    answers,
    causes,
    chunk,
    drive,
    grpc_server,
    scripted,
    status,
    websocket_server,
)

SCHEMES = ["http", "ws", "grpc"]


@pytest.mark.parametrize("with_reset", [False, True])
async def test_a_connection_that_dies_under_its_second_request_is_a_reset_on_a_reused_one(with_reset):
    async def script(peer):
        await answers(OK, b"")(peer)
        if with_reset:
            peer.reset()

    async with scripted(script) as (address, _):
        assert causes(await drive(f"http://{address}")) == {"reset_reused"}


async def test_a_grpc_connection_that_dies_under_a_later_call_is_a_reset_on_a_reused_one():
    class DiesUnderSecondCall(health.aio.HealthServicer):
        calls = 0

        async def Check(self, request, context):
            self.calls += 1
            if self.calls == 2:
                await router.__aexit__()
            return await super().Check(request, context)

    async with grpc_server(DiesUnderSecondCall()) as address, Router(int(address.split(":")[1])) as router:
        figures = await drive(f"grpc://127.0.0.1:{router.port}")
    assert min(figures.failures, key=lambda group: group.first_seconds).cause == "reset_reused"


@pytest.mark.parametrize("scheme", [*SCHEMES, "https"])
async def test_a_router_with_a_dead_backend_gives_a_reset_on_a_new_connection(scheme):
    async with Router(free_port()) as router:
        assert causes(await drive(f"{scheme}://127.0.0.1:{router.port}")) == {"reset_new"}


async def test_a_connection_opened_after_a_polite_close_is_not_called_reused():
    async def script(peer):
        await answers(b"" if peer.requests else status(200, b"Connection: close\r\n"))(peer)

    async with scripted(script) as (address, _):
        assert causes(await drive(f"http://{address}")) == {"reset_new"}


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_closed_port_is_a_refused_connection(scheme):
    assert causes(await drive(f"{scheme}://127.0.0.1:{free_port()}")) == {"refused"}


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_full_accept_queue_is_unreachable(scheme):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        host, port = listener.getsockname()
        with socket.create_connection((host, port)):
            assert causes(await drive(f"{scheme}://{host}:{port}", timeout=0.2)) == {"unreachable"}


async def test_a_name_that_does_not_resolve_is_an_unknown_host(monkeypatch):
    real = socket.getaddrinfo  # limited to numbers, so that no query leaves this machine
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **_: real(*a[:2], flags=socket.AI_NUMERICHOST))
    assert causes(await drive("http://web.invalid")) == {"unknown_host"}


async def test_a_shortened_ip_address_is_an_unknown_host():
    assert causes(await drive(f"http://127.1:{free_port()}")) == {"unknown_host"}


@pytest.mark.parametrize("scheme", ["https", "wss"])
async def test_an_untrusted_certificate_is_a_tls_failure(scheme):
    async with scripted(answers(OK), Certificates().server) as (address, requests):
        assert causes(await drive(f"{scheme}://{address}")) == {"tls"}
    assert not requests


async def test_an_untrusted_grpc_certificate_is_a_tls_failure():
    async with grpc_server(credentials=Certificates().grpc) as address:
        assert causes(await drive(f"grpcs://{address}")) == {"tls"}


async def test_tls_to_a_plain_port_is_a_tls_failure():
    async def script(peer):
        peer.send(status(400))
        await peer.reader.read()

    async with scripted(script) as (address, _):
        assert causes(await drive(f"https://{address}")) == {"tls"}


@pytest.mark.parametrize("start", [b"", OK[:-1]])
async def test_a_server_that_hangs_is_a_timeout(start):
    async def script(peer):
        await answers(start)(peer)
        await peer.reader.read()

    async with scripted(script) as (address, _):
        assert "timeout" in causes(await drive(f"http://{address}", timeout=0.5))


async def test_a_websocket_that_answers_no_ping_is_a_timeout():
    async def deaf(socket):
        socket.transport.pause_reading()
        await socket.wait_closed()

    async with websocket_server(deaf) as address:
        assert causes(await drive(f"ws://{address}", timeout=0.5)) == {"timeout"}


async def test_a_grpc_call_that_hangs_is_a_timeout():
    class Hangs(health.aio.HealthServicer):
        async def Check(self, request, context):
            await asyncio.Event().wait()

    async with grpc_server(Hangs()) as address:
        assert causes(await drive(f"grpc://{address}", timeout=0.5)) == {"timeout"}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (OK[:-1], "response_cut"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"half"), "response_cut"),
        (status(502), "gateway_error"),
        (status(503), "gateway_error"),
        (status(500), "server_error"),
        (status(404), "unexpected_status"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", "wrong_protocol"),
        (CHUNKED_STREAM + chunk(b"data: whole\n\n"), "stream_cut"),
        (CHUNKED_STREAM + chunk(b"data: whole\n\ndata: half\n") + chunk(b""), "stream_cut"),
        (STREAM + b"\r\ndata: ha", "stream_cut"),
    ],
)
async def test_a_bad_answer_is_named(reply, cause):
    async with scripted(answers(reply, b"") if b"Status" in reply else answers(reply)) as (address, _):
        assert causes(await drive(f"http://{address}", rate=2)) == {cause}


@pytest.mark.parametrize(
    ("head", "cause"), [(b"HTTP/1.1 200 OK\r\n", "response_cut"), (STREAM, "stream_cut")]
)
async def test_a_reset_does_not_pass_for_the_end_of_a_body_with_no_length(head, cause):
    async def script(peer):
        await answers(head + b"\r\ndata: whole\n\n")(peer)
        for _ in range(20):  # the client shares this loop, and reads the head meanwhile
            await asyncio.sleep(0)
        peer.reset()

    async with scripted(script) as (address, _):
        assert causes(await drive(f"http://{address}")) == {cause}


@pytest.mark.parametrize(
    ("scheme", "reply", "cause"),
    [
        ("sse", OK, "wrong_protocol"),
        ("ws", OK, "wrong_protocol"),
        ("ws", status(101), "wrong_protocol"),
        ("ws", status(503), "gateway_error"),
        ("grpc", status(400), "wrong_protocol"),
    ],
)
async def test_plain_http_in_place_of_another_protocol_is_named(scheme, reply, cause):
    async def script(peer):
        await answers(reply)(peer)
        await peer.reader.read()

    async with scripted(script) as (address, _):
        assert causes(await drive(f"{scheme}://{address}")) == {cause}


@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_a_websocket_that_ends_with_no_close_frame_is_cut(ending):
    async def dies(socket):
        await socket.recv()
        getattr(socket.transport, ending)()

    async with websocket_server(dies) as address:
        assert causes(await drive(f"ws://{address}", message="hello")) == {"websocket_cut"}


@pytest.mark.parametrize("code", [1011, 4401])
async def test_a_websocket_closed_with_an_error_code_shows_the_code_and_reason(code):
    async with websocket_server(lambda socket: socket.close(code, "no luck")) as address:
        (group,) = (await drive(f"ws://{address}")).failures
    assert (group.cause, group.details) == ("websocket_error", [f"code {code} no luck"])


async def test_a_grpc_service_that_is_not_serving_is_named():
    servicer = health.aio.HealthServicer()
    await servicer.set("shop.Cart", health_pb2.HealthCheckResponse.NOT_SERVING)
    async with grpc_server(servicer) as address:
        assert causes(await drive(f"grpc://{address}/shop.Cart")) == {"grpc_not_serving"}


async def test_an_unknown_grpc_service_shows_its_status():
    async with grpc_server() as address:
        (group,) = (await drive(f"grpc://{address}/shop.Nothing")).failures
    assert group.cause == "grpc_error"
    assert group.details[0].startswith("NOT_FOUND")
