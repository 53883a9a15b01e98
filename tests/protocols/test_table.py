"""A new protocol takes one file and one row."""

import sys

import pytest

from agent.protocols.table import PROTOCOLS
from tests.protocols import toy
from tests.support.messages import UPGRADE, UPGRADED
from tests.support.net import wait_until


@pytest.fixture
def with_row(monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "toy", toy.ROW)


def test_without_its_row_a_protocol_is_opaque(wire):
    wire.client(toy.HELLO)
    assert wire.tracker.protocol == "tcp"


def test_a_row_has_a_protocol_recognised_and_told_to_leave(with_row, wire):
    wire.client(toy.HELLO)
    assert wire.leave() == b""
    assert wire.app(b"hello\n") == b"hello\n" + toy.BYE
    assert wire.counts == {"toy": 1}


def test_a_request_that_crosses_the_goodbye_is_kept_from_the_app_and_counted(with_row, wire):
    wire.client(toy.HELLO)
    wire.app(b"hello\n")
    assert wire.leave() == toy.BYE
    assert (wire.client(b"late\n"), wire.out.forced) == (b"", True)
    assert "came after the goodbye" in wire.out.why_forced


def test_a_row_has_a_protocol_reached_by_an_upgrade(with_row, wire):
    wire.client(UPGRADE.replace(b"WebSocket", b"toy"))
    wire.app(UPGRADED.replace(b"websocket", b"Toy"))
    assert wire.leave() == toy.BYE


def test_the_real_agent_drains_reports_and_measures_it(serve, raw_app):
    agent = serve(prefix=[sys.executable, toy.__file__])
    client, app = raw_app.pair(agent.port, toy.HELLO)
    wait_until(lambda: agent.status["connections"]["toy"] == 1)
    assert agent.metric("connections", protocol="toy") == 1
    assert agent.metric("requests_total", protocol="toy") == 1
    assert agent.metric("requests_in_flight", protocol="toy") == 1
    agent.shed()
    app.send(b"hello\n")
    assert client.read_to_end() == b"hello\n" + toy.BYE
    client.close()
    assert agent.closed() == {("toy", "graceful"): 1}
