"""When a stream is ended and how, by its reader, in HTTP/1 and HTTP/2 alike."""

import pytest
from hpack import Encoder

from agent.protocols.streams import compressed
from agent.protocols.streams.subscription import MAX_REMEMBERED_PATHS, Subscriptions
from tests.protocols import http2_peers as peers
from tests.protocols.test_streams import flushed
from tests.protocols.wire import Wire
from tests.support.messages import CHUNKED, EVENTS, GET, OK, OK_AND_CLOSE, chunks, data

EVENT_SOURCE = {"accept": "text/event-stream", "cache_control": "no-cache"}
LIBRARY = {"accept": "application/json, text/event-stream"}
PLAIN = {"accept": "*/*"}
EVENT, EVENT_WITH_ID = b"data: 1\n\n", b"data: 1\r\nid: 7\r\n\r\n"
END = b"0\r\n\r\n"


class Http1:
    def __init__(self, wire):
        self.wire = wire

    def ask(self, fields, method="GET"):
        lines = "".join(f"{name.replace('_', '-').title()}: {value}\r\n" for name, value in fields.items())
        self.wire.client(f"{method} /feed?a HTTP/1.1\r\nHost: a\r\n{lines}\r\n".encode())

    def answer(self, content, kind="text/event-stream", coding="identity"):
        fields = f"\r\nContent-Type: {kind}\r\nContent-Encoding: {coding}\r\n\r\n".encode()
        self.wire.app(CHUNKED.replace(b"\r\n\r\n", fields))
        self.send(content)

    def send(self, content):
        self.wire.app(chunks(content))

    def finish(self):
        self.wire.app(END)

    @property
    def ending(self):
        return "proper" if self.wire.to_client.endswith(END) else "abrupt" if self.wire.out.finished else None


class Http2(Http1):
    def ask(self, fields, method="GET"):
        peers.connect(self.wire).client(peers.ask(1, method, "/feed?a", **fields))

    def answer(self, content, kind="text/event-stream", coding="identity"):
        self.wire.app(peers.answer(1, kind, content_encoding=coding))
        self.send(content)

    def send(self, content):
        self.wire.app(data(1, content))

    def finish(self):
        self.wire.app(data(1, b"", end=True))

    @property
    def ending(self):
        if peers.reset(1, 2) in self.wire.to_client:
            return "abrupt"
        return None if self.wire.tracker.streams else "proper"


@pytest.fixture(params=[Http1, Http2])
def http(request, wire):
    wire.agree(stream_grace=None)
    return request.param(wire)


def sibling_of(http, fields=EVENT_SOURCE):
    """Another stream on the same port and path."""
    wire = Wire(context=http.wire.context)
    other = type(http)(wire)
    other.ask(fields)
    other.answer(EVENT)
    return other


def drained(http, age=1, **settings):
    """Return how the stream ended after `end`, how after the last call, and what the report counts."""
    wire = http.wire
    wire.wait(age)
    wire.agree(deadline=wire.now + 15, **settings)
    wire.leave()
    wire.end()
    wire.wait(13)
    early = http.ending
    wire.last_call()
    wire.wait(1.9)
    return early, http.ending, "forced" if wire.out.forced else "unsure" if wire.out.doubt else "clean"


@pytest.mark.parametrize(
    ("fields", "content", "age", "result"),
    [
        (EVENT_SOURCE, EVENT_WITH_ID, 1, ("proper", "proper", "clean")),
        (EVENT_SOURCE, EVENT, 21, ("proper", "proper", "clean")),
        (EVENT_SOURCE, EVENT, 10, (None, "proper", "clean")),
        (EVENT_SOURCE, EVENT, 1, (None, "proper", "unsure")),
        (EVENT_SOURCE, b"id:\ndata: id: 1\n\n", 1, (None, "proper", "unsure")),
        (LIBRARY, EVENT_WITH_ID, 100, (None, "abrupt", "unsure")),
        (EVENT_SOURCE | {"cache_control": "no-store"}, EVENT_WITH_ID, 100, (None, "abrupt", "unsure")),
        (PLAIN, EVENT_WITH_ID, 100, (None, "abrupt", "forced")),
    ],
)
def test_on_defaults_only_a_stream_that_will_be_resumed_ends_early(fields, content, age, result, http):
    http.ask(fields)
    http.answer(content)
    assert drained(http, age) == result


