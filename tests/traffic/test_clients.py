"""What the clients send, what they never send, and which endings are no failure."""

import asyncio
import base64
import time

import h2.config
import h2.connection
import h2.events
import pytest
from grpc_health.v1 import health
from hyperframe.frame import GoAwayFrame
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.tools.traffic.events import EventCounter
from tests.support.net import until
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


def moved_twice(counts):
    return counts.failed or counts.moves >= 2


def answered_thrice(counts):
    return counts.failed or counts.ok >= 3


@pytest.mark.parametrize("method", ["GET", "PUT", "POST"])
async def test_every_request_that_the_server_drops_is_counted_and_none_is_sent_again(method):
    async with scripted(answers(OK, b"")) as (address, requests):
        figures = await drive(f"http://{address}", lambda _: len(requests) >= 7, method=method)
    assert figures.counts.failed >= 3
    assert figures.counts.ok - figures.counts.failed in (0, 1)


async def test_a_grpc_call_that_a_goaway_turns_away_is_not_retried_transparently():
    refused = []

    async def refuses_streams(peer):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        while data := await peer.reader.read(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    refused.append(event.stream_id)
                    peer.send(connection.data_to_send() + GoAwayFrame(last_stream_id=0).serialize())
            peer.send(connection.data_to_send())

    async with scripted(refuses_streams) as (address, _):
        figures = await drive(f"grpc://{address}", rate=0.01)
    assert (len(refused), figures.counts.failed, causes(figures)) == (1, 1, {"grpc_error"})


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_a_redirect_is_never_followed(scheme):
    async with scripted(answers(status(302, b"Location: /login\r\n"), forever=True)) as (address, requests):
        assert causes(await drive(f"{scheme}://{address}/")) == {"unexpected_status"}
    assert all(request.startswith(b"GET / ") for request in requests)


async def test_method_body_headers_and_credentials_arrive_on_one_kept_connection():
    headers = (("X-Tag", "a"), ("X-Tag", "b"), ("Host", "shop.test"))
    async with scripted(answers(OK, forever=True)) as (address, requests):
        url = f"http://ann:p%40ss@{address}/cart?item=1"
        figures = await drive(url, answered_thrice, method="PUT", body=b"tea", headers=headers)
    assert (figures.counts.failed, figures.counts.reconnects) == (0, 0)
    assert requests[2].startswith(b"PUT /cart?item=1 HTTP/1.1\r\n")
    assert requests[2].endswith(b"\r\n\r\ntea")
    basic = b"Authorization: Basic " + base64.b64encode(b"ann:p@ss")
    assert {b"X-Tag: a", b"X-Tag: b", b"Host: shop.test", basic} <= set(requests[2].split(b"\r\n"))


async def test_an_error_status_does_not_move_the_client_off_its_instance():
    async with scripted(answers(status(503), forever=True)) as (address, _):
        figures = await drive(f"http://{address}", lambda counts: counts.failed >= 3)
    assert figures.counts.reconnects == 0


async def test_an_expected_status_is_a_success():
    async with scripted(answers(status(404), forever=True)) as (address, _):
        assert not (await drive(f"http://{address}", answered_thrice, expected={404})).failures


async def test_the_load_never_exceeds_its_rate():
    async with scripted(answers(OK, forever=True)) as (address, requests):
        began = time.monotonic()
        await drive(f"http://{address}", lambda counts: counts.ok >= 12, connections=4, rate=40)
        assert len(requests) <= 1 + 40 * (time.monotonic() - began)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (status(200, b"Connection: close\r\n"), "http"),
        (CHUNKED_STREAM + chunk(b"data: 1\r\n\r\n: bye\n") + chunk(b""), "event-stream"),
        (STREAM + b"\r\ndata: 1\n\n", "event-stream"),
    ],
)
async def test_a_polite_ending_is_a_move(reply, kind):
    async with scripted(answers(reply)) as (address, _):
        figures = await drive(f"http://{address}", moved_twice)
    assert (figures.failures, figures.kind) == ([], kind)
    assert figures.counts.reconnects


async def test_the_request_after_a_stream_does_not_cross_the_close_that_follows_it():
    ended = CHUNKED_STREAM + chunk(b"data: 1\n\n") + chunk(b"")
    async with scripted(answers(ended, b"")) as (address, requests):
        assert not (await drive(f"sse://{address}", moved_twice)).failures
    assert b"Accept: text/event-stream\r\n" in requests[0]


