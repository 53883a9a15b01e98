"""No connection can take more than its share of a turn or of memory. Speed is for the benchmarks."""

import contextlib
import itertools
import math
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent.protocols.http1.tracker import Http1
from agent.relay import buffers, side
from tests.support.messages import (
    CHUNKED,
    EVENTS,
    GET,
    OK,
    PREFACE,
    SETTINGS,
    UPGRADE,
    UPGRADED,
    chunks,
    data,
    headers,
    request,
    ws,
)
from tests.support.net import wait_until

FLOODS = {
    "chunks": (GET, CHUNKED, chunks(b"row\n")),
    "WebSocket frames": (UPGRADE, UPGRADED, ws(b"row\n")),
    "HTTP/2 frames": (PREFACE + SETTINGS + request(1), SETTINGS + headers(1), data(1, b"row\n")),
}


def until_it_fails(step):
    def repeat():
        with contextlib.suppress(OSError):
            while step() != b"":
                pass

    threading.Thread(target=repeat, daemon=True).start()


def fill(rig, apps, piece):
    """Send until every app's connection is stalled, with bytes waiting in the agent."""

    def all_stalled():
        for app in apps:
            app.sock.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    left[app] = left[app][app.sock.send(left[app]) :] or piece
        return rig.call(lambda: all(each.client.pending for each in rig.relay.open_connections))

    left = dict.fromkeys(apps, piece)
    wait_until(all_stalled)


def stalled_pair(rig, raw_app, head):
    client, app = raw_app.pair(rig.port, GET)
    app.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
    # Loopback's buffers would take megabytes for each, which only makes the test slow.
    for connection in rig.call(list, rig.relay.open_connections):
        connection.client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
    return client, app.send(head)


def test_floods_of_tiny_messages_do_not_keep_a_drain_past_its_deadline(serve, raw_app):
    agent = serve(TIMEOUT="2s")
    for opening, head, row in FLOODS.values():
        client, app = raw_app.pair(agent.port, opening)
        app.send(head)
        until_it_fails(lambda app=app, rows=row * 50_000: app.send(rows))
        until_it_fails(lambda client=client: client.sock.recv(1 << 20))
    agent.signal()
    assert agent.wait() == 0
    assert agent.report["duration_seconds"] < 2 + 2  # the kill timeout that the manual asks for


@pytest.mark.parametrize(("seconds_a_byte", "expected"), [(0, side.LARGEST_READ), (1e-6, side.SMALLEST_READ)])
def test_reads_grow_while_they_are_cheap_and_shrink_when_they_are_costly(
    seconds_a_byte, expected, start_rig, raw_app, monkeypatch
):
    reads, track = [], Http1.from_app
    monkeypatch.setattr(Http1, "from_app", lambda self, data: reads.append(len(data)) or track(self, data))
    monkeypatch.setattr(side, "monotonic", lambda: sum(reads) * seconds_a_byte)
    client, app = raw_app.pair(start_rig().port, GET)
    response = CHUNKED + chunks(bytes(1000)) * 2000
    with ThreadPoolExecutor() as pool:
        pool.submit(app.send, response)
        client.expect(response)
    assert max(reads[1:]) == expected


@pytest.mark.parametrize("edited", [False, True])
def test_a_stalled_subscriber_costs_one_read_also_after_the_app_resets(edited, start_rig, raw_app):
    rig, event = start_rig(), chunks(b"data: 1\n\n")
    client, app = stalled_pair(rig, raw_app, EVENTS)
    if edited:
        rig.call(rig.relay.drain_until, math.inf)
        rig.tell_all("leave")
    fill(rig, [app], event * 100)
    app.reset()
    got = client.read(len(EVENTS))
    while piece := client.sock.recv(4096):
        assert rig.figures.buffered_bytes < side.LARGEST_READ + 100
        got += piece
    assert (EVENTS + event * len(got)).startswith(got)


