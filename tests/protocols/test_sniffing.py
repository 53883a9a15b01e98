import random

import pytest

from agent.protocols.proxy_header import proxy_header
from tests.protocols.wire import SEEDS, assert_splits_agree, with_drain
from tests.support.messages import GET, PREFACE, PROXY_HEADERS, SETTINGS, TLS_HELLO

OPENINGS = [
    (GET, "http1"),
    (b"\r\n" + GET, "http1"),
    (b"PROPFIND /caf\xc3\xa9 HTTP/1.0\n\n", "http1"),
    (b"GET /" + b"a" * 1500 + b" HTTP/1.1\r\n\r\n", "http1"),
    (PREFACE + SETTINGS, "http2"),
    (TLS_HELLO, "tcp"),
    (b"*1\r\n$4\r\nPING\r\n", "tcp"),
    (b"GET key\r\n", "tcp"),
    (b"OPTIONS * RTSP/1.0\r\n\r\n", "tcp"),
]


@pytest.mark.parametrize("header", [b"", *PROXY_HEADERS.values()])
@pytest.mark.parametrize(("opening", "protocol"), OPENINGS)
def test_the_first_bytes_decide(opening, protocol, header, wire):
    wire.client(header)
    assert not wire.tracker.carries_traffic
    wire.client(opening)
    assert (wire.tracker.protocol, wire.tracker.carries_traffic) == (protocol, True)


def test_an_app_that_speaks_first_is_opaque(wire):
    wire.app(b"OK")
    wire.client(GET)
    assert wire.tracker.protocol == "tcp"


def test_early_settings_are_no_traffic_and_still_mean_http2(wire):
    wire.app(SETTINGS)
    assert not wire.tracker.carries_traffic
    wire.client(PREFACE)
    assert wire.tracker.settings_seen


def test_an_opaque_connection_gets_its_fin_in_a_lull_and_counts_as_forced(wire):
    wire.client(TLS_HELLO)
    wire.leave()
    wire.wait(60)
    wire.end()
    wire.wait(0.04)
    wire.app(b"still talking")
    wire.wait(0.04)
    assert not wire.out.finished
    wire.wait(0.02)
    assert wire.out.finished and wire.out.forced


@pytest.mark.parametrize("seed", SEEDS)
def test_any_split_gives_the_same_protocol_and_output(seed):
    chance = random.Random(seed)
    opening, protocol = chance.choice(OPENINGS)
    steps = [("client", chance.choice([b"", *PROXY_HEADERS.values()]) + opening)]
    assert assert_splits_agree(steps, seed).tracker.protocol == protocol
    assert steps[0][1].startswith(assert_splits_agree(with_drain(steps, chance), seed).to_app)


@pytest.mark.parametrize(
    ("host", "line"),
    [
        ("::ffff:192.0.2.1", b"PROXY TCP4 192.0.2.1 192.0.2.1 1 2\r\n"),
        ("fe80::1%eth0", b"PROXY TCP6 fe80::1 fe80::1 1 2\r\n"),
    ],
)
def test_our_proxy_header_gives_addresses_in_their_plain_form(host, line):
    assert proxy_header((host, 1), (host, 2)) == line


def test_after_a_resume_an_opaque_connection_is_watched_again(wire):
    wire.client(TLS_HELLO)
    wire.end()
    assert not wire.editor.is_passive
    wire.resume()
    assert wire.editor is None
