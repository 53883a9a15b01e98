"""When each kind of client gets its GOAWAY."""

import pytest
from hyperframe import frame as h2

from tests.protocols.http2_peers import (
    ACK,
    GRPC,
    PING,
    SETTINGS_ACK,
    WARNING,
    answer,
    ask,
    connect,
    reset,
    settings,
)
from tests.support.messages import data, frames, goaway, headers

HTTPX = settings(
    header_table_size=4096,
    enable_push=0,
    initial_window_size=65535,
    max_frame_size=16384,
    max_concurrent_streams=100,
    max_header_list_size=65536,
)


def done(stream):
    return headers(stream, end=True)


def call_back_to_back(wire, first, count, seconds):
    """Returns the stream that is open at the end."""
    for stream in range(first, first + 2 * count, 2):
        wire.wait(seconds)
        wire.app(done(stream))
        wire.wait(0.005)
        wire.client(ask(stream + 2))
    return stream + 2


@pytest.mark.parametrize(
    "fields",
    [{"content_type": GRPC}, {"user_agent": "Go-http-client/2.0"}, {"user_agent": "connect-es/2.1.2"}],
)
def test_a_tolerant_client_is_told_at_once(fields, wire):
    connect(wire).client(ask(1, **fields))
    assert wire.leave() == WARNING


@pytest.mark.parametrize(
    "fields", [{}, {"user_agent": "undici"}, {"content_type": GRPC, "user_agent": "grpc-python-grpclib/0.4"}]
)
def test_any_other_client_is_told_once_it_has_read_its_slow_answer(fields, wire):
    wire.agree(deadline=20)
    connect(wire).client(ask(1, **fields))
    assert wire.leave() + wire.wait(19) == b""
    assert wire.app(done(1)) == done(1)
    assert wire.wait(0.03) == PING
    assert wire.client(ACK) == b""
    assert wire.wait(0.03) == WARNING
    wire.client(ACK)
    assert wire.to_client.endswith(goaway(1))
    assert wire.out.finished and not wire.out.forced


def test_a_request_that_follows_the_ack_shows_that_it_was_no_pause(wire):
    connect(wire).wait(1)
    assert wire.leave() + wire.wait(0.03) == PING
    assert wire.client(ACK + ask(1)) == ask(1)
    assert wire.wait(10) == b""


def test_a_client_that_does_not_read_while_idle_gets_one_goaway(wire):
    connect(wire).client(ask(1))
    wire.app(done(1))
    assert wire.leave() + wire.wait(0.3) == PING + goaway(1)
    assert wire.out.finished


@pytest.mark.parametrize("user_agent", ["curl/8", "unknown"])
def test_the_wait_for_an_ack_starts_when_the_client_has_the_data(user_agent, wire):
    connect(wire).client(ask(1, user_agent=user_agent))
    wire.app(done(1))
    wire.leave()
    wire.out.delivered_at = 8
    assert goaway(1) not in wire.wait(8)
    assert wire.wait(1) == goaway(1)


def test_a_client_that_never_takes_its_data_is_still_told_before_the_deadline(wire):
    wire.agree(deadline=10)
    connect(wire).leave()
    wire.out.delivered_at = 100
    assert wire.wait(9.5) == PING + goaway(0)


def test_a_client_that_never_pauses_is_told_after_a_second_while_a_stream_is_open(wire):
    connect(wire).client(ask(1))
    wire.leave()
    stream = call_back_to_back(wire, 1, count=9, seconds=0.1)
    assert PING not in wire.to_client
    assert wire.wait(0.1) == WARNING
    assert [*wire.tracker.streams] == [stream]


@pytest.mark.parametrize("calls_again", [True, False])
def test_a_client_that_never_pauses_is_not_told_while_one_of_its_callers_is_between_calls(calls_again, wire):
    connect(wire).client(ask(1) + ask(3))
    wire.leave()
    wire.client(ask(5))
    wire.app(done(1) + done(3))
    wire.client(ask(7) + ask(9))
    stream = call_back_to_back(wire, 9, count=9, seconds=0.1)
    wire.app(done(5))
    assert wire.wait(0.3) == b"" and PING not in wire.to_client
    if calls_again:
        wire.client(ask(stream + 2))
    else:
        wire.wait(0.31)
    assert wire.to_client.endswith(WARNING)


def test_quick_calls_do_not_cost_a_slow_one_its_answer(wire):
    connect(wire).client(ask(1) + ask(3))
    wire.leave()
    call_back_to_back(wire, 3, count=30, seconds=0.1)
    assert PING not in wire.to_client
    assert wire.app(done(1)) == done(1) + WARNING


def test_an_endless_stream_does_not_keep_a_busy_client_from_being_told(wire):
    connect(wire).client(ask(1) + ask(3))
    wire.app(answer(1, "text/event-stream"))
    wire.leave()
    call_back_to_back(wire, 3, count=12, seconds=0.1)
    assert WARNING in wire.to_client


def test_a_client_that_still_opens_streams_is_told_shortly_before_the_deadline(wire):
    wire.agree(deadline=10)
    connect(wire).client(ask(1))
    wire.leave()
    wire.client(ask(3))
    assert wire.wait(8.4) == b""
    assert wire.wait(0.2) == WARNING


def test_java_gets_one_goaway_along_with_its_last_response(wire):
    connect(wire).client(ask(1, user_agent="Java-http-client/17.0.15"))
    assert wire.leave() + wire.wait(5) == b""
    assert wire.app(done(1)) == done(1) + goaway(1)