@pytest.mark.parametrize(
    ("settings", "fields", "age", "result"),
    [
        ({"stream_grace": 3}, PLAIN, 1, ("proper", "proper", "clean")),
        ({"stream_grace": "off"}, EVENT_SOURCE, 100, (None, "proper", "clean")),
        ({"stream_grace": "auto"}, EVENT_SOURCE, 100, ("proper", "proper", "clean")),
        ({"stream_grace": "auto"}, EVENT_SOURCE, 19, (None, "proper", "clean")),
        ({"stream_grace": "auto"}, PLAIN, 100, (None, "abrupt", "forced")),
        ({"stream_grace": "auto", "stream_end": "abrupt"}, LIBRARY, 100, ("abrupt", "abrupt", "clean")),
        ({"stream_end": "clean"}, PLAIN, 100, (None, "proper", "clean")),
        ({"stream_end": "abrupt"}, LIBRARY, 1, (None, "abrupt", "clean")),
    ],
)
def test_an_explicit_setting_is_believed(settings, fields, age, result, http):
    http.ask(fields)
    http.answer(EVENT_WITH_ID)
    assert drained(http, age, **settings) == result


def test_an_answer_that_would_be_lost_may_finish_after_the_last_call(http):
    http.ask(PLAIN)
    http.answer(EVENT)
    http.wire.agree(deadline=20)
    http.wire.wait(18)
    http.wire.last_call()
    http.wire.wait(1.4)
    http.finish()
    assert (http.ending, http.wire.out.forced) == ("proper", False)


@pytest.mark.parametrize(("app_ends_it", "early"), [(False, "proper"), (True, None)])
def test_an_earlier_stream_shows_whether_the_path_is_endless(app_ends_it, early, http):
    earlier = sibling_of(http)
    earlier.wire.wait(25)
    earlier.send(EVENT)
    if app_ends_it:
        earlier.finish()
    http.ask(EVENT_SOURCE)
    http.answer(EVENT)
    assert drained(http)[0] == early


def test_ids_do_not_end_a_stream_early_on_a_path_whose_streams_finish(http):
    sibling_of(http).finish()
    http.ask(EVENT_SOURCE)
    http.answer(EVENT_WITH_ID)
    assert drained(http) == (None, "proper", "clean")


def test_the_agents_own_ending_is_no_sign_that_a_path_is_finite(http):
    earlier = sibling_of(http)
    earlier.wire.wait(25)
    http.ask(EVENT_SOURCE)
    http.answer(EVENT)
    earlier.wire.leave()
    earlier.wire.end()
    assert (earlier.ending, drained(http)[0]) == ("proper", "proper")


def test_only_so_many_paths_are_remembered():
    subscriptions = Subscriptions()
    first, second = subscriptions.history_of(b"/first"), subscriptions.history_of(b"/second")
    for number in range(MAX_REMEMBERED_PATHS):
        subscriptions.history_of(b"/%d" % number)
        assert subscriptions.history_of(b"/first") is first
    assert subscriptions.history_of(b"/second") is not second


def test_ids_are_found_inside_gzip(http):
    http.ask(EVENT_SOURCE)
    http.answer(flushed([EVENT_WITH_ID])[0], coding="gzip")
    assert drained(http) == ("proper", "proper", "clean")


@pytest.mark.parametrize("coding", ["br", "gzip"])
@pytest.mark.parametrize(
    ("fields", "settings", "result"),
    [
        (EVENT_SOURCE, {}, ("abrupt", "abrupt", "clean")),
        (PLAIN, {}, (None, "abrupt", "forced")),
        (PLAIN, {"stream_grace": 0}, ("abrupt", "abrupt", "unsure")),
    ],
)
def test_a_stream_that_cannot_be_read_is_dropped_in_its_turn(
    coding, fields, settings, result, http, monkeypatch
):
    monkeypatch.setattr(compressed, "MAX_FOLLOWED", 0)
    http.ask(fields)
    http.answer(flushed([EVENT])[0], coding=coding)
    assert drained(http, 25, **settings) == result


