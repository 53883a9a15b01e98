"""However a connection ends, it is released, and the report says what happened."""

import contextlib
import math
import random
from pathlib import Path

import pytest

from agent.relay import connection
from tests.support.messages import (
    CHUNKED,
    GET,
    OK,
    OK_AND_CLOSE,
    PREFACE,
    SETTINGS,
    UPGRADE,
    UPGRADED,
    request,
)
from tests.support.net import wait_until

UNTIL_CLOSE = b"HTTP/1.1 200 OK\r\n\r\npart"
STARTS = [
    (GET, OK),
    (GET, CHUNKED),
    (GET, UNTIL_CLOSE),
    (UPGRADE, UPGRADED),
    (PREFACE + request(1), SETTINGS),
    (b"\0", b"\0"),
]


def send_what_fits(peer):
    peer.sock.setblocking(False)
    peer.sock.send(bytes(300_000))


@pytest.mark.parametrize("drained", [False, True])
def test_no_order_of_closes_and_resets_leaks_a_connection(drained, serve, raw_app):
    agent, chance = serve(), random.Random(1)
    if drained:
        agent.cli("drain")

    def descriptors():
        return len([*Path(f"/proc/{agent.pid}/fd").iterdir()])

    before = descriptors()
    for _ in range(300):
        opening, answer = chance.choice(STARTS)
        client, app = raw_app.pair(agent.port, opening)
        app.send(answer)
        for _ in range(3):
            peer = chance.choice([client, app])
            with contextlib.suppress(OSError):
                chance.choice([peer.half_close, peer.reset, peer.close, lambda p=peer: send_what_fits(p)])()
        client.close()
        app.close()
    wait_until(lambda: agent.metric("connections") == 0 and descriptors() <= before)
    assert agent.metric("connection_errors_total") == 0
    assert not [line for line in agent.logs if line["level"] == "error"]


def test_a_client_that_resets_after_its_fin_does_not_hold_the_drain(serve, raw_app):
    agent = serve(TIMEOUT="60s")
    client, app = raw_app.pair(agent.port, GET)
    client.half_close()
    app.read_to_end()
    agent.shed()
    app.send(UNTIL_CLOSE + bytes(400_000)).close()
    wait_until(lambda: any(line["message"] == "waiting" for line in agent.logs))
    client.reset()
    assert agent.closed() == {("http1", "graceful"): 1}


def test_http_that_could_not_be_tracked_is_cut_by_a_reset(serve, raw_app):
    agent = serve(STREAM_GRACE="0")
    client, app = raw_app.pair(agent.port, b"GET / HTTP/1.1\r\nFolded: a\r\n b\r\n\r\n")
    app.send(UNTIL_CLOSE)
    agent.signal()
    with pytest.raises(ConnectionResetError):
        client.read_to_end()
    assert agent.closed() == {("tcp", "forced"): 1}


def test_an_opaque_half_close_by_the_app_lasts_through_a_drain(serve, raw_app):
    agent = serve()
    client, app = raw_app.pair(agent.port, b"\0")
    app.half_close()
    agent.signal()
    wait_until(lambda: any(line["message"] == "waiting" for line in agent.logs))  # past the linger
    client.send(b"late").close()
    assert app.read_to_end() == b"late"
    assert agent.closed() == {("tcp", "graceful"): 1}


def test_a_response_that_the_app_resets_is_counted_though_the_client_had_half_closed(serve, raw_app):
    agent = serve()
    client, app = raw_app.pair(agent.port, GET)
    client.half_close()
    app.read_to_end()
    agent.shed()
    app.send(UNTIL_CLOSE).reset()
    assert agent.closed() == {("http1", "forced"): 1}


def test_an_unanswered_health_check_delays_nothing_and_is_cut_visibly(serve, raw_app):
    agent = serve(HEALTH_PATH="/")
    client, app = raw_app.pair(agent.port, GET)
    app.send(UNTIL_CLOSE)
    agent.signal()
    with pytest.raises(ConnectionResetError):
        client.read_to_end()
    assert agent.closed() == {}


def test_a_client_that_queues_behind_silent_connections_is_served_in_the_drain(serve, raw_app):
    agent = serve(MAX_CONNECTIONS=2)
    for _ in range(2):
        raw_app.connect(agent.port)
    client = raw_app.connect(agent.port).send(GET)
    wait_until(lambda: agent.metric("connections") == 2)
    agent.signal()
    app = raw_app.accept().expect(GET)
    agent.wait_phase("shedding")
    app.send(OK)
    assert client.read_to_end() in (OK, OK_AND_CLOSE)
    assert agent.closed() == {("http1", "graceful"): 1}


def test_a_request_that_the_app_dropped_just_before_a_drain_is_counted(start_rig, raw_app, monkeypatch):
    monkeypatch.setattr(connection, "LINGER", 60)
    rig = start_rig()
    client, app = raw_app.pair(rig.port, GET)
    app.close()
    assert client.read_to_end() == b""
    rig.call(rig.relay.drain_until, math.inf)
    client.close()
    assert [closing.forced for closing in wait_until(lambda: rig.closings)] == [True]
