import random

import pytest

from agent.protocols.http1.goodbye import UNAVAILABLE
from agent.protocols.tracker import MAX_HEAD_BYTES, MAX_PIPELINE_DEPTH
from tests.protocols.wire import SEEDS, Wire, assert_splits_agree, with_drain
from tests.support.messages import CHUNKED, EXCHANGES, GET, OK, OK_AND_CLOSE, UPGRADE, UPGRADED

HEALTH = b"GET /healthz?full HTTP/1.1\r\n\r\n"
AMBIGUOUS = [
    b"Content-Length: 2\r\nContent-Length: 3",
    b"Content-Length: 2, 3",
    b"Content-Length: -2",
    b"Content-Length: +2",
    b"Content-Length: 0x2",
    b"Content-Length:",
    b"Content-Length : 2",
    b"Content-Length: " + b"9" * 5000,
    b"Content-Length: 2\r\n 0",
    b"Content-Length: 2\r\nTransfer-Encoding: chunked",
    b"Transfer-Encoding: chunked\r\nContent-Length: 2",
    b"Transfer-Encoding: chunked\r\n\r\n-2",
    b"Transfer-Encoding: chunked\r\n\r\n1\r\ntoo long",
]


@pytest.mark.parametrize("name", EXCHANGES)
def test_boundaries_stay_right_after(name, wire):
    request, response = EXCHANGES[name]
    wire.client(request)
    wire.app(response[:-1])
    assert wire.tracker.requests_in_flight == 1
    wire.app(response[-1:])
    assert wire.tracker.requests_in_flight == 0
    wire.leave()
    assert (wire.client(GET), wire.app(OK)) == (GET, OK_AND_CLOSE)
    assert wire.out.finished and not wire.out.forced


@pytest.mark.parametrize("seed", SEEDS)
def test_any_split_gives_the_same_boundaries_and_output(seed):
    chance, steps = random.Random(seed), []
    for _ in range(4):
        requests, responses = zip(*chance.choices([*EXCHANGES.values()], k=chance.randint(1, 3)), strict=True)
        steps += [("client", b"".join(requests)), ("app", b"".join(responses))]
    assert assert_splits_agree(steps, seed).state[:2] == ("http1", 0)
    assert assert_splits_agree(with_drain(steps, chance), seed).to_client.count(b"Connection: close") <= 1


@pytest.mark.parametrize("name", EXCHANGES)
def test_nothing_changes_before_the_client_is_told(name, wire):
    wire.withdraw()
    request, response = EXCHANGES[name]
    assert (wire.client(request), wire.app(response), wire.wait(60)) == (request, response, b"")
    assert not wire.out.finished


def test_only_the_final_head_says_close(wire):
    wire.client(GET)
    wire.leave()
    assert wire.app(b"HTTP/1.1 100 Continue\r\n\r\n" + OK) == b"HTTP/1.1 100 Continue\r\n\r\n" + OK_AND_CLOSE


def test_an_upgrade_in_a_drain_is_left_alone(wire):
    wire.leave()
    assert (wire.client(UPGRADE), wire.app(UPGRADED)) == (UPGRADE, UPGRADED)
    assert wire.tracker.protocol == "websocket"


def test_keep_alive_is_taken_back_and_other_options_stay(wire):
    wire.client(GET)
    wire.leave()
    head = b"HTTP/1.0 200 OK\nconnection: Keep-Alive, X-Hop\nKeep-Alive: timeout=5\nContent-Length: 0\n\n"
    assert wire.app(head) == b"HTTP/1.0 200 OK\nContent-Length: 0\nConnection: X-Hop, close\n\n"


def test_a_response_is_not_the_last_once_the_next_request_has_begun(wire):
    wire.client(GET + GET[:5])
    wire.leave()
    assert wire.app(OK) == OK
    wire.wait(60)
    assert (wire.client(GET[5:]), wire.app(OK)) == (GET[5:], OK_AND_CLOSE)


def test_a_head_that_was_partly_sent_is_not_edited(wire):
    wire.client(GET)
    wire.app(OK[:20])
    wire.leave()
    assert wire.app(OK[20:]) == OK[20:]
    assert (wire.client(GET), wire.app(OK)) == (GET, OK_AND_CLOSE)