def test_a_reader_that_hpack_hides_is_not_taken_for_an_event_source(wire):
    wire.agree(stream_grace=None)
    encoder = Encoder()
    peers.connect(wire).client(b"".join(peers.ask(n, encoder=encoder, **EVENT_SOURCE) for n in (1, 3)))
    wire.app(peers.answer(1, end=True) + peers.answer(3, "text/event-stream") + data(3, EVENT_WITH_ID))
    assert wire.end() == b""
    assert wire.last_call() == peers.reset(3, 2)
    assert wire.out.doubt and not wire.out.forced


@pytest.mark.parametrize(
    ("method", "age", "is_left_from"), [("GET", 21, 0), ("GET", 19, 19), ("POST", 100, 19), ("GET", 0, None)]
)
def test_a_long_response_of_no_known_kind_is_left_to_the_app(method, age, is_left_from, http):
    http.ask(PLAIN, method)
    http.answer(b"{}\n", kind="application/json")
    http.wire.wait(age)
    http.wire.agree(deadline=age + 20, handover=0)
    http.wire.leave()
    for second in range(20):
        assert http.wire.is_left_to_app() == (is_left_from is not None and second >= is_left_from)
        http.wire.wait(1)


def test_by_default_even_an_old_response_keeps_its_time_until_the_last_chance(http):
    http.ask(PLAIN)
    http.answer(b"{}\n", kind="application/json")
    http.wire.wait(100)
    http.wire.agree(deadline=120)
    http.wire.leave()
    http.wire.wait(15)
    assert (http.wire.is_left_to_app(), http.wire.is_left_to_app(last_chance=True)) == (False, True)


@pytest.mark.parametrize(("head", "is_unsure"), [(CHUNKED, False), (b"HTTP/1.0 200 OK\r\n\r\n", True)])
def test_a_cut_that_the_app_could_hide_makes_a_handover_unsure(head, is_unsure, wire):
    wire.client(GET)
    wire.app(head)
    wire.wait(100)
    wire.agree(deadline=120, handover=0)
    wire.leave()
    assert (wire.is_left_to_app(), wire.out.doubt) == (True, None)
    wire.hand_over()
    assert (wire.out.doubt is not None) == is_unsure


@pytest.mark.parametrize("is_handed_over", [True, False])
def test_the_next_request_of_a_watch_is_kept_only_from_a_stopping_app(is_handed_over, wire):
    wire.client(GET)
    wire.app(CHUNKED)
    wire.wait(100)
    wire.agree(deadline=120, handover=0)
    wire.leave()
    assert wire.is_left_to_app()
    if is_handed_over:
        wire.hand_over()
    assert wire.app(END) + wire.client(GET) == (END if is_handed_over else END + GET)
    assert (wire.out.finished, wire.out.forced) == (is_handed_over, False)


@pytest.mark.parametrize("response", [b"", OK[:-1], EVENTS], ids=["none", "sized", "events"])
def test_other_responses_are_never_left_to_the_app(response, wire):
    wire.client(GET)
    wire.app(response)
    wire.wait(100)
    wire.agree(deadline=100.5)
    wire.leave()
    assert not wire.is_left_to_app(last_chance=True)


def test_an_mcp_sessions_posts_stay_for_as_long_as_its_stream(wire):
    accepted, post = OK.replace(b"200 OK", b"202 Accepted"), b"POST /messages HTTP/1.1\r\n\r\n"
    wire.agree(stream_grace=None, deadline=20)
    stream = Http1(wire)
    stream.ask(EVENT_SOURCE)
    stream.answer(b"id: 1\nevent: endpoint\ndata: /messages\n\n")
    session, other = Wire(context=wire.context), Wire(context=wire.context)
    for each in (session, other):
        each.agree(stream_grace=None, deadline=20)
        each.client(post)
        each.leave()
    assert (session.app(accepted), other.app(OK)) == (accepted, OK_AND_CLOSE)
    assert wire.end() + session.wait(18) == b""
    session.client(post)
    assert b"Connection: close" in session.app(accepted)
    assert wire.last_call() == END
    assert "MCP" in wire.out.doubt.kind
