"""Connections that wait for the app. When they wait is the lifecycle's business, and is tested there."""

import math

import pytest

from agent.lifecycle.interfaces import Admission
from agent.protocols.http1.goodbye import UNAVAILABLE
from agent.relay import port
from agent.relay.side import LARGEST_READ
from tests.support.messages import GET, OK
from tests.support.net import accepts, wait_until

OTHER = GET.replace(b"/", b"/other", 1)


@pytest.fixture
def holding(start_rig):
    def start(admission=Admission.HOLD, **options):
        rig = start_rig(**options)
        rig.call(rig.relay.set_admission, admission)
        return rig

    return start


def test_one_that_gave_up_never_reaches_the_app_and_the_next_is_served(holding, raw_app):
    rig = holding()
    gave_up, patient = raw_app.connect(rig.port).send(OTHER), raw_app.connect(rig.port).send(GET)
    assert accepts(rig.port)
    wait_until(lambda: rig.figures.requests["main", "http1"] == 2)
    assert not rig.relay.open_connections
    gave_up.close()
    wait_until(lambda: rig.figures.held == 1)
    rig.call(rig.relay.set_admission, Admission.HOLD_IF_REFUSED)
    raw_app.accept().expect(GET).send(OK)
    patient.expect(OK)
    assert (rig.figures.holds, len(rig.relay.open_connections)) == (
        {"served": 1, "abandoned": 1, "refused": 0},
        1,
    )


def test_a_crash_that_the_health_check_has_not_noticed_is_held_too(holding, raw_app):
    rig = holding(Admission.HOLD_IF_REFUSED)
    raw_app.stop_listening()
    client = raw_app.connect(rig.port).send(GET)
    wait_until(lambda: rig.figures.held == 1)
    raw_app.listen()
    raw_app.accept().expect(GET).send(OK)
    client.expect(OK)
    assert rig.figures.holds["served"] == 1


def test_an_upload_waits_in_the_kernel_and_arrives_whole(holding, raw_app):
    rig, upload = holding(), b"PUT / HTTP/1.1\r\nContent-Length: 90000\r\n\r\n" + bytes(range(250)) * 360
    raw_app.connect(rig.port).send(upload)
    assert wait_until(lambda: rig.figures.buffered_bytes) < LARGEST_READ / 4
    rig.call(rig.relay.set_admission, Admission.DIRECT)
    raw_app.accept().expect(upload)


@pytest.mark.parametrize("gives_up", [True, False])
def test_a_long_upload_whose_fin_cannot_be_seen_never_completes_at_the_app(gives_up, holding, raw_app):
    rig, upload = holding(), b"PUT / HTTP/1.1\r\nContent-Length: 400000\r\n\r\n" + bytes(400_000)
    client = raw_app.connect(rig.port).send(upload)
    wait_until(lambda: rig.figures.buffered_bytes)
    if gives_up:
        client.close()
    rig.call(rig.relay.set_admission, Admission.HOLD_IF_REFUSED)
    if gives_up:
        assert len(raw_app.accept().read_to_end()) < len(upload)
    else:
        raw_app.accept().expect(upload).send(OK)
        client.expect(OK)


def test_a_hold_that_runs_out_is_a_refusal_which_a_drain_counts(holding, raw_app):
    rig = holding(hold=0.2)
    raw_app.stop_listening()
    rig.app_listens(False)
    rig.call(rig.relay.drain_until, math.inf)
    client = raw_app.connect(rig.port).send(GET)
    assert client.read_to_end() == UNAVAILABLE
    client.close()
    assert [closing.forced for closing in wait_until(lambda: rig.closings)] == [True]
    assert rig.figures.holds["refused"] == 1


def test_beyond_the_most_that_may_wait_a_client_is_refused_at_once(holding, raw_app, monkeypatch):
    monkeypatch.setattr(port, "MAX_HELD", 2)
    rig = holding()
    *_, third = [raw_app.connect(rig.port).send(GET) for _ in range(3)]
    assert third.read_to_end() == UNAVAILABLE
    assert (rig.figures.held, rig.figures.limit_hits["held"]) == (2, 1)


def test_the_health_path_does_not_fail_while_connections_are_held(start_rig, raw_app):
    rig = start_rig(health_path="/")
    client, app = raw_app.pair(rig.port, OTHER)
    app.send(OK)
    rig.call(rig.relay.set_admission, Admission.HOLD)
    rig.call(rig.relay.drain_until, math.inf)
    client.expect(OK).send(GET)
    app.expect(GET).send(OK)
    rig.call(rig.relay.set_admission, Admission.DIRECT)
    assert client.expect(OK).send(GET).read_to_end() == UNAVAILABLE