async def test_a_silent_event_stream_outlasts_the_timeout():
    async def script(peer):
        await answers(CHUNKED_STREAM)(peer)
        await asyncio.sleep(1)
        peer.send(chunk(b"data: late\n\n") + chunk(b""))

    async with scripted(script) as (address, _):
        figures = await drive(f"http://{address}", lambda counts: counts.failed or counts.moves, timeout=0.7)
    assert not figures.failures


@pytest.mark.parametrize("code", [1000, 1001, 1012, 4000])
async def test_a_websocket_close_handshake_is_a_move_and_is_answered(code):
    replies = []

    async def leaves(socket):
        socket.close_timeout = 10
        await socket.close(code)
        replies.append(socket.protocol.close_rcvd)

    async with websocket_server(leaves) as address:
        assert not (await drive(f"ws://{address}", moved_twice, expected={4000})).failures
    assert replies[0].code in (1000, 1001)


async def test_a_websocket_sends_its_message_answers_pings_and_says_goodbye_at_the_end():
    seen = []

    async def handler(socket):
        await (await socket.ping())
        seen.extend([socket.subprotocol, await socket.recv()])
        await socket.wait_closed()
        seen.append(socket.close_code)

    async with websocket_server(handler, subprotocols=["chat"]) as address:
        headers = (("Sec-WebSocket-Protocol", "chat"),)
        figures = await drive(f"ws://{address}", lambda _: seen, message="hi", rate=1, headers=headers)
        await until(lambda: len(seen) == 3)
    assert (seen, figures.failures) == (["chat", "hi", 1000], [])


async def test_each_grpc_client_has_its_own_connection_and_sends_the_headers():
    peers = {}

    class Records(health.aio.HealthServicer):
        async def Check(self, request, context):
            peers[context.peer()] = dict(context.invocation_metadata())["x-tag"]
            return await super().Check(request, context)

    async with grpc_server(Records()) as address:
        url, headers = f"grpc://{address}", (("X-Tag", "a"), ("Content-Type", "application/json"))
        figures = await drive(url, lambda c: c.failed or len(peers) == 3, connections=3, headers=headers)
    assert (list(peers.values()), figures.failures) == (["a"] * 3, [])


async def test_a_grpc_goaway_between_calls_is_a_move():
    async with grpc_server(options=[("grpc.max_connection_idle_ms", 100)]) as address:
        figures = await drive(f"grpc://{address}", lambda counts: counts.failed or counts.moves, rate=0.7)
    assert (figures.failures, figures.counts.reconnects) == ([], 1)


@pytest.mark.parametrize("trust", ["authorities", "insecure"])
async def test_https_works_with_a_named_authority_or_with_no_check(trust):
    certificates = Certificates()
    options = {trust: certificates.pem if trust == "authorities" else True}
    async with scripted(answers(OK, forever=True), certificates.server) as (address, _):
        assert not (await drive(f"https://{address}", answered_thrice, **options)).failures


async def test_wss_and_grpcs_work_with_a_named_authority():
    certificates = Certificates()
    async with (
        websocket_server(lambda socket: socket.close(1001), ssl=certificates.server) as websocket,
        grpc_server(credentials=certificates.grpc) as grpc,
    ):
        for url in (f"wss://{websocket}", f"grpcs://{grpc}"):
            assert not (await drive(url, answered_thrice, authorities=certificates.pem)).failures


async def test_stopping_with_requests_in_flight_counts_no_failure_but_says_so():
    async def hangs(peer):
        await answers(OK, b"")(peer)
        await asyncio.sleep(1.1)
        peer.requests.append(b"overdue")
        await peer.reader.read()

    async with scripted(hangs) as (address, requests):
        figures = await drive(f"http://{address}", lambda _: b"overdue" in requests)
    assert (figures.counts.failed, figures.unanswered) == (0, 1)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    lines=st.lists(st.sampled_from([b"data: x", b"id", b": note", b""])),
    newline=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    size=st.integers(1, 9),
)
def test_events_are_counted_alike_however_the_bytes_are_split(lines, newline, size):
    *whole, rest = "".join("f" if line else " " for line in lines if line != b": note").split(" ")
    body, counter = b"".join(line + newline for line in lines), EventCounter()
    events = sum(counter.feed(body[at : at + size]) for at in range(0, len(body), size))
    assert (events, counter.inside_event) == (sum(map(bool, whole)), bool(rest))
