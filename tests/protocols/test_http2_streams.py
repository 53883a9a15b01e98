"""Streams inside HTTP/2: how they are recognised and ended, and what that costs."""

import json
import random
import sys
import zlib

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import ResponseReceived, TrailersReceived
from h2.settings import SettingCodes
from hpack import Encoder
from hyperframe import frame as h2

from agent.protocols.http2.fields import TABLE_ENTRIES
from agent.protocols.tracker import Request
from tests.protocols.http2_peers import (
    ACK,
    GRPC,
    SETTINGS_ACK,
    answer,
    ask,
    connect,
    reset,
    settings,
    window_update,
)
from tests.protocols.wire import Wire, assert_splits_agree, with_drain
from tests.support.messages import PREFACE, SETTINGS, data, fields_of, frames, goaway, grpc_message, headers

EVENTS, CONNECT = "text/event-stream; charset=utf-8", "application/connect+proto"
EVENT, MESSAGE = b"data: 1\n\n", grpc_message(b"reply")
INTERNAL_ERROR, CANCEL = 2, 8


def call(stream, content_type=GRPC):
    return ask(stream, "POST", end=False, content_type=content_type) + data(stream, MESSAGE, end=True)


def body(wire, stream):
    """What the client has had of a stream, and whether that ended properly."""
    parts = [f for f in frames(wire.to_client) if f.stream_id == stream and isinstance(f, h2.DataFrame)]
    return b"".join(f.data for f in parts), any("END_STREAM" in f.flags for f in parts)


def flushed(deflater, content):
    return deflater.compress(content) + deflater.flush(zlib.Z_SYNC_FLUSH)


def lines_run(action):
    """Counts work in a way that a busy machine does not change."""
    count = 0

    def tally(*_):
        nonlocal count
        count += 1
        return tally

    earlier = sys.gettrace()
    sys.settrace(tally)
    try:
        action()
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize("huffman", [True, False])
def test_an_event_stream_ends_after_a_whole_event(huffman, wire):
    connect(wire).client(ask(1))
    block = Encoder().encode([(":status", "200"), ("content-type", EVENTS)], huffman=huffman)
    wire.app(h2.HeadersFrame(1, block[:9], flags=["PADDED"], pad_length=2).serialize())
    wire.app(h2.ContinuationFrame(1, block[9:], flags=["END_HEADERS"]).serialize() + data(1, EVENT[:4]))
    assert wire.tracker.may_never_end
    assert wire.leave() + wire.end() == b""
    assert wire.app(data(1, EVENT[4:] + EVENT, padding=2)).endswith(goaway(1))
    assert body(wire, 1) == (EVENT, True)
    assert reset(1, CANCEL) in wire.to_app
    assert wire.out.finished and not wire.out.forced


def test_an_abrupt_end_is_a_reset_after_a_whole_event(wire):
    wire.agree(stream_end="abrupt")
    connect(wire).client(ask(1))
    wire.app(answer(1, EVENTS) + data(1, EVENT[:4]))
    wire.end()
    assert wire.app(data(1, EVENT[4:] + EVENT)) == data(1, EVENT[4:]) + reset(1, INTERNAL_ERROR)


@pytest.mark.parametrize(
    ("request_", "head"),
    [
        (ask(1, "POST"), answer(1, EVENTS)),
        (call(1, "application/json"), answer(1, EVENTS)),
        (ask(1), answer(1, EVENTS, status="500")),
        (ask(1), answer(1, EVENTS, content_length="99")),
        (ask(1), answer(1, "text/plain", x_accepts=EVENTS)),
    ],
    ids=["bodiless POST", "POST", "error", "sized", "another field"],
)
def test_what_only_resembles_an_event_stream_is_left_alone(request_, head, wire):
    connect(wire).client(request_)
    wire.app(head + data(1, EVENT))
    assert wire.end() + wire.wait(60) == b""


@pytest.mark.parametrize("indexed_earlier", [False, True])
@pytest.mark.parametrize(("coding", "bits"), [("gzip", 31), ("deflate", 15)])
def test_a_compressed_event_stream_ends_with_its_checksum(coding, bits, indexed_earlier, wire):
    encoder, deflater = Encoder(), zlib.compressobj(wbits=bits)
    connect(wire).client(ask(1) + ask(3))
    if indexed_earlier:
        wire.app(answer(1, content_encoding=coding, end=True, encoder=encoder))
    wire.app(answer(3, EVENTS, content_encoding=coding, encoder=encoder) + data(3, flushed(deflater, EVENT)))
    wire.end()
    content, ended = body(wire, 3)
    assert (zlib.decompress(content, bits), ended) == (EVENT, True)


@pytest.mark.parametrize(
    ("content", "ends"), [(EVENT, True), (b"\x0b\x04\x80" + EVENT, False), (b":\0\n\n", False)]
)
def test_events_behind_unknown_fields_are_ended_only_if_they_are_text(content, ends, wire):
    encoder = Encoder()
    connect(wire).client(ask(1) + ask(3))
    wire.app(answer(1, server="a", end=True, encoder=encoder))
    wire.app(answer(3, EVENTS, server="a", encoder=encoder) + data(3, content))
    wire.end()
    assert body(wire, 3) == (content, ends)


