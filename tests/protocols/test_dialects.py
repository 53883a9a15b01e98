"""Dialects count a WebSocket's open calls rightly, or make the socket unknown.

`websocket_captures.json` holds what a TCP relay saw between real npm libraries, in base64, and at each step
named "open" the number of calls that the test program had open. The clients were graphql-ws 6.4,
subscriptions-transport-ws 0.11, socket.io 4.8 (upgrading from polling), tRPC 11.25, rpc-websockets 10.0,
phoenix 1.8 and @microsoft/signalr 11.0. The servers were the same libraries' own, except that those of
Phoenix and SignalR, which npm does not have, were written by hand.
"""

import base64
import gc
import itertools
import json
import random
import tracemalloc
import zlib
from pathlib import Path

import pytest

from agent.protocols.tracker import Context
from agent.protocols.websocket import inflater
from agent.protocols.websocket.messages import END_BYTES, MAX_WHOLE_BYTES
from tests.protocols.chat import Chat
from tests.protocols.wire import Wire, at_random
from tests.support.dialects import SCRIPTS, UNKNOWN, compact
from tests.support.messages import ws

CAPTURES = json.loads(Path(__file__).with_name("websocket_captures.json").read_text())
each_dialect = pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
compressed_or_not = pytest.mark.parametrize("compressed", [False, True], ids=["plain", "compressed"])


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


@pytest.mark.parametrize("name", CAPTURES)
def test_the_calls_of_real_libraries_are_counted(name, wire):
    chat = Chat.__new__(Chat)
    chat.wire = wire
    for step, value in CAPTURES[name]:
        if step == "open":
            assert chat.open_calls == value
        else:
            getattr(wire, step)(base64.b64decode(value))


@each_dialect
@compressed_or_not
def test_a_cut_at_any_byte_changes_no_count(script, compressed):
    for cut in range(1, 330):
        wire = Wire(lambda data, cut=cut: [piece for piece in (data[:cut], data[cut:]) if piece])
        chat = Chat(script, wire, compressed=compressed)
        chat.call(1, noise(140))
        chat.call(2, fragments=3)
        chat.app(script.news)
        assert chat.open_calls == 2
        chat.answer(2, noise(140), fragments=2)
        assert chat.open_calls == 1
        chat.answer(1)
        assert chat.open_calls == 0


@each_dialect
@compressed_or_not
@pytest.mark.parametrize("size", [400, 600, 5000, MAX_WHOLE_BYTES - 200, MAX_WHOLE_BYTES, 300_000])
def test_an_id_is_found_beside_a_long_payload(script, compressed, size):
    chat = Chat(script, Wire(at_random(size)), compressed=compressed)
    chat.call(1234, noise(size), fragments=2)
    is_too_long = script is SCRIPTS["signalr"] and size >= MAX_WHOLE_BYTES
    assert chat.open_calls == (None if is_too_long else 1)
    chat.answer(1234, noise(size))
    assert chat.open_calls == (None if is_too_long else 0)


@pytest.mark.parametrize("padding", range(100, 150))
def test_an_id_at_the_edge_of_the_bytes_that_are_read_is_not_taken_for_a_shorter_one(padding):
    chat = Chat(SCRIPTS["json-rpc"])
    for number in (1, 12, 123):
        chat.call(number)
    chat.app(compact({"error": "x" * padding, "id": 123, "meta": [noise(1000)]}))
    assert [*chat.wire.tracker.dialect.calls] == [(True, 1), (True, 12)]


@pytest.mark.parametrize("unseen", range(200_000, 200_004))
def test_the_middle_of_a_long_message_may_pass_unseen(unseen):
    chat = Chat(SCRIPTS["json-rpc"])
    tracker, frame = chat.wire.tracker, chat.framers["client"](chat.script.call(7, noise(300_000)))
    chat.wire.client(frame[:70_000])
    assert tracker.skippable(True) == len(frame) - 70_000 - END_BYTES
    tracker.skip(True, unseen)
    chat.wire.client(frame[70_000 + unseen :])
    assert [*tracker.dialect.calls] == [(True, 7)]


def test_batches_and_calls_from_the_app_are_counted():
    chat = Chat(SCRIPTS["json-rpc"])
    chat.client(f"[{chat.script.call(1, '')},{chat.script.call(2, '')}]")
    chat.app(chat.script.call(1, ""))
    assert chat.open_calls == 3
    chat.app(f"[{chat.script.answer(2, '')},{chat.script.answer(1, '')}]".encode())
    assert chat.wire.tracker.waiting_for == "1 JSON-RPC call is open"
    chat.client(chat.script.answer(1, ""))
    assert chat.open_calls == 0


