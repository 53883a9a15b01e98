"""Each kind of stream by itself, with zlib, base64 and json as the client."""

import base64
import json
import random
import struct
import zlib

import pytest

from agent.protocols.streams import compressed
from agent.protocols.streams.kinds import stream_for
from tests.protocols.wire import at_random, bytewise, whole

EVENTS = [b"id: %d\ndata: %b\n\n" % (n, b"x" * 7 * n) for n in range(8)]
WBITS = {b"gzip": 31, b"deflate": 15}


def message(payload, flags=0):
    return struct.pack(">BI", flags, len(payload)) + payload


def read_messages(body):
    found = []
    while body:
        flags, length = struct.unpack_from(">BI", body)
        assert len(body) >= 5 + length
        found.append((flags, body[5 : 5 + length]))
        body = body[5 + length :]
    return found


def flushed(pieces, coding=b"gzip", level=6):
    packer = zlib.compressobj(level, wbits=WBITS[coding])
    return [packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces]


def events(coding=b"gzip"):
    return stream_for(b"GET", b"text/event-stream", coding)


def fed(stream, data):
    stream.feed(data, 0, len(data))
    return stream


def ended_from(cut, stream, body, split):
    """What a client gets when the stream is told to end after `cut` bytes."""
    for piece in split(body[:cut]):
        fed(stream, piece)
    for piece in split(body[cut:]):
        cut += stream.feed_to_boundary(b"?" + piece + b"?", 1, 1 + len(piece)) - 1
    assert stream.at_boundary
    return body[:cut] + stream.ending()


def every_ending(make, pieces):
    """For each place, how many of `pieces` had begun, and what the client gets under any split."""
    body = b"".join(pieces)
    for cut in range(len(body) + 1):
        [ended] = {ended_from(cut, make(), body, split) for split in (whole, bytewise, at_random(cut))}
        yield sum(len(b"".join(pieces[:n])) < cut for n in range(len(pieces))), ended


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_plain_events_end_after_the_one_in_progress(newline):
    sent = [event.replace(b"\n", newline) for event in EVENTS]
    for begun, ended in every_ending(lambda: events(b""), sent):
        assert ended == b"".join(sent[:begun])


@pytest.mark.parametrize("coding", WBITS)
def test_compressed_events_get_a_valid_end(coding):
    for begun, ended in every_ending(lambda: events(coding), flushed(EVENTS, coding)):
        assert zlib.decompress(ended, WBITS[coding]) == b"".join(EVENTS[:begun])


def test_a_flush_inside_an_event_is_no_boundary():
    assert not fed(events(), flushed([b"data: half"])[0]).at_boundary


def test_the_flush_mark_inside_a_block_is_no_boundary():
    [stored] = flushed([b":\0\0\xff\xff\ndata: 1\n\n"], level=0)
    assert not fed(events(), stored[: stored.index(b":") + 5]).at_boundary


def test_an_event_larger_than_a_step_is_followed():
    event = b"data: %b\n\n" % random.Random(1).randbytes(200_000).hex().encode()
    [sent] = flushed([event])
    assert zlib.decompress(sent + fed(events(), sent).ending(), 31) == event


@pytest.mark.parametrize(
    "sent",
    [b"not gzip at all", zlib.compress(EVENTS[0], wbits=31), flushed([b"\n" * 2 * compressed.MAX_BURST])[0]],
    ids=["damaged", "ended by the app", "too much to inflate"],
)
def test_a_compressed_stream_that_cannot_be_followed_is_left_alone(sent):
    stream = fed(events(), sent)
    assert not stream.may_end and not stream.at_boundary
    assert stream.feed_to_boundary(b"\xff\xff", 0, 2) == 2


def test_only_so_many_compressed_streams_are_followed_at_once():
    streams = [events() for _ in range(compressed.MAX_FOLLOWED + 1)]
    assert streams[0].may_end and not streams[-1].may_end
    del streams[0]
    assert events().may_end


PAYLOADS = [b"m" * size for size in (3, 0, 1, 20, 2, 9)]


def test_grpc_web_ends_with_status_14():
    sent = [message(payload) for payload in PAYLOADS]
    for begun, ended in every_ending(lambda: stream_for(b"POST", b"application/grpc-web+proto"), sent):
        *replies, (flags, trailers) = read_messages(ended)
        assert replies == [(0, payload) for payload in PAYLOADS[:begun]]
        assert flags == 0x80 and trailers.startswith(b"grpc-status: 14\r\n")


def test_grpc_web_text_ends_with_status_14():
    sent = [base64.b64encode(message(payload)) for payload in PAYLOADS]
    for begun, ended in every_ending(lambda: stream_for(b"POST", b"application/grpc-web-text"), sent):
        decoded = b"".join(base64.b64decode(ended[i : i + 4]) for i in range(0, len(ended), 4))
        *replies, (flags, trailers) = read_messages(decoded)
        assert replies == [(0, payload) for payload in PAYLOADS[:begun]]
        assert flags == 0x80 and trailers.startswith(b"grpc-status: 14\r\n")


def test_connect_ends_as_unavailable():
    sent = [message(payload) for payload in PAYLOADS]
    for begun, ended in every_ending(lambda: stream_for(b"POST", b"application/connect+json"), sent):
        *replies, (flags, end) = read_messages(ended)
        assert len(replies) == begun
        assert flags == 2 and json.loads(end)["error"]["code"] == "unavailable"


def test_a_call_may_end_only_between_its_first_reply_and_its_own_status():
    stream = stream_for(b"POST", b"application/grpc-web")
    assert not stream.may_end
    assert fed(stream, message(b"reply")).may_end
    assert not fed(stream, message(b"grpc-status: 0\r\n", 0x80)).may_end
    assert not stream.at_boundary


def test_text_that_is_not_base64_is_left_alone():
    stream = fed(stream_for(b"POST", b"application/grpc-web-text"), base64.b64encode(message(b"a")) + b"<p>!")
    assert not stream.may_end and not stream.at_boundary


@pytest.mark.parametrize(
    "response",
    [
        (b"POST", b"text/event-stream"),
        (b"GET", b"text/plain"),
        (b"POST", b"application/grpc-web", b"gzip"),
        (b"POST", b"application/json"),
    ],
)
def test_other_responses_are_no_streams(response):
    assert stream_for(*response) is None


def test_a_content_type_is_read_as_apps_write_it():
    assert stream_for(b"GET", b" Text/Event-Stream; charset=utf-8", b"GZIP")
