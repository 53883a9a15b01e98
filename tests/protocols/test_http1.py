import math
import random

import pytest

from agent.base.pace import Pace
from agent.protocols.http1.goodbye import UNAVAILABLE
from agent.protocols.table import pace_of
from agent.protocols.tracker import MAX_HEAD_BYTES, MAX_PIPELINE_DEPTH, Request
from tests.protocols.wire import SEEDS, Wire, assert_splits_agree, with_drain
from tests.support.messages import CHUNKED, EXCHANGES, GET, OK, OK_AND_CLOSE, UPGRADE, UPGRADED, chunks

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


def test_the_idle_grace_runs_from_when_the_client_has_the_response(wire):
    wire.client(GET)
    wire.app(OK)
    wire.leave()
    wire.out.delivered_at = 5
    wire.wait(6.99)
    assert not wire.out.finished
    wire.wait(0.02)
    assert wire.out.finished and not wire.out.forced


def test_a_slow_client_is_still_closed_before_the_deadline(wire):
    wire.agree(deadline=10)
    wire.client(GET)
    wire.app(OK)
    wire.leave()
    wire.out.delivered_at = 9
    wire.wait(9.5)
    assert wire.out.finished


def test_after_a_resume_it_is_watched_again_once_nothing_is_held(wire):
    wire.client(GET)
    wire.leave()
    assert not wire.editor.is_passive
    wire.app(OK[:20])
    wire.resume()
    assert not wire.editor.is_passive
    assert wire.app(OK[20:]) == OK
    wire.resume()
    assert wire.editor is None
    assert (wire.client(GET), wire.leave(), wire.app(OK)) == (GET, b"", OK_AND_CLOSE)


def test_a_connection_that_has_said_close_is_never_watched_again(wire):
    wire.client(GET)
    wire.leave()
    wire.app(OK[:-1])
    wire.resume()
    assert wire.client(GET) == b""


@pytest.mark.parametrize("response", [OK, CHUNKED + b"0\r\n\r\n"])
def test_the_oldest_request_is_known_until_its_response_ends(response, wire):
    wire.now = 1
    wire.client(b"GET /first?token=secret HTTP/1.1\r\n\r\n")
    wire.now = 2
    wire.client(b"DELETE /second HTTP/1.1\r\n\r\n")
    assert wire.tracker.oldest_request == Request("GET", "/first", 1)
    wire.app(response[:-1])
    assert wire.tracker.oldest_request == Request("GET", "/first", 1)
    wire.app(response[-1:])
    assert wire.tracker.oldest_request == Request("DELETE", "/second", 2)
    assert wire.tracker.stream_began_at == math.inf
    wire.app(response)
    assert wire.tracker.oldest_request is None


@pytest.mark.parametrize(
    ("target", "path"),
    [
        (b"http://user:secret@host/a?b", "/a"),
        (b"/caf\xc3\xa9\x9b", "/caf\\xc3\\xa9\\x9b"),
        (b"/" + b"a" * 600, "/" + "a" * 511),
        (b"?secret", ""),
    ],
    ids=["a whole URL", "not ASCII", "long", "only a query"],
)
def test_a_path_is_short_plain_text_without_secrets(target, path, wire):
    wire.client(b"GET %b HTTP/1.1\r\n\r\n" % target)
    assert wire.tracker.oldest_request.path == path


POLL = b"GET /poll/?session=1 HTTP/1.1\r\n\r\n"


@pytest.fixture
def polled(wire):
    wire.context.long_poll_paths = (b"/other", b"/poll/")
    return wire


def test_an_idle_long_poll_is_closed_like_a_stream(polled):
    polled.client(POLL)
    assert pace_of(polled.tracker) is Pace.STREAM
    polled.leave()
    polled.wait(5)
    assert not polled.out.finished
    assert polled.end() + polled.app(OK) == b""
    assert (polled.out.finished, polled.out.forced, polled.out.undelivered) == (True, False, 1)


def test_an_apps_answer_to_the_close_of_a_long_poll_is_no_lost_message(polled):
    polled.client(POLL)
    polled.end()
    polled.wait(1)
    polled.editor.goodbye.client_ended()
    assert (polled.app(OK), polled.out.undelivered) == (b"", 0)