@pytest.mark.parametrize("total", [0, buffers.TOTAL_BYTES])
def test_past_the_total_each_stalled_reader_adds_only_the_smallest_read(
    total, start_rig, raw_app, monkeypatch
):
    monkeypatch.setattr(buffers, "TOTAL_BYTES", total)
    monkeypatch.setattr(side, "monotonic", lambda: 0)
    rig, count = start_rig(), 20
    fill(rig, [stalled_pair(rig, raw_app, CHUNKED)[1] for _ in range(count)], chunks(bytes(4000)) * 50)
    is_bounded = rig.figures.buffered_bytes < side.LARGEST_READ + count * (side.SMALLEST_READ + 100)
    assert is_bounded == (total == 0)
    client, app = raw_app.pair(rig.port, GET)
    response = b"HTTP/1.1 200 OK\r\n\r\n" + os.urandom(1_000_000)
    with ThreadPoolExecutor() as pool:
        pool.submit(app.send, response)
        client.expect(response)


def test_long_bodies_pass_unseen_and_the_next_message_is_still_found(start_rig, raw_app, monkeypatch):
    seen, track = [], Http1.from_app
    monkeypatch.setattr(Http1, "from_app", lambda self, data: seen.append(len(data)) or track(self, data))
    rig, bodies = start_rig(), [os.urandom(size) for size in (3_000_000, 1, 700_001)]
    pairs = [raw_app.pair(rig.port, GET * 4) for _ in range(2)]  # both use the one pipe
    responses = [
        b"".join(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body) for body in order)
        + OK
        for order in itertools.islice(itertools.permutations(bodies), 0, 6, 5)
    ]
    with ThreadPoolExecutor(4) as pool:
        for (_, app), response in zip(pairs, responses, strict=True):
            pool.submit(app.send, response)
        list(pool.map(lambda pair, response: pair[0].expect(response), pairs, responses))
    figures = rig.figures
    assert (figures.connections["main", "http1"], figures.requests_in_flight["main", "http1"]) == (2, 0)
    assert sum(seen) < len(responses[0])


@pytest.mark.parametrize("size", [1, 5000, 12_000])
def test_a_short_answer_and_the_apps_fin_reach_the_client_in_one_packet(size, start_rig, raw_app):
    def packets():  # This is `tcpi_segs_in`.
        return int.from_bytes(
            client.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 144)[140:], sys.byteorder
        )

    rig, answer = start_rig(), b"HTTP/1.1 200 OK\r\n\r\n" + bytes(size)
    client, app = raw_app.pair(rig.port, GET)
    before = packets()
    rig.call(lambda: app.send(answer).close())  # The relay is not running meanwhile, so it finds both.
    assert client.read_to_end() == answer
    assert (packets() - before == 1) == (size < 8192)


def test_an_urgent_byte_does_not_stall_a_spliced_body(start_rig, raw_app):
    client, app = raw_app.pair(start_rig().port, b"\0")
    body = os.urandom(1_000_000)

    def send():
        client.send(body).sock.send(b"!", socket.MSG_OOB)
        client.send(body)

    with ThreadPoolExecutor() as pool:
        pool.submit(send)
        app.expect(body * 2)


def test_a_connection_is_edited_only_once_it_is_told_something_and_not_after_a_resume(start_rig, raw_app):
    rig = start_rig()
    for opening, answer in [(GET, OK), (UPGRADE, UPGRADED), (b"\0", b"\0")]:
        client, app = raw_app.pair(rig.port, opening)
        app.send(answer)
        client.expect(answer)
    rig.call(rig.relay.drain_until, math.inf)
    assert rig.edited == 0
    rig.tell_all("leave")
    assert rig.edited == 1
    rig.call(rig.relay.stop_draining)
    assert rig.edited == 0


@pytest.mark.parametrize("level", ["debug", "info"])
def test_the_debug_log_tells_each_connections_story_in_a_drain(level, serve, raw_app):
    agent = serve(LOG_LEVEL=level)
    client, app = raw_app.pair(agent.port, GET)
    peer = "{}:{}".format(*client.sock.getsockname())
    agent.shed()
    app.send(OK)
    client.read_to_end()
    client.close()
    agent.wait()
    story = [
        (line["event"], line["link"]) for line in agent.logs if line.get("peer") == peer and "link" in line
    ]
    expected = [
        ("told to leave", "open"),
        ("finished", "lingering"),
        ("client ended", "flushing"),
        ("flushed", "closed"),
        ("is counted", "closed"),
    ]
    assert story == (expected if level == "debug" else [])
