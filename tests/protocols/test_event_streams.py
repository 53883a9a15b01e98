import http.client
import io
import random
import zlib
from types import SimpleNamespace

import pytest

from agent.protocols.http1.stream_ending import PAUSE_BEFORE_DROP
from tests.protocols.test_streams import flushed, message, read_messages
from tests.protocols.wire import SEEDS, Wire, assert_splits_agree, at_random
from tests.support.messages import EVENTS, GET, chunks

END = b"0\r\n\r\n"
UNCHUNKED = b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
GZIPPED = EVENTS.replace(b"\r\n\r\n", b"\r\nContent-Encoding: gzip\r\n\r\n")
CALL = b"POST /a.B/C HTTP/1.1\r\nContent-Length: 0\r\n\r\n"
GRPC_WEB = EVENTS.replace(b"text/event-stream; charset=utf-8", b"application/grpc-web+proto")


def body_as_read_by_a_client(raw):
    """Raises if the body has no proper end."""
    with http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(raw))) as response:
        response.begin()
        return response.read()


def start(wire, content):
    wire.client(GET)
    wire.app(EVENTS + content)
    wire.leave()


@pytest.mark.parametrize(
    "sent", [b"", b"data: 1\n\n", b"data: 1\r\n\r\n", b"data: 1\r\r", b"data: 1\n\n: ping\n"]
)
def test_between_events_a_stream_ends_at_once(sent, wire):
    start(wire, chunks(sent) if sent else b"")
    assert wire.end() == END
    assert wire.client(GET) == b""
    assert wire.out.finished and not wire.out.forced


def test_an_event_that_ends_inside_a_chunk_is_the_last(wire):
    start(wire, chunks(b"data: 1\n: not yet\n"))
    assert wire.end() == b""
    assert wire.app(chunks(b"data: 2\n\ndata: 3\n\n")) == chunks(b"data: 2\n\n") + END


def test_a_stream_without_chunks_ends_by_the_fin(wire):
    wire.client(GET)
    wire.app(UNCHUNKED + b"data")
    wire.end()
    assert wire.app(b": 1\n\ndata: 2\n\n") == b": 1\n\n"
    assert wire.out.finished


def test_a_stream_that_the_app_cuts_gets_no_proper_end(wire):
    start(wire, chunks(b"data"))
    wire.end()
    wire.hang_up()
    assert wire.out.forced
    with pytest.raises(http.client.IncompleteRead):
        body_as_read_by_a_client(wire.to_client)


@pytest.mark.parametrize(
    ("request_head", "response_head"),
    [
        (b"POST / HTTP/1.1\r\n\r\n", EVENTS),
        (GET, EVENTS.replace(b"Transfer-Encoding: chunked", b"Content-Length: 99")),
        (GET, EVENTS.replace(b"event-stream", b"plain")),
    ],
    ids=["a POST", "of known length", "another type"],
)
def test_other_responses_are_never_ended(request_head, response_head, wire):
    wire.client(request_head)
    wire.app(response_head)
    assert wire.leave() + wire.end() + wire.wait(60) == b""
    assert not wire.out.finished