@pytest.mark.parametrize("seed", range(4))
def test_every_stream_is_told_apart_however_the_table_moves(seed):
    chance, encoder, wire = random.Random(seed), Encoder(), connect(Wire())
    for stream in range(1, 2 * TABLE_ENTRIES, 2):
        is_stream = chance.random() < (0.5 if seed % 2 else 0.01)
        if chance.random() < 0.02:
            encoder.header_table_size = chance.choice([0, 100, 4096])
        ids = {f"id{n}": str(chance.random()) for n in range(chance.randrange(4))}
        wire.client(ask(stream))
        wire.app(answer(stream, EVENTS if is_stream else "text/plain", encoder=encoder, **ids))
        assert wire.tracker.may_never_end == is_stream
        wire.app(data(stream, b"", end=True))


def test_a_connect_stream_ends_as_unavailable(wire):
    connect(wire).client(call(1, CONNECT))
    wire.app(answer(1, CONNECT) + data(1, MESSAGE))
    assert wire.end() + wire.wait(0.9) == b""
    wire.wait(0.2)
    content, ended = body(wire, 1)
    last = content.removeprefix(MESSAGE)
    assert (last[0], json.loads(last[5:])["error"]["code"], ended) == (2, "unavailable", True)


def test_a_grpc_web_stream_ends_with_its_status_in_the_body(wire):
    connect(wire).client(call(1, "application/grpc-web+proto"))
    wire.app(answer(1, "application/grpc-web+proto") + data(1, MESSAGE))
    wire.end()
    wire.wait(1)
    content, ended = body(wire, 1)
    assert content.startswith(MESSAGE + b"\x80") and b"grpc-status: 14\r\n" in content and ended


def test_grpc_is_ended_on_a_connection_that_began_with_something_else(wire):
    connect(wire).client(ask(1) + call(3))
    wire.app(answer(3, GRPC) + data(3, MESSAGE))
    assert fields_of(frames(wire.end() + wire.wait(1))[0])["grpc-status"] == "14"


@pytest.mark.parametrize("narrow", [0, 1], ids=["connection", "stream"])
def test_an_ending_waits_for_room_in_both_windows(narrow, wire):
    connect(wire, settings(initial_window_size=100)).client(call(1, CONNECT) + ask(3))
    wire.client(window_update(3, 70_000) + window_update(1, 1000) * (not narrow))
    wire.app(answer(1, CONNECT) + data(1, grpc_message(bytes(90))) + answer(3))
    wire.app(data(3, bytes(16_358)) * 4 * (not narrow))
    assert wire.end() + wire.wait(5) == b""
    wire.client(window_update(narrow, 100))
    assert body(wire, 1)[1]


def test_the_window_that_an_ending_used_is_never_overdrawn_by_the_app(wire):
    connect(wire).client(call(1, CONNECT) + ask(3))
    wire.app(answer(1, CONNECT) + data(1, MESSAGE) + answer(3))
    wire.end()
    wire.wait(1)
    ours = len(body(wire, 1)[0]) - len(MESSAGE)
    download = random.Random(0).randbytes(65_535 - len(MESSAGE))
    wire.app(b"".join(data(3, download[n : n + 16_384], end=n > 40_000) for n in range(0, 65_535, 16_384)))
    assert body(wire, 3) == (download[:-ours], False)
    assert wire.client(window_update(0, 1000)) == window_update(0, 1000 - ours)
    assert body(wire, 3) == (download, True)


def test_only_streams_that_began_in_time_are_ended(wire):
    connect(wire)
    for stream in (1, 3):
        wire.client(call(stream))
        wire.app(headers(stream) + data(stream, MESSAGE))
        wire.wait(100)
    wire.agree(stream_grace="auto", timeout=150)
    wire.end()
    wire.wait(5)
    assert [*wire.tracker.streams] == [3]
    wire.last_call()
    assert not wire.tracker.streams


def test_the_oldest_request_is_named_as_far_as_it_is_known(wire):
    connect(wire).client(ask(1, path="/report?token=secret"))
    wire.wait(3)
    wire.client(call(3, "application/json"))
    assert wire.tracker.oldest_request == Request("GET", "/report", 0)
    wire.app(headers(1, end=True))
    assert wire.tracker.oldest_request == Request(None, None, 3)


def test_only_unanswered_gets_of_a_declared_path_are_long_polls(wire):
    wire.context.long_poll_paths = (b"/poll",)
    connect(wire).client(ask(1, path="/poll?a") + ask(3, path="/poll?b") + ask(5, "POST", "/poll") + ask(7))
    wire.app(answer(3))
    assert wire.end() + wire.wait(5) == reset(1, INTERNAL_ERROR)
    assert not wire.out.forced


