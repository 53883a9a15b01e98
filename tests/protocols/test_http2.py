import random

import pytest
from hpack import Encoder
from hyperframe import frame as h2

from agent.protocols.tracker import MAX_STREAMS
from tests.protocols.http2_peers import ACK, GRPC, PING, WARNING, ask, connect
from tests.protocols.wire import SEEDS, Wire, assert_splits_agree, at_random, with_drain
from tests.support.messages import (
    H2C,
    H2C_ACCEPTED,
    MAX_ID,
    PREFACE,
    SETTINGS,
    ack,
    data,
    fields_of,
    frames,
    goaway,
    grpc_message,
    headers,
)


def request(stream, content_type="text/plain", **how):
    """From a client that takes a GOAWAY at any time."""
    return ask(stream, "POST", content_type=content_type, user_agent="curl/8.0", **how)


@pytest.fixture
def opened(wire):
    return connect(wire)


def name_last_stream(wire):
    assert wire.leave() == WARNING
    assert wire.client(ACK) == b""


def test_without_an_ack_the_second_goaway_comes_after_a_second(opened):
    opened.client(request(1))
    opened.app(headers(1, end=True))
    assert opened.leave() + opened.wait(0.99) == WARNING
    assert opened.wait(0.01) == goaway(1)
    assert opened.out.finished


def test_nothing_is_put_in_before_the_apps_settings(wire):
    wire.client(PREFACE + SETTINGS + request(1))
    assert wire.leave() + wire.wait(5) == b""
    assert wire.app(SETTINGS) == SETTINGS + WARNING


def test_nothing_is_put_inside_a_header_block(opened):
    opened.client(request(1))
    opened.app(h2.HeadersFrame(1, b"\x88", flags=["END_STREAM"]).serialize())
    assert opened.leave() + opened.wait(5) == b""
    rest = h2.ContinuationFrame(1, flags=["END_HEADERS"]).serialize()
    assert opened.app(rest) == rest + WARNING


def test_only_our_own_ack_is_swallowed(opened):
    opened.client(request(1))
    opened.leave()
    others = ack(h2.PingFrame(opaque_data=b"12345678")) + PING
    assert opened.client(others + ACK + ACK) == others + ACK


def test_a_stream_above_the_last_id_never_reaches_the_app_and_its_credit_is_returned(opened):
    opened.client(request(1, end=False))
    name_last_stream(opened)
    sent = len(opened.to_client)
    assert opened.client(request(3, end=False) + data(3, b"abc", padding=2) + data(1, b"x")) == data(1, b"x")
    assert sum(frame.window_increment for frame in frames(opened.to_client[sent:])) == 6
    opened.client(data(1, b"", end=True))
    opened.app(headers(1, end=True))
    assert opened.out.finished and not opened.out.forced


def test_after_a_dropped_block_trailers_pass_only_if_they_cannot_be_misread(opened):
    encoder = Encoder()
    opened.client(request(1, end=False, encoder=encoder) + request(3, end=False, encoder=encoder))
    name_last_stream(opened)
    opened.client(headers(5, [("dropped", "entry")], encoder=encoder))
    safe = headers(1, [("new", "field")], end=True, encoder=encoder)
    assert opened.client(safe) == safe
    (reset,) = frames(opened.client(headers(3, [("dropped", "entry")], end=True, encoder=encoder)))
    assert (type(reset), reset.stream_id, opened.out.forced) == (h2.RstStreamFrame, 3, True)


def test_the_last_stream_id_never_rises(opened):
    opened.client(request(1) + request(3))
    opened.app(goaway(1))
    opened.leave()
    opened.wait(2)
    opened.app(goaway(MAX_ID))
    assert [f.last_stream_id for f in frames(opened.to_client) if isinstance(f, h2.GoAwayFrame)] == [1] * 4
    assert not opened.out.finished
    opened.app(headers(1, end=True))
    assert opened.out.finished


def test_a_promised_stream_keeps_the_connection_open(opened):
    opened.client(request(1))
    opened.app(h2.PushPromiseFrame(1, 2, b"\x82", flags=["END_HEADERS"]).serialize() + headers(1, end=True))
    name_last_stream(opened)
    assert not opened.out.finished
    opened.app(headers(2, end=True))
    assert opened.out.finished


