"""Past a limit the agent pauses, refuses or stops looking, and counts that. It never fails."""

import os
import resource
import select
import socket
import sys

import pytest

from agent.protocols.tracker import MAX_HEAD_BYTES
from tests.support.messages import GET, OK, OK_AND_CLOSE, UPGRADE, UPGRADED, ws
from tests.support.net import wait_until

WAIT = b"GET /wait HTTP/1.1\r\nHost: a\r\n\r\n"


def with_file_limit(soft, hard):
    return ["sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "sh"]


def test_a_huge_head_and_conflicting_lengths_are_relayed_unchanged_and_counted(serve, raw_app):
    agent = serve()
    huge = b"GET / HTTP/1.1\r\nCookie: " + b"a" * MAX_HEAD_BYTES + b"\r\n\r\n"
    conflicting = b"PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: -1\r\n\r\n"
    pairs = [raw_app.pair(agent.port, opening) for opening in (huge, conflicting)]
    assert [agent.metric("limit_hits_total", limit=limit) for limit in ("head_size", "unparsable")] == [1, 1]
    agent.shed()
    for client, app in pairs:
        app.send(OK).close()
        assert client.read_to_end() == OK


def test_accepting_pauses_at_the_connection_limit_and_nobody_is_dropped(serve, raw_app):
    agent = serve(MAX_CONNECTIONS=3)
    pairs = [raw_app.pair(agent.port, GET) for _ in range(3)]
    queued = [raw_app.connect(agent.port).send(GET) for _ in range(5)]
    assert (agent.metric("connections"), agent.metric("limit_hits_total", limit="connections")) == (3, 1)
    for client in queued:
        for end in pairs.pop(0):
            end.close()
        pairs.append((client, raw_app.accept().expect(GET).send(OK)))
        client.expect(OK)
        assert agent.metric("connections") == 3


def test_more_clients_than_descriptors_leave_the_admin_port_and_a_drain_working(serve, raw_app):
    agent = serve(prefix=with_file_limit(100, 100), TIMEOUT="3s")
    client, app = raw_app.pair(agent.port, GET)
    for _ in range(150):
        raw_app.connect(agent.port).send(GET)
        raw_app.connect(agent.admin_port)
    wait_until(lambda: agent.metric("connections") == agent.metric("max_connections"))
    assert agent.ready and agent.metric("limit_hits_total", limit="admin_connections")
    assert agent.metric("limit_hits_total", limit="descriptors") == 0
    agent.shed()
    app.send(OK)
    assert client.read_to_end() == OK_AND_CLOSE
    assert agent.closed()["http1", "graceful"] == 1


def test_with_no_descriptor_left_at_all_the_app_is_not_blamed_and_a_drain_ends(serve, raw_app):
    agent = serve()
    client, app = raw_app.pair(agent.port, GET)
    resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, (3, 3))
    agent.shed()
    app.send(OK)
    assert client.read_to_end() == OK_AND_CLOSE
    assert agent.wait() == 0
    assert [line["outcome"] for line in agent.logs if line["message"] == "drained"] == ["clean"]
    assert not [line for line in agent.logs if line["message"].startswith("not ready")]


def test_callers_of_wait_beyond_the_limit_are_refused_and_their_places_are_reused(serve, raw_app):
    agent = serve(prefix=with_file_limit(256, 256), MIN_DELAY="15s")
    agent.signal()
    agent.wait_phase("withdrawing")
    callers = [raw_app.connect(agent.admin_port).send(WAIT) for _ in range(10)]
    wait_until(lambda: len(select.select([caller.sock for caller in callers], [], [], 0)[0]) == 2)
    assert (agent.get("/wait")[0], agent.metric("limit_hits_total", limit="waiters")) == (503, 3)
    for caller in callers:
        caller.close()
    agent.get("/livez")
    with pytest.raises(TimeoutError):
        agent.get("/wait", timeout=0.5)


def test_it_raises_its_own_file_limit_but_not_the_apps(serve):
    script = 'echo "the app may open $(ulimit -Sn)"; exec sleep 60'
    agent = serve(prefix=with_file_limit(200, 900), wrap=["sh", "-c", script])
    wait_until(lambda: "the app may open 200\n" in agent.output)
    assert resource.prlimit(agent.pid, resource.RLIMIT_NOFILE) == (900, 900)
    agent.signal()
    agent.wait()


@pytest.mark.parametrize("stderr", ["blocked", "broken", "closed"])
def test_a_useless_stderr_stops_neither_traffic_nor_a_drain(stderr, serve, raw_app):
    unread, full = socket.socketpair()
    with unread, full:
        full.setblocking(False)
        with pytest.raises(BlockingIOError):
            while True:
                full.send(bytes(4096))
        full.setblocking(True)
        if stderr == "broken":
            unread.close()
        prefix = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"] if stderr == "closed" else []
        agent = serve(prefix=prefix, popen={"stderr": full})
        client, app = raw_app.pair(agent.port, GET)
        agent.signal()
        agent.wait_phase("shedding")
        app.send(OK)
        assert client.read_to_end() == OK_AND_CLOSE
        assert agent.closed() == {("http1", "graceful"): 1}


@pytest.mark.parametrize("kind", ["in no folder", "a FIFO with no reader", "on a full disk"])
def test_an_unwritable_report_file_does_not_stop_a_drain(kind, serve, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    paths = {"in no folder": tmp_path / "no" / "report", "on a full disk": "/dev/full"}
    agent = serve(REPORT_FILE=paths.get(kind, tmp_path / "fifo"))
    agent.signal()
    assert agent.wait() == 0
    assert {"drained", "cannot write DRAIN_REPORT_FILE"} <= {line["message"] for line in agent.logs}


def test_a_fault_in_a_tracker_costs_one_connection_its_tracking_and_no_more(start_agent, raw_app):
    inject = (
        "import sys; from agent.protocols.websocket.tracker import WebSocket as W;"
        "W.from_app = lambda *_: 1 / 0;"
        "from agent.cli import main; del sys.argv[1]; sys.exit(main())"
    )
    agent = start_agent(raw_app.port, prefix=[sys.executable, "-c", inject]).wait_phase("serving")
    client, app = raw_app.pair(agent.port, UPGRADE)
    for piece in (UPGRADED, ws(b"one"), ws(b"two")):
        app.send(piece)
        client.expect(piece)
    assert (agent.metric("connection_errors_total"), agent.metric("connections", protocol="tcp")) == (1, 1)
