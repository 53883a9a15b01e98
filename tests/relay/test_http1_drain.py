import contextlib
import http.client
import itertools
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocols.test_event_streams import CALL, GRPC_WEB, GZIPPED, UNCHUNKED, body_as_read_by_a_client
from tests.protocols.test_streams import flushed, message, read_messages
from tests.support import app as sample_app
from tests.support.load import Load
from tests.support.messages import CHUNKED, EVENTS, GET, OK, OK_AND_CLOSE, chunks
from tests.support.net import accepts, fetch, free_port, wait_until

GRACEFUL, FORCED = ("http1", "graceful"), ("http1", "forced")


@pytest.mark.parametrize("through_agent", [True, False])
def test_when_the_router_never_moves_no_accepted_request_is_cut(
    through_agent, start_agent, tmp_path, start_process
):
    """Pooled clients POST unique ids and never retry. Only a refused connection may stop them."""
    app_port, record = free_port(), tmp_path / "handled"
    command = sample_app.command(app_port, name="only", record=record)
    if through_agent:
        stopped = start_agent(app_port, wrap=command, TIMEOUT="8s", QUIET="2s").wait_phase("serving")
    else:
        stopped = start_process(command)
        wait_until(lambda: accepts(app_port))
    port = stopped.port if through_agent else app_port
    with Load(port, posts=16, pause=0.005, always_in_flight=True) as load:
        load.wait_on("only")
        stopped.signal()
        stopped.wait()
    each_was_answered_once = sorted(record.read_text().split()) == sorted(load.answered["post"])
    assert each_was_answered_once == through_agent
    if through_agent:
        assert (stopped.report["outcome"], stopped.report["listeners_closed_early"]) == ("forced", True)
        assert stopped.report["problems"] == ["listeners_closed_early"]
        assert all("ClientConnectorError" in reason for _, reason in load.failures), load.failures


def test_a_silent_keep_alive_client_gets_a_fin_and_the_agent_finishes_early(serve, raw_app):
    agent = serve(TIMEOUT="60s")
    client, app = raw_app.pair(agent.port, GET)
    app.send(OK)
    client.expect(OK)
    never_spoke = raw_app.connect(agent.port)
    agent.signal()
    assert client.read_to_end() == b""
    assert agent.closed() == {GRACEFUL: 1}
    assert 0.2 + 0.5 <= agent.report["duration_seconds"] < 30
    assert never_spoke.read_to_end() == b""


def test_a_request_that_crosses_the_fin_never_reaches_the_app(serve, raw_app):
    agent = serve()
    client, app = raw_app.pair(agent.port, GET)
    app.send(OK)
    agent.signal()
    assert client.read_to_end() == OK
    client.send(GET)
    assert app.read_to_end() == b""
    assert agent.closed() == {FORCED: 1}


def test_of_three_pipelined_responses_only_the_last_says_close(serve, raw_app):
    agent = serve()
    client, app = raw_app.pair(agent.port, GET * 3)
    agent.shed()
    app.send(OK * 3)
    assert client.read_to_end() == OK * 2 + OK_AND_CLOSE
    assert agent.closed() == {GRACEFUL: 1}


def test_a_slow_reader_gets_all_of_its_last_response(serve, raw_app):
    agent = serve()
    client, app = raw_app.pair(agent.port, GET)
    response = b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n" + b"x" * 1_000_000
    agent.shed()
    with ThreadPoolExecutor() as pool:
        pool.submit(app.send, response)
        wait_until(lambda: any(line["message"] == "waiting" for line in agent.logs))  # past the linger
        assert client.read_to_end().endswith(b"\r\n\r\n" + b"x" * 1_000_000)
    assert agent.closed() == {GRACEFUL: 1}


def test_an_endless_event_stream_is_ended_and_one_that_answers_a_post_completes(serve, raw_app):
    agent = serve(STREAM_GRACE="0")
    finite, finite_app = raw_app.pair(agent.port, b"POST / HTTP/1.1\r\n\r\n")
    endless, endless_app = raw_app.pair(agent.port, GET)
    for client, app in ((finite, finite_app), (endless, endless_app)):
        app.send(EVENTS + chunks(b"data: 1\n\nda"))
        client.expect(EVENTS + chunks(b"data: 1\n\nda"))
    agent.shed()
    wait_until(lambda: any(line["message"] == "waiting" for line in agent.logs))
    rest = chunks(b"ta: 2\n\ndata: 3\n\n")
    endless_app.send(rest)
    assert endless.read_to_end() == chunks(b"ta: 2\n\n", b"")
    finite_app.send(rest + chunks(b""))
    assert finite.read_to_end() == rest + chunks(b"")
    assert agent.closed() == {GRACEFUL: 2}


@pytest.mark.parametrize("begun", [b"", CHUNKED + chunks(b"part"), b"HTTP/1.0 200 OK\r\n\r\npart"])
def test_a_request_that_outlives_the_deadline_is_cut_visibly(begun, serve, raw_app):
    agent = serve(TIMEOUT="1500ms")
    client, app = raw_app.pair(agent.port, GET)
    app.send(begun)
    client.expect(begun)
    agent.signal()
    with pytest.raises(ConnectionResetError):
        client.read_to_end()
    assert agent.closed() == {FORCED: 1}
    assert agent.report["outcome"] == "forced"
    assert 1.5 <= agent.report["duration_seconds"] < 3.5