def test_idle_httpx_gets_one_goaway_and_no_ping(wire):
    connect(wire, HTTPX).client(ask(1))
    wire.app(done(1))
    assert wire.leave() + wire.wait(0.1) == goaway(1)


def test_busy_httpx_has_new_streams_refused_until_the_open_ones_are_answered(wire):
    connect(wire, HTTPX).client(ask(1) + ask(3))
    wire.leave()
    for stream in range(1, 21, 2):
        wire.app(done(stream))
        assert wire.client(ask(stream + 4)) == ask(stream + 4)
    assert wire.wait(1) == b""
    assert wire.client(ask(25) + ask(27) + SETTINGS_ACK) == b""
    assert wire.to_client.endswith(settings(max_concurrent_streams=100))
    assert wire.app(done(21) + done(23)) == done(21) + done(23) + PING
    wire.client(ACK)
    wire.client(ACK)
    assert wire.to_client.endswith(PING * 2)
    assert wire.wait(0.1) == goaway(23)
    assert wire.out.finished and not wire.out.forced


def test_a_refused_stream_waits_only_so_long(wire):
    connect(wire, HTTPX).wait(1)
    wire.leave()
    wire.client(ask(1))
    assert goaway(0) not in wire.wait(3.9)
    assert wire.wait(0.2) == goaway(0)


@pytest.mark.parametrize("last", [data(1, b"x", end=True), headers(1, [("a", "b")], end=True), reset(1, 8)])
def test_a_stream_is_open_until_its_upload_has_ended_too(last, wire):
    connect(wire).client(ask(1, "POST", end=False, user_agent="curl/8"))
    wire.app(done(1))
    wire.leave()
    wire.client(ACK)
    for _ in range(5):
        wire.wait(1.5)
        assert wire.client(data(1, b"x")) == data(1, b"x")
    assert (wire.out.finished, wire.tracker.requests_in_flight) == (False, 1)
    assert wire.client(last) == last
    assert wire.out.finished and not wire.out.forced


def test_an_answered_upload_that_stalls_is_given_up(wire):
    connect(wire).client(ask(1, "POST", end=False))
    wire.app(done(1))
    assert wire.leave() + wire.wait(1.9) == b""
    assert [type(frame) for frame in frames(wire.wait(0.2))] == [h2.GoAwayFrame]
    assert wire.out.finished and wire.out.forced


def test_after_a_resume_the_connection_is_only_watched(wire):
    connect(wire).client(ask(1))
    wire.leave()
    wire.end()
    wire.app(data(1, b"abc")[:-1])
    wire.resume()
    assert wire.editor is None
    wire.app(b"c" + done(1))
    assert not wire.tracker.unfinished


def test_a_resume_waits_for_the_ack_that_the_app_must_not_see(wire):
    connect(wire).wait(1)
    assert wire.leave() + wire.wait(0.03) + wire.resume() + wire.wait(5) == PING
    assert not wire.editor.is_passive
    assert wire.client(ACK) == b""
    assert wire.editor.is_passive


def test_a_health_checkers_one_request_is_no_traffic(wire):
    connect(wire).client(ask(1, user_agent="Envoy/HC"))
    assert not wire.tracker.carries_traffic
    wire.client(ask(3))
    assert wire.tracker.carries_traffic


def test_a_client_that_has_just_connected_gets_time_for_its_first_request(wire):
    assert connect(wire).leave() + wire.wait(1) == b""
    assert wire.wait(0.03) == PING


@pytest.mark.parametrize(("delay", "forced"), [(0.1, True), (2, False)])
@pytest.mark.parametrize("by_reset", [False, True])
def test_requests_that_a_client_drops_on_our_goaway_count_as_forced(by_reset, delay, forced, wire):
    connect(wire).client(ask(1))
    wire.leave()
    stream = call_back_to_back(wire, 1, count=9, seconds=0.1)
    assert wire.wait(0.1) == WARNING
    wire.wait(delay)
    if by_reset:
        wire.client(reset(stream, 8))
    else:
        wire.editor.goodbye.client_ended()
    assert wire.out.forced == forced


@pytest.mark.parametrize(("user_agent", "is_told"), [("got (a link)", False), ("undici", True)])
def test_got_is_never_told_while_it_is_busy(user_agent, is_told, wire):
    wire.agree(deadline=20)
    connect(wire).client(ask(1, user_agent=user_agent))
    wire.leave()
    call_back_to_back(wire, first=1, count=19, seconds=1)
    assert any(isinstance(frame, h2.GoAwayFrame) for frame in frames(wire.to_client)) == is_told


def test_a_clients_polite_answer_to_our_goaway_is_kept_from_the_app(wire):
    failure = h2.GoAwayFrame(error_code=1).serialize()
    connect(wire).client(ask(1, content_type=GRPC))
    wire.withdraw()
    assert wire.client(goaway(0)) == goaway(0)
    wire.leave()
    assert wire.client(goaway(0) + failure) == failure


@pytest.mark.parametrize(("agent", "is_unsure"), [("Java-http-client/17", True), ("Mozilla/5.0", False)])
def test_a_goaway_beside_open_requests_is_a_guess_for_a_client_that_is_known_to_fail_them(
    agent, is_unsure, wire
):
    wire.agree(deadline=10)
    connect(wire).client(ask(1, user_agent=agent))
    wire.leave()
    wire.client(ask(3))
    assert wire.wait(9).startswith(WARNING)
    assert (wire.out.doubt is not None) == is_unsure