def test_a_long_poll_that_is_answered_promptly_is_not_cut(polled):
    polled.client(POLL)
    polled.leave()
    assert polled.end() + polled.wait(0.9) + polled.app(OK[:-1]) + polled.wait(5) == OK_AND_CLOSE[:-1]
    assert not polled.out.finished


def test_a_request_behind_a_long_poll_is_lost_with_it(polled):
    polled.client(POLL + GET)
    polled.end()
    polled.wait(1)
    assert polled.out.finished and polled.out.forced


@pytest.mark.parametrize(
    "sent", [GET, GET + POLL, POLL.replace(b"GET", b"POST"), UPGRADE.replace(b" / ", b" /poll/ ")]
)
def test_other_requests_are_no_long_polls(sent, polled):
    polled.client(sent)
    assert pace_of(polled.tracker) is Pace.NEVER
    polled.end()
    polled.wait(60)
    assert not polled.out.finished


def asked_by(agent):
    return b"GET /ready HTTP/1.1\r\nHost: a\r\nuser-agent: %b\r\n\r\n" % agent


@pytest.mark.parametrize(
    "agent",
    [b"kube-probe/1.34", b"Consul Health Check", b"ELB-HealthChecker/2.0", b"GoogleHC/1.0", b"Envoy/HC"],
)
@pytest.mark.parametrize("draining", [False, True])
def test_a_checker_that_names_itself_is_no_traffic_and_reaches_the_app(agent, draining, wire):
    if draining:
        wire.withdraw()
    for _ in range(2):
        assert (wire.client(asked_by(agent)), wire.app(OK)) == (asked_by(agent), OK)
        assert not wire.tracker.carries_traffic
    wire.client(GET + asked_by(agent))
    assert wire.tracker.carries_traffic


@pytest.mark.parametrize(
    "sent",
    [
        asked_by(b"curl/8 (not kube-probe/1)"),
        b"POST / HTTP/1.1\r\nContent-Length: 24\r\n\r\n\nUser-Agent: kube-probe/",
    ],
    ids=["later in the field", "in the body"],
)
def test_a_checkers_name_elsewhere_means_nothing(sent, wire):
    wire.client(sent)
    assert wire.tracker.carries_traffic


@pytest.mark.parametrize(("crossing", "forced"), [(asked_by(b"Envoy/HC"), False), (GET, True)])
def test_a_check_that_crosses_the_fin_is_no_loss(crossing, forced):
    wire = Wire()
    wire.client(asked_by(b"Envoy/HC"))
    wire.app(OK)
    wire.leave()
    wire.wait(2)
    assert (wire.client(crossing), wire.out.forced) == (b"", forced)
    assert ("came after the goodbye" in (wire.out.why_forced or "")) == forced


@pytest.mark.parametrize("seed", range(10))
def test_runs_of_tiny_chunks_end_where_they_should(seed):
    chance = random.Random(seed)
    body = (
        chunks(*[bytes(chance.choices(b"0\r\n", k=chance.randint(1, 40))) for _ in range(60)]) + b"0\r\n\r\n"
    )
    upload = b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + body
    wire = assert_splits_agree([("client", upload + GET), ("app", CHUNKED + body + OK[:-1])], seed)
    assert wire.state[:2] == ("http1", 1)


@pytest.mark.parametrize(
    ("start", "rest"),
    [(b"HTTP/1.1 200 OK\r\nContent-Length: 256\r\n\r\n", b""), (CHUNKED + b"100\r\n", b"\r\n0\r\n\r\n")],
    ids=["sized", "chunked"],
)
def test_the_inside_of_a_body_may_pass_unseen(start, rest, wire):
    wire.client(GET)
    wire.app(start + b"x" * 6)
    assert (wire.tracker.skippable(False), wire.tracker.skippable(True)) == (250, 0)
    wire.tracker.skip(False, 250)
    wire.app(rest)
    assert wire.state[:2] == ("http1", 0)


@pytest.mark.parametrize(("content_type", "may_skip"), [(b"text/plain", True), (b"text/event-stream", False)])
@pytest.mark.parametrize("framing", [b"\r\n", b"Transfer-Encoding: chunked\r\n\r\n100\r\n"])
def test_a_stream_never_passes_unseen(content_type, may_skip, framing, wire):
    wire.client(GET)
    wire.app(b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n%b" % (content_type, framing))
    assert (wire.tracker.skippable(False) > 0) == may_skip