@pytest.mark.parametrize("version", ["", '"jsonrpc":"2.0",'])
def test_a_call_and_its_answer_match_however_each_is_spelled(version):
    chat = Chat(SCRIPTS["trpc"])
    calls = ['{%s"id":7,"method":"query"}', '{"id":7,%s"method":"query"}', '{%s"method": "query", "id": 7}']
    answers = ['{%s"id":7,"result":1}', '{"id":7,%s"error":{}}', '{%s"result": 1, "id": 7}']
    for call, answer in itertools.product(calls, answers):
        chat.client(call % version)
        chat.app(answer.replace("7", '"7"') % version)
        assert chat.open_calls == 1
        chat.app(answer % version)
        assert chat.open_calls == 0


def test_a_trpc_subscription_with_a_number_as_its_id_is_no_call():
    chat = Chat(SCRIPTS["trpc"])
    chat.client('{"id":1,"method":"subscription","params":{"path":"tick"}}')
    chat.client('{"id":1,"method":"subscription.stop"}')
    assert chat.open_calls == 0


def test_a_socket_io_call_ends_only_with_its_last_attachment():
    chat = Chat(SCRIPTS["socket.io"])
    chat.call(1)
    chat.app('462-1[{"_placeholder":true,"num":0},{"_placeholder":true,"num":1}]')
    chat.app(b"one")
    assert chat.open_calls == 1
    chat.app(b"two")
    assert chat.open_calls == 0


@pytest.mark.parametrize(
    ("query", "name", "is_call"),
    [
        ("{ user { id } subscription { plan } }", None, True),
        ("query subscription { a }", None, True),
        ('# subscription {\nmutation { a(b: "} subscription {") }', None, True),
        ('mutation { a(b: """ " } subscription { """) }', None, True),
        ("subscription A { a } mutation B { b }", "B", True),
        ("mutation B { b } subscription A($c: In = {d: 1}) { a }", "A", False),
        ("fragment F on T { a }\nsubscription{ ...F }", None, False),
    ],
)
def test_a_graphql_subscription_is_told_from_a_call(query, name, is_call):
    chat = Chat(SCRIPTS["graphql-transport-ws"])
    chat.client(compact({"id": "1", "type": "subscribe", "payload": {"query": query, "operationName": name}}))
    assert chat.open_calls == is_call


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *[(name, message) for name in SCRIPTS for message in ("", "hello", "[" * 5000, b"\x93\x01\xa0\x80")],
        ("json-rpc", compact({"params": noise(200_000), "id": 1, "meta": {"a": noise(2000)}, "b": []})),
        ("json-rpc", compact([{"method": "pay", "params": noise(200_000), "id": 1}])),
        ("json-rpc", '{"method":"pay","id":[1]}'),
        ("json-rpc", compact({"method": "pay", "id": noise(1000)})),
        ("json-rpc", '[{"method":"pay","id":1},{"method":"pay","id":1}]'),
        ("json-rpc", '{"id":1,"progress":50}'),
        ("graphql-ws", '{"type":"upload","id":"1"}'),
        ("signalr", '{"type":1,"invocationId":"1"}'),
        ("signalr", '{"type":12}\x1e'),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_surprise_makes_the_socket_unknown_and_is_no_evidence(name, message):
    chat = Chat(SCRIPTS[name])
    chat.wire.wait(60)
    chat.client(message)
    chat.drain()
    chat.feed_for(15)
    assert (chat.open_calls, chat.verdict) == (None, "open")


def test_a_surprise_from_the_app_does_not_forget_an_old_call():
    chat = Chat(SCRIPTS["trpc"])
    chat.call(1)
    chat.wire.wait(60)
    chat.app("surprise")
    chat.drain()
    chat.wire.wait(15)
    assert chat.verdict == "open"


def memory_kept_by(make):
    gc.collect()
    tracemalloc.start()
    try:
        kept = make()  # noqa: F841
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["socket.io", "phoenix"])
def test_100_000_calls_that_are_never_answered_take_bounded_memory(name):
    chat = Chat(SCRIPTS[name])
    call = chat.script.call(777, "").encode()
    texts = (call.replace(b"777", b"%d" % number) for number in range(100_000))
    frames = [b"\x81%c\0\0\0\0%b" % (0x80 | len(text), text) for text in texts]
    chat.wire.tracker.from_client(b"".join(frames[:99_000]))
    assert memory_kept_by(lambda: chat.wire.tracker.from_client(b"".join(frames[99_000:]))) < 4096
    assert chat.open_calls == (None if name == "socket.io" else 8)
    chat.drain()
    chat.feed_for(15)
    assert chat.verdict == "open"