@pytest.mark.parametrize("head", [b"Content-Length: 20000\r\n", b""], ids=["with a length", "until close"])
def test_a_whole_answer_that_is_unread_at_the_deadline_still_arrives(head, serve, raw_app):
    agent = serve(TIMEOUT="1500ms")
    answer = b"HTTP/1.1 200 OK\r\n" + head + b"\r\n" + b"x" * 20000
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.settimeout(30)
        client.connect(("127.0.0.1", agent.port))
        client.sendall(GET)
        app = raw_app.accept().expect(GET).send(answer)
        if not head:
            app.close()
        client.recv(1, socket.MSG_PEEK)
        agent.signal()
        assert agent.closed() == {FORCED: 1}  # since the agent did not see it arrive
        assert client.makefile("rb").read() == answer


def test_a_request_that_the_app_drops_in_a_drain_is_counted(serve, raw_app):
    agent = serve()
    client, app = raw_app.pair(agent.port, GET)
    agent.shed()
    app.close()
    assert client.read_to_end() == b""
    assert agent.closed() == {FORCED: 1}
    assert "it ended before the app had finished" in str(agent.logs)


def test_health_checks_get_503_and_do_not_prolong_the_drain(start_agent):
    app_port = free_port()
    agent = start_agent(app_port, wrap=sample_app.command(app_port), HEALTH_PATH="/health", MIN_DELAY="1s")
    agent.wait_phase("serving")
    statuses = []
    with contextlib.suppress(ConnectionError):
        while True:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", agent.port, timeout=30)) as check:
                check.request("GET", "/health?from=balancer")
                statuses.append(check.getresponse().status)
            accepts(agent.port)  # a TCP check too
            if len(statuses) == 3:
                agent.signal()
            time.sleep(0.02)
    agent.wait()
    assert [status for status, _ in itertools.groupby(statuses)] == [200, 503]
    assert (agent.report["late_arrivals"], agent.report["listeners_closed_early"]) == (0, False)
    assert agent.report["connections"]["http1"] == {"graceful": 0, "forced": 0}


def test_an_arrival_is_served_as_usual_and_only_then_told_to_leave(serve, raw_app):
    agent = serve(QUIET="4s", IDLE_GRACE="10s")
    agent.shed()
    client, app = raw_app.pair(agent.port, GET)
    app.send(OK)
    client.expect(OK)

    def says_close():
        client.send(GET)
        app.expect(GET).send(OK)
        return client.sock.recv(1000) == OK_AND_CLOSE

    wait_until(says_close)
    assert agent.closed() == {GRACEFUL: 1}
    assert agent.report["late_arrivals"] == 1


def test_each_kind_of_stream_and_a_long_poll_ends_in_its_own_way(serve, raw_app):
    agent = serve(STREAM_GRACE="0", LONG_POLL_PATHS="/poll", TIMEOUT="60s")
    poll, _ = raw_app.pair(agent.port, b"GET /poll?session=1 HTTP/1.1\r\n\r\n")
    streams = []
    for request, head, content in [
        (GET, GZIPPED, flushed([b"data: 1\n\n"])[0]),
        (CALL, GRPC_WEB, message(b"one")),
        (CALL, GRPC_WEB.replace(b"grpc-web", b"connect"), message(b"one")),
    ]:
        client, app = raw_app.pair(agent.port, request)
        app.send(head + chunks(content))
        streams.append(client)
    agent.signal()
    events, grpc_web, connect = [body_as_read_by_a_client(client.read_to_end()) for client in streams]
    assert zlib.decompress(events, 31) == b"data: 1\n\n"
    assert b"grpc-status: 14" in dict(read_messages(grpc_web))[0x80]
    assert b'"unavailable"' in dict(read_messages(connect))[2]
    assert poll.read_to_end() == b""
    assert agent.closed() == {GRACEFUL: 4}
    assert agent.report["duration_seconds"] < 30


def test_an_abrupt_end_is_an_error_after_a_whole_event(serve, raw_app):
    agent = serve(STREAM_GRACE="0", STREAM_END="abrupt")
    chunked, chunked_app = raw_app.pair(agent.port, GET)
    unchunked, unchunked_app = raw_app.pair(agent.port, GET)
    chunked_app.send(EVENTS + chunks(b"data: 1\n\n"))
    unchunked_app.send(UNCHUNKED + b"data: 1\n\n")
    agent.signal()
    assert chunked.read_to_end() == EVENTS + chunks(b"data: 1\n\n")
    unchunked.expect(UNCHUNKED + b"data: 1\n\n")
    with pytest.raises(ConnectionResetError):
        unchunked.read_to_end()
    assert agent.closed() == {GRACEFUL: 2}


def test_a_client_that_is_still_reading_when_its_grace_would_end_may_ask_again(serve, raw_app):
    agent = serve(TIMEOUT="60s", IDLE_GRACE="1s")
    client, app = raw_app.pair(agent.port, GET)
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
    response = b"HTTP/1.1 200 OK\r\nContent-Length: 400000\r\n\r\n" + bytes(400_000)
    with ThreadPoolExecutor() as pool:
        pool.submit(app.send, response)
        wait_until(lambda: agent.metric("requests_total") and not agent.metric("requests_in_flight"))
        agent.shed()
        time.sleep(1.5)  # the client is this slow
        client.expect(response).send(GET)
    app.expect(GET).send(OK)
    assert client.read_to_end() == OK_AND_CLOSE
    client.close()
    assert agent.closed() == {GRACEFUL: 1}


@pytest.mark.parametrize(("user_agent", "arrives"), [("kube-probe/1.34", False), ("curl/8.0", True)])
def test_a_checker_that_names_itself_is_no_arrival(user_agent, arrives, start_agent):
    app_port = free_port()
    agent = start_agent(app_port, wrap=sample_app.command(app_port), QUIET="2s", TIMEOUT="60s")
    agent.wait_phase("serving").shed()
    assert fetch(agent.port, "/health", headers={"User-Agent": user_agent})[0] == 200
    agent.wait()
    assert (agent.report["late_arrivals"], agent.report["outcome"]) == (arrives, "clean")