def test_an_upgrade_that_is_accepted_before_its_body_is_tracked(wire):
    wire.client(H2C[:-2])
    wire.app(H2C_ACCEPTED + SETTINGS)
    wire.client(H2C[-2:] + PREFACE + SETTINGS + request(3))
    assert [*wire.tracker.streams] == [1, 3]


def test_a_grpc_stream_ends_after_a_whole_message_even_inside_a_frame(opened):
    first, second = grpc_message(b"first"), grpc_message(b"second")
    opened.client(request(1, GRPC) + request(3, GRPC))
    opened.app(headers(1) + data(1, first + second[:2], padding=3))
    opened.leave()
    opened.end()
    opened.wait(1)
    sent = len(opened.to_app)
    rest, trailers, reset = frames(opened.app(data(1, second[2:] + first) + data(1, first)))
    assert (rest.data, fields_of(trailers)["grpc-status"]) == (second[2:], "14")
    assert ("END_STREAM" in trailers.flags, reset.error_code) == (True, 0)
    for_app = frames(opened.to_app[sent:])
    assert [f.stream_id for f in for_app if isinstance(f, h2.RstStreamFrame)] == [1]
    assert sum(f.window_increment for f in for_app if isinstance(f, h2.WindowUpdateFrame)) == 2 * len(first)
    assert [*opened.tracker.streams] == [3]


def test_a_call_is_no_stream_until_a_second_after_its_reply(opened):
    opened.client(request(1, GRPC))
    opened.end()
    opened.wait(5)
    opened.app(headers(1) + data(1, grpc_message(b"reply")))
    assert opened.wait(0.99) == b""
    assert fields_of(frames(opened.wait(0.01))[0])["grpc-status"] == "14"


@pytest.mark.parametrize("content_type", ["text/event-stream", "application/grpc-web"])
def test_the_type_of_a_request_alone_makes_no_stream(content_type, opened):
    opened.client(request(1, content_type))
    opened.app(headers(1) + data(1, grpc_message(b"reply")))
    assert opened.end() + opened.wait(60) == b""


@pytest.mark.parametrize("draining", [False, True])
def test_past_the_stream_limit_the_connection_is_opaque(draining):
    wire = Wire()
    if draining:
        wire.withdraw()
    block = h2.HeadersFrame(1, b"\x82", flags=["END_HEADERS"]).serialize()
    sent = PREFACE + b"".join(block[:5] + (2 * n + 1).to_bytes(4) + block[9:] for n in range(MAX_STREAMS + 5))
    assert wire.client(sent) == sent
    assert wire.tracker.limit == "streams"


@pytest.mark.parametrize("seed", SEEDS)
def test_any_split_gives_the_same_boundaries_and_output(seed):
    chance, encoder = random.Random(seed), Encoder()
    messages = [grpc_message(chance.randbytes(chance.randrange(40))) for _ in range(8)]
    steps = [
        ("client", PREFACE + SETTINGS + request(1, GRPC, encoder=encoder)),
        ("app", SETTINGS + headers(1)),
    ]
    for number, piece in enumerate(at_random(seed)(b"".join(messages))):
        unary = 2 * number + 3
        steps.append(
            ("client", request(unary, GRPC, end=False, encoder=encoder) + data(unary, b"x", end=True))
        )
        steps.append(("app", data(1, piece, padding=chance.randrange(3)) + headers(unary, end=True)))
    tracker = assert_splits_agree(steps, seed).tracker
    assert [*tracker.streams] == [1] and tracker.replies[1].at_boundary

    wire = assert_splits_agree([*with_drain(steps, chance), ("wait", 5)], seed)
    *replies, trailers, _ = [frame for frame in frames(wire.to_client) if frame.stream_id == 1][1:]
    assert b"".join(frame.data for frame in replies) in [b"".join(messages[:count]) for count in range(9)]
    assert fields_of(trailers)["grpc-status"] == "14"
    last_id = [f.last_stream_id for f in frames(wire.to_client) if isinstance(f, h2.GoAwayFrame)][-1]
    assert max(frame.stream_id for frame in frames(wire.to_app[len(PREFACE) :])) <= last_id


def test_refunds_to_a_flood_of_tiny_refused_frames_are_batched():
    wire = Wire()
    wire.client(PREFACE + request(1))
    wire.app(SETTINGS)
    name_last_stream(wire)
    wire.client(data(3, b"x") * 10_000)
    assert len(wire.to_client) < 14_000