def test_a_message_that_inflates_without_end_makes_the_socket_unknown():
    chat = Chat(SCRIPTS["socket.io"], compressed=True)
    chat.call(1, "0" * 10_000_000)
    assert chat.open_calls is None


def test_past_the_budget_a_compressed_socket_is_read_until_it_refers_to_forgotten_text(monkeypatch):
    monkeypatch.setattr(inflater, "MAX_KEPT_STREAMS", 0)
    chat = Chat(SCRIPTS["phoenix"], compressed=True)
    for _ in range(200):
        chat.client(chat.script.heartbeat[0])
    assert chat.open_calls == 0
    chat.call(1, noise(2000))
    chat.call(2, noise(2000))
    assert chat.open_calls is None


def past_the_budget(script, monkeypatch, *, with_call):
    """A compressed socket whose app has just referred to text that the agent had to forget."""
    monkeypatch.setattr(inflater, "MAX_KEPT_STREAMS", 0)
    limits = []
    chat = Chat(script, Wire(context=Context(note_limit=limits.append)), compressed=True)
    chat.wire.wait(60)
    if with_call:
        chat.call(1)
    chat.answer(98, noise(2000))
    for padding in ("", noise(2000), noise(2000)):
        chat.app(script.news.replace("tick", f"tick{padding}").replace('"data":1', f'"data":"{padding}"'))
    assert limits == ["compressed_websockets"]
    return chat


@each_dialect
@pytest.mark.parametrize("call_comes_first", [True, False])
def test_past_the_budget_a_call_beside_a_feed_keeps_all_of_its_time(script, call_comes_first, monkeypatch):
    chat = past_the_budget(script, monkeypatch, with_call=call_comes_first)
    if not call_comes_first:
        chat.call(1)
    chat.drain()
    chat.feed_for(13)
    chat.wire.last_call()
    chat.feed_for(5)
    assert chat.answer(1)
    chat.feed_for(1)
    assert chat.verdict == "unsure"


@each_dialect
def test_past_the_budget_a_client_with_heartbeats_and_no_recent_call_leaves_at_once(script, monkeypatch):
    chat = past_the_budget(script, monkeypatch, with_call=True)
    for _ in range(21):
        chat.feed_for(1)
        chat.client(script.heartbeat[0])
    chat.drain()
    chat.wire.wait(0.06)
    assert chat.verdict == "clean"


@pytest.mark.parametrize(
    "first", ["hello", '{"type":"join"}', '{"method":"join"}', b"\0\1", '{"protocol":"messagepack"}\x1e']
)
def test_a_socket_with_another_first_message_is_never_read_again(first):
    chat = Chat(UNKNOWN)
    chat.client(first)
    chat.client(SCRIPTS["json-rpc"].call(1, ""))
    assert chat.open_calls is None


@pytest.mark.parametrize("ends_stream", [False, True])
def test_messages_that_are_compressed_one_by_one_need_no_budget(ends_stream, wire, monkeypatch):
    monkeypatch.setattr(inflater, "MAX_KEPT_STREAMS", 0)
    script = SCRIPTS["socket.io"]
    request, response = script.handshake("permessage-deflate; server_no_context_takeover")
    wire.client(request)
    wire.app(response)
    for number in range(3):
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        payload = deflater.compress(script.call(number, noise(2000)).encode())
        payload += deflater.flush() + b"\0" if ends_stream else deflater.flush(zlib.Z_SYNC_FLUSH)[:-4]
        wire.app(b"\xc1" + ws(payload)[1:])
    assert wire.tracker.waiting_for == "3 socket.io calls are open"


def test_a_persisted_graphql_operation_may_be_a_call_or_a_subscription():
    chat = Chat(SCRIPTS["graphql-transport-ws"])
    chat.client('{"id":"1","type":"subscribe","payload":{"extensions":{"persistedQuery":{}}}}')
    chat.drain()
    chat.wire.last_call()
    chat.feed_for(18)
    assert chat.verdict == "open"
    chat.feed_for(1)
    assert chat.verdict == "unsure"