@pytest.mark.parametrize("seed", SEEDS)
def test_any_split_ends_on_the_same_whole_event(seed):
    chance = random.Random(seed)
    newline = chance.choice([b"\n", b"\r\n"])
    events = [
        b"id: %d%bdata: %b%b" % (n, newline, b"x" * chance.randrange(30), newline * 2) for n in range(12)
    ]
    body = chunks(*at_random(seed)(b"".join(events)))
    cut = chance.randrange(len(body) // 2)
    steps = [("client", GET), ("app", EVENTS + body[:cut]), ("leave",), ("end",), ("app", body[cut:] + END)]
    received = body_as_read_by_a_client(assert_splits_agree(steps, seed).to_client)
    assert received in [b"".join(events[:count]) for count in range(13)]


@pytest.mark.parametrize("seed", range(10))
def test_any_split_gives_a_gzipped_stream_the_same_valid_end(seed):
    events = [b"data: %d\n\n" % (n**9) for n in range(12)]
    body = chunks(*at_random(seed)(b"".join(flushed(events))))
    cut = random.Random(seed).randrange(len(body) // 2)
    steps = [("client", GET), ("app", GZIPPED + body[:cut]), ("end",), ("app", body[cut:])]
    received = zlib.decompress(body_as_read_by_a_client(assert_splits_agree(steps, seed).to_client), 31)
    assert received in [b"".join(events[:count]) for count in range(13)]


def test_a_stream_that_finds_no_boundary_is_not_held_back(wire):
    wire.client(GET)
    first, second = flushed([b"data: 1", b"\n\ndata: 2"])
    wire.app(GZIPPED + chunks(first))
    assert wire.end() + wire.app(chunks(second)) == chunks(second)
    assert not wire.out.finished


def test_an_endless_event_is_passed_on_as_it_comes():
    wire = Wire()
    start(wire, chunks(b"data: "))
    wire.end()
    assert len(wire.app(b"%x\r\n%b" % (2**30, b"x" * 300_000))) > 300_000 - 64 * 1024


def test_a_call_is_ended_once_it_has_outlived_a_reply(wire):
    wire.client(CALL)
    wire.app(GRPC_WEB)
    assert wire.end() + wire.wait(5) == b""
    assert not wire.tracker.may_never_end
    wire.app(chunks(message(b"one"), message(b"two")[:3]))
    assert wire.tracker.may_never_end
    wire.wait(1)
    wire.app(chunks(message(b"two")[3:] + message(b"three")))
    *replies, (flags, trailers) = read_messages(body_as_read_by_a_client(wire.to_client))
    assert replies == [(0, b"one"), (0, b"two")]
    assert flags == 0x80 and b"grpc-status: 14" in trailers
    assert wire.out.finished and not wire.out.forced


def test_an_ordinary_call_keeps_its_own_status(wire):
    reply, status = chunks(message(b"one")), chunks(message(b"grpc-status: 0\r\n", 0x80))
    wire.client(CALL)
    wire.end()
    assert wire.app(GRPC_WEB + reply) + wire.wait(0.9) == GRPC_WEB + reply
    assert wire.app(status) + wire.wait(5) + wire.app(END) == status + END


def test_an_abrupt_end_drops_the_stream_once_the_client_has_the_last_event(wire):
    wire.agree(stream_end="abrupt")
    start(wire, chunks(b"data: 1"))
    wire.end()
    assert wire.app(chunks(b"\n\ndata: 2\n\n", b"data: 3\n\n")) == chunks(b"\n\n")
    wire.out.delivered_at = 3
    assert wire.wait(3) + wire.app(END) == b""
    assert not wire.out.finished
    assert wire.wait(PAUSE_BEFORE_DROP) == b""
    assert wire.out.finished and not wire.out.forced and not wire.out.by_reset


@pytest.mark.parametrize("app_goes", [False, True])
def test_without_chunks_an_abrupt_end_takes_a_reset(app_goes, wire):
    wire.agree(stream_end="abrupt")
    wire.client(GET)
    wire.app(UNCHUNKED + b"data: 1\n\n")
    wire.end()
    wire.hang_up() if app_goes else wire.wait(PAUSE_BEFORE_DROP)
    assert wire.out.finished and wire.out.by_reset and not wire.out.forced


def test_a_call_is_never_ended_abruptly(wire):
    wire.agree(stream_end="abrupt")
    wire.client(CALL)
    wire.app(GRPC_WEB + chunks(message(b"one")))
    assert (wire.end() + wire.wait(1)).endswith(END)


def test_a_stream_that_is_being_ended_cannot_go_back_to_being_watched(wire):
    start(wire, chunks(b"data: 1"))
    wire.end()
    wire.resume()
    assert wire.app(chunks(b"\n\n")) == chunks(b"\n\n") + END