def test_calls_that_reach_the_deadline_get_status_14_and_count_as_forced(wire):
    wire.agree(deadline=10)
    connect(wire).client(call(1) + call(3) + call(5))
    wire.app(headers(3) + headers(5) + data(5, MESSAGE[:7]))
    wire.leave()
    wire.client(ACK)
    assert wire.end() + wire.wait(9.7) == b""
    ends = [fields_of(f) for f in frames(wire.wait(0.2)) if isinstance(f, h2.HeadersFrame)]
    assert [(end.get(":status"), end["grpc-status"]) for end in ends] == [("503", "14"), *[(None, "14")] * 2]
    assert wire.out.finished and wire.out.forced


def test_a_response_that_may_not_be_grpc_is_not_made_to_look_complete(wire):
    wire.agree(deadline=10)
    connect(wire).client(call(1) + ask(3) + ask(5))
    wire.app(headers(1) + data(1, b"plain text") + headers(3) + data(3, b"", end=True) + headers(5))
    wire.leave()
    wire.client(ACK)
    assert wire.end() + wire.wait(10) == b""


@pytest.mark.parametrize("answered", [True, False])
@pytest.mark.parametrize("sizes", [[0], [100], [0, 8192], [8192]])
def test_a_client_that_resized_its_table_can_read_our_status(sizes, answered, wire):
    client = H2Connection(H2Configuration(header_encoding="ascii"))
    client.initiate_connection()
    head = [(":method", "POST"), (":scheme", "http"), (":path", "/"), (":authority", "a")]
    client.send_headers(1, [*head, ("content-type", GRPC)])
    wire.client(client.data_to_send())
    client.receive_data(wire.app(SETTINGS + SETTINGS_ACK + answer(1, GRPC) * answered))
    for size in sizes:
        client.update_settings({SettingCodes.HEADER_TABLE_SIZE: size})
        wire.client(client.data_to_send())
        client.receive_data(wire.app(SETTINGS_ACK))
    wire.agree(deadline=10)
    (ending,) = [f for f in frames(wire.leave() + wire.wait(10)) if isinstance(f, h2.HeadersFrame)]
    event = client.receive_data(ending.serialize())[0]
    assert isinstance(event, TrailersReceived if answered else ResponseReceived)
    assert dict(event.headers)["grpc-status"] == "14"
    assert (ending.data[0] & 0xE0 == 0x20) == (min(sizes) < 4096)


def test_a_table_size_that_the_app_has_confirmed_is_not_repeated(wire):
    connect(wire, settings(header_table_size=0)).client(call(1))
    wire.app(h2.HeadersFrame(1, b"\x20\x88", flags=["END_HEADERS"]).serialize() + data(1, MESSAGE))
    assert frames(wire.end() + wire.wait(1))[0].data[0] == 0x10


@pytest.mark.parametrize("ordered", [False, True])
def test_a_read_in_a_drain_costs_the_same_with_5000_streams_as_with_one(ordered):
    def work(count):
        wire, request, reply = connect(Wire()), ask(1, "POST", end=False, content_type=GRPC), headers(1)
        for stream in range(1, 2 * count, 2):
            wire.client(request[:5] + stream.to_bytes(4) + request[9:])
            wire.app(reply[:5] + stream.to_bytes(4) + reply[9:] + data(stream, MESSAGE))
        wire.leave()
        wire.client(ACK)
        if ordered:
            wire.end()
        frame = data(1, MESSAGE)
        return lines_run(lambda: (wire.app(frame), wire.client(frame)))

    assert work(5000) == work(1)


def test_a_run_of_small_frames_passes_a_drain_in_bulk():
    wire, rows = connect(Wire()), data(1, b"row") * 1000
    wire.client(ask(1))
    wire.app(answer(1))
    watched = lines_run(lambda: wire.app(rows))
    wire.leave()
    assert lines_run(lambda: wire.app(rows)) < 3 * watched


def test_the_inside_of_a_frame_may_pass_unseen_unless_it_is_followed():
    wire = connect(Wire())
    wire.client(ask(1) + ask(3))
    wire.app(answer(1) + answer(3, EVENTS) + data(1, bytes(1000), end=True)[:109])
    assert wire.tracker.skippable(False) == 900
    wire.tracker.skip(False, 900)
    wire.app(data(3, EVENT)[:-1])
    assert wire.tracker.skippable(False) == 0 and [*wire.tracker.streams] == [3]


@pytest.mark.parametrize("seed", range(8))
def test_any_split_ends_the_streams_alike(seed):
    encoder, deflater = Encoder(), zlib.compressobj(wbits=31)
    heads = answer(1, EVENTS, encoder=encoder) + answer(3, EVENTS, content_encoding="gzip", encoder=encoder)
    steps = [
        ("client", PREFACE + SETTINGS + ask(1) + ask(3) + call(5, CONNECT)),
        ("app", SETTINGS + heads + answer(5, CONNECT, encoder=encoder)),
        *[("app", data(1, EVENT) + data(3, flushed(deflater, EVENT)) + data(5, MESSAGE)) for _ in range(4)],
    ]
    wire = assert_splits_agree([*with_drain(steps, random.Random(seed)), ("wait", 5)], seed)
    assert [body(wire, stream)[1] for stream in (1, 3, 5)] == [True] * 3
    assert not zlib.decompress(body(wire, 3)[0], 31).replace(EVENT, b"")