def test_a_request_that_crosses_the_fin_is_not_forwarded(wire):
    wire.client(GET)
    wire.app(OK)
    wire.leave()
    wire.wait(1.99)
    assert not wire.out.finished
    wire.wait(0.01)
    assert wire.out.finished and not wire.out.forced
    assert wire.client(GET) == b""
    assert wire.out.forced


@pytest.mark.parametrize(("pause", "forced"), [(1.9, False), (2, True)])
def test_an_upload_goes_on_after_an_early_answer_unless_it_stalls(pause, forced, wire):
    wire.client(b"PUT / HTTP/1.1\r\nContent-Length: 4\r\n\r\nab")
    wire.leave()
    assert wire.app(OK) + wire.wait(pause) == OK_AND_CLOSE
    assert wire.out.finished == forced
    assert wire.client(b"cd") == b"cd"
    assert (wire.out.finished, wire.out.forced) == (True, forced)


def test_a_rejected_upload_is_not_waited_for(wire):
    wire.client(b"PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
    wire.leave()
    wire.app(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
    assert wire.out.finished and not wire.out.forced


def test_a_resume_takes_back_what_the_client_has_not_heard(wire):
    wire.client(GET)
    wire.leave()
    wire.editor.stay(wire.now)
    assert wire.app(OK) + wire.wait(60) == OK
    assert not wire.out.finished


def test_an_unfinished_head_for_another_path_is_no_health_check(wire):
    wire.client(b"POST /pay HTTP/1.1\r\nHost")
    assert wire.tracker.carries_traffic


def test_the_health_path_fails_from_the_start_of_a_drain(wire):
    wire.client(HEALTH)
    wire.app(OK)
    wire.withdraw()
    assert wire.client(HEALTH) != HEALTH
    assert wire.to_client == OK + UNAVAILABLE
    assert not wire.tracker.carries_traffic


def test_a_pipelined_health_check_is_answered_in_its_turn(wire):
    wire.leave()
    wire.client(GET + HEALTH)
    assert wire.app(OK) == OK + UNAVAILABLE


def test_a_held_head_is_released_when_the_app_dies(wire):
    wire.client(GET)
    wire.leave()
    assert (wire.app(OK[:20]), wire.hang_up()) == (b"", OK[:20])
    assert wire.out.forced


@pytest.mark.parametrize("fields", AMBIGUOUS, ids=lambda fields: repr(fields[:50]))
@pytest.mark.parametrize("sender", ["client", "app"])
def test_ambiguous_lengths_end_all_editing(sender, fields):
    request = b"POST / HTTP/1.1\r\n%b\r\n\r\nok" % fields if sender == "client" else GET
    response = b"HTTP/1.1 200 OK\r\n%b\r\n\r\nok" % fields if sender == "app" else OK
    for drain_first in (False, True):
        wire = Wire()
        if drain_first:
            wire.withdraw()
        wire.client(request + GET)
        wire.app(response)
        wire.leave()
        wire.app(OK)
        assert (wire.to_app, wire.to_client) == (request + GET, response + OK)
        assert wire.tracker.limit == "unparsable"


def test_requests_stay_refused_when_the_last_response_turns_out_broken(wire):
    wire.client(GET)
    wire.leave()
    assert wire.app(CHUNKED + b"junk\r\nmore").endswith(b"Connection: close\r\n\r\njunk\r\nmore")
    assert wire.client(GET) == b""


@pytest.mark.parametrize(
    ("sent", "limit"),
    [
        (b"GET / HTTP/1.1\r\nCookie: " + b"a" * MAX_HEAD_BYTES + b"\r\n\r\n", "head_size"),
        (b"GET /" + b"a" * MAX_HEAD_BYTES, "head_size"),
        (UPGRADE + b"a" * (MAX_HEAD_BYTES + 1), "head_size"),
        (b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" + b"a" * MAX_HEAD_BYTES, "head_size"),
        (GET * (MAX_PIPELINE_DEPTH + 1), "pipeline_depth"),
    ],
    ids=["head", "request line", "after an upgrade", "chunk extension", "pipeline"],
)
def test_past_a_limit_the_connection_is_opaque(sent, limit):
    wire = Wire()
    wire.withdraw()
    assert wire.client(sent) == sent
    assert wire.tracker.limit == limit
