"""TLS that the agent ends. The real clients are rows of `make compat`."""

import asyncio
import contextlib
import gc
import math
import os
import queue
import socket
import ssl
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from agent.base.tls import TlsFiles, unverified_context
from agent.relay import closing, handshake, port, termination
from tests.support.messages import GET, OK, OK_AND_CLOSE, PREFACE, PROXY_HEADERS, SETTINGS, goaway
from tests.support.net import wait_until
from tests.support.raw import Peer

AUTHORITY = trustme.CA()
UNTIL_CLOSE = b"HTTP/1.1 200 OK\r\n\r\npart"


def write_pair(folder, **options):
    folder.mkdir(exist_ok=True)
    leaf = AUTHORITY.issue_cert("app.test", **options)
    leaf.cert_chain_pems[0].write_to_path(folder / "cert")
    leaf.private_key_pem.write_to_path(folder / "key")
    return str(folder / "cert"), str(folder / "key")


@pytest.fixture
def secured(start_rig, tmp_path):
    def start(files=None, **options):
        return start_rig(port={"tls": files or TlsFiles(*write_pair(tmp_path)), **options})

    return start


@pytest.fixture
def connect():
    """A client for which an end without close_notify is an error."""
    with contextlib.ExitStack() as stack:

        def open_one(number, *, header=b"", alpn=("h2", "http/1.1"), identity=None, version=None):
            context = ssl.create_default_context()
            context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
            AUTHORITY.configure_trust(context)
            context.set_alpn_protocols(alpn)
            context.maximum_version = version or context.maximum_version
            if identity:
                identity.configure_cert(context)
            plain = stack.enter_context(socket.create_connection(("127.0.0.1", number), 30))
            plain.sendall(header)
            sock = context.wrap_socket(plain, server_hostname="app.test", suppress_ragged_eofs=False)
            return Peer(stack.enter_context(sock))

        yield open_one


@pytest.fixture
def tls_app(raw_app):
    """Makes `raw_app` serve TLS. Gives the connections that carry a byte, each with its server name."""
    accepted, context = queue.Queue(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("unchecked.test").configure_cert(context)
    context.sni_callback = lambda sock, name, _: setattr(sock, "name", name)
    opened = []

    def shake_hands(peer):
        with contextlib.suppress(OSError):
            opened.append(
                sock := context.wrap_socket(peer.sock, server_side=True, suppress_ragged_eofs=False)
            )
            if first := sock.recv(1):
                accepted.put((Peer(sock), first))

    def start(alpn):
        context.set_alpn_protocols(alpn)
        raw_app.on_arrival = shake_hands
        return lambda: accepted.get(timeout=30)

    yield start
    for sock in opened:
        sock.close()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_bytes_pass_both_ways_and_the_goodbye_ends_with_close_notify(version, secured, connect, raw_app):
    rig, body = secured(), os.urandom(2_000_000)
    client = connect(rig.port, version=version)
    assert client.sock.selected_alpn_protocol() == "http/1.1"
    upload = b"PUT / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    download = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(client.send, upload)
        app = raw_app.accept().expect(upload)
        sent.result()
        pool.submit(app.send, download)
        client.expect(download).send(GET)
    app.expect(GET)
    rig.call(rig.relay.drain_until, math.inf)
    rig.tell_all("leave")
    app.send(OK)
    assert client.read_to_end() == OK_AND_CLOSE


def test_the_real_agent_says_goodbye_in_http2_and_shows_the_expiry(serve, connect, raw_app, tmp_path):
    expiry = datetime(2040, 1, 2, tzinfo=UTC)
    cert, key = write_pair(tmp_path, not_after=expiry)
    agent = serve(TLS_CERT=cert, TLS_KEY=key, TLS_ALPN="h2")
    client = connect(agent.port).send(PREFACE + SETTINGS)
    assert client.sock.selected_alpn_protocol() == "h2"
    raw_app.accept().expect(PREFACE + SETTINGS).send(SETTINGS)
    assert agent.metric("certificate_expiry_timestamp_seconds", port="main") == expiry.timestamp()
    agent.signal()
    assert goaway(0) in client.read_to_end()
    assert agent.closed() == {("http2", "graceful"): 1}


@pytest.mark.parametrize("ending", ["the app's FIN", "the app's reset", "a FIN in a sized body", "a cut"])
def test_only_a_proper_end_gets_close_notify(ending, secured, connect, raw_app):
    rig = secured()
    client = connect(rig.port).send(GET)
    response = OK[:-1] if ending == "a FIN in a sized body" else UNTIL_CLOSE
    app = raw_app.accept().expect(GET).send(response)
    client.expect(response)
    {"the app's reset": app.reset, "a cut": lambda: rig.call(rig.relay.cut_all)}.get(ending, app.close)()
    with contextlib.nullcontext() if ending == "the app's FIN" else pytest.raises(OSError):
        client.read_to_end()


@pytest.mark.parametrize("header", PROXY_HEADERS.values(), ids=PROXY_HEADERS)
def test_a_proxy_header_before_the_handshake_is_passed_on(header, secured, connect, raw_app):
    rig = secured()
    client = connect(rig.port, header=header).send(GET)
    raw_app.accept().expect(header + GET).send(OK)
    client.expect(OK)
    assert rig.figures.connections["main", "http1"] == 1


def test_a_client_without_a_trusted_certificate_never_reaches_the_app(secured, connect, raw_app, tmp_path):
    signer = AUTHORITY.create_child_ca()
    signer.cert_pem.write_to_path(tmp_path / "ca")
    rig = secured(TlsFiles(*write_pair(tmp_path), str(tmp_path / "ca")))
    for stranger in (None, AUTHORITY.issue_cert("client.test")):
        with pytest.raises(OSError):
            connect(rig.port, identity=stranger).send(b"stranger").read(1)
    connect(rig.port, identity=signer.issue_cert("client.test")).send(GET)
    raw_app.accept().expect(GET)
    assert rig.figures.handshake_failures == {"main": 2}


@pytest.mark.parametrize(
    ("spoken", "chosen"),
    [(["h2", "http/1.1"], "h2"), (["http/1.1"], "http/1.1"), (["h2"], "h2"), ([], "http/1.1")],
)
def test_a_tls_app_gets_the_clients_name_and_is_offered_only_what_it_speaks(
    spoken, chosen, secured, connect, tls_app
):
    accept = tls_app(spoken)
    rig = secured(app_tls=True)
    wait_until(lambda: rig.app_listens(True) is None)
    client = connect(rig.port).send(GET)
    app, first = accept()
    assert (client.sock.selected_alpn_protocol(), app.sock.name) == (chosen, "app.test")
    assert app.sock.selected_alpn_protocol() == (chosen if spoken else None)
    app.expect(GET.removeprefix(first)).send(UNTIL_CLOSE).close()  # with no close_notify, so neither has ours
    with pytest.raises(ssl.SSLError):
        client.expect(UNTIL_CLOSE).read_to_end()


def test_an_app_that_speaks_no_tls_is_named_as_the_problem(secured, raw_app):
    raw_app.on_arrival = lambda peer: peer.send(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    rig = secured(app_tls=True)
    wait_until(lambda: "DRAIN_APP_TLS is set, but" in rig.app_listens(True))


def test_closing_ends_a_question_that_the_app_has_not_answered(secured, raw_app):
    rig = secured(app_tls=True)
    asked = raw_app.accept()
    asked.sock.recv(1, socket.MSG_PEEK)  # the question has been sent
    rig.call(rig.relay.close)
    assert asked.read_to_end().startswith(b"\x16")  # the ClientHello


def test_a_swapped_link_is_followed_and_a_bad_rotation_keeps_the_last_good_pair(
    secured, connect, raw_app, tmp_path, monkeypatch, caplog
):
    def point_at(name):  # as the kubelet does
        (tmp_path / "new").symlink_to(name)
        (tmp_path / "new").rename(tmp_path / "data")

    def served_year():
        return connect(rig.port).sock.getpeercert()["notAfter"].split()[3]

    monkeypatch.setattr(termination, "RELOAD_INTERVAL", 0.02)
    for year in (2040, 2041, 2042):
        write_pair(tmp_path / str(year), not_after=datetime(year, 6, 1, tzinfo=UTC))
    (tmp_path / "2042/key").write_bytes((tmp_path / "2040/key").read_bytes())
    point_at("2040")
    rig = secured(TlsFiles(str(tmp_path / "data/cert"), str(tmp_path / "data/key")))
    kept = connect(rig.port)
    assert served_year() == "2040"
    point_at("2041")
    wait_until(lambda: datetime.fromtimestamp(rig.figures.certificate_expiry["main"], UTC).year == 2041)
    point_at("2042")
    wait_until(lambda: rig.figures.certificate_reload_failures["main"] == 1)
    write_pair(tmp_path / "expired", not_after=datetime(2020, 6, 1, tzinfo=UTC))
    point_at("expired")
    wait_until(lambda: rig.figures.certificate_reload_failures["main"] == 2)
    assert served_year() == "2041"
    assert "keeping the last good TLS files" in caplog.text
    kept.send(GET)
    raw_app.accept().expect(GET)


def test_a_rotation_to_expired_client_authorities_is_refused(secured, tmp_path, monkeypatch, caplog):
    def write_authorities(*years):
        leaves = (AUTHORITY.issue_cert("ca.test", not_after=datetime(year, 6, 1)) for year in years)
        (tmp_path / "new").write_bytes(b"".join(leaf.cert_chain_pems[0].bytes() for leaf in leaves))
        (tmp_path / "new").rename(tmp_path / "authorities")

    def expiry_year():
        return datetime.fromtimestamp(rig.figures.certificate_expiry["main"], UTC).year

    monkeypatch.setattr(termination, "RELOAD_INTERVAL", 0.02)
    write_authorities(2040)
    rig = secured(TlsFiles(*write_pair(tmp_path), str(tmp_path / "authorities")))
    write_authorities(2020)
    wait_until(lambda: any("for clients has expired" in str(vars(record)) for record in caplog.records))
    assert (rig.figures.certificate_reload_failures["main"], expiry_year()) == (1, 2040)
    write_authorities(2020, 2041)
    wait_until(lambda: expiry_year() == 2041)


def test_a_certificate_that_comes_early_is_taken_up_once_it_is_valid(secured, tmp_path, monkeypatch, caplog):
    def expiry_year():
        return datetime.fromtimestamp(rig.figures.certificate_expiry["main"], UTC).year

    def travel_to(year):
        now = datetime(year, 1, 1, tzinfo=UTC).timestamp()
        monkeypatch.setattr(termination, "time", types.SimpleNamespace(time=lambda: now))

    monkeypatch.setattr(termination, "RELOAD_INTERVAL", 0.02)
    travel_to(2030)
    rig = secured(TlsFiles(*write_pair(tmp_path, not_after=datetime(2040, 6, 1, tzinfo=UTC))))
    start, end = (datetime(year, 6, 1, tzinfo=UTC) for year in (2035, 2045))
    write_pair(tmp_path, not_before=start, not_after=end)
    wait_until(lambda: any("is not valid yet" in str(vars(record)) for record in caplog.records))
    assert expiry_year() == 2040
    travel_to(2036)
    wait_until(lambda: expiry_year() == 2045)


@pytest.fixture
def sessions(monkeypatch):
    """The TLS sessions that the relay has made and that are still in memory."""
    alive, make = weakref.WeakSet(), termination.Termination.new_session

    def new_session(self):
        alive.add((session := make(self)).ssl)
        return session

    monkeypatch.setattr(termination.Termination, "new_session", new_session)
    gc.disable()
    yield alive
    gc.enable()


def client_hello():
    outgoing = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        unverified_context().wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


def test_silent_clients_take_no_session_and_no_slot(secured, connect, raw_app, sessions, monkeypatch):
    monkeypatch.setattr(handshake, "MAX_HANDSHAKES", 1)
    rig = secured()
    for header in (b"", b"", *PROXY_HEADERS.values()):
        raw_app.connect(rig.port).send(header)
    connect(rig.port).send(GET)
    raw_app.accept().expect(GET)
    assert (len(sessions), rig.figures.limit_hits["handshakes"]) == (1, 0)
    assert sum(rig.figures.connections.values()) == 3 + len(PROXY_HEADERS)


@pytest.mark.parametrize("sent", [b"", b"\x16\x03\x01"])
def test_a_client_has_a_limited_time_for_its_handshake(sent, secured, raw_app, sessions, monkeypatch):
    for module in (closing, port):
        monkeypatch.setattr(module, "HANDSHAKE_TIMEOUT", 0.3)
    rig = secured()
    assert raw_app.connect(rig.port).send(sent).read_to_end() == b""
    assert (rig.figures.handshake_failures["main"], len(sessions)) == (bool(sent), 0)


@pytest.mark.parametrize("part", [3, None], ids=["in its ClientHello", "after it"])
def test_a_client_that_stalls_loses_its_slot_to_one_that_waits(
    part, secured, connect, raw_app, sessions, monkeypatch
):
    monkeypatch.setattr(handshake, "MAX_HANDSHAKES", 1)
    for module in (closing, port):
        monkeypatch.setattr(module, "HANDSHAKE_TIMEOUT", 10 if part else 3)
    rig = secured()
    stalled = raw_app.connect(rig.port).send(client_hello()[:part])
    wait_until(lambda: sessions)
    connect(rig.port).send(GET)
    raw_app.accept().expect(GET)
    stalled.read_to_end()
    assert (rig.figures.limit_hits["handshakes"], len(sessions)) == (bool(part), 1)


def test_a_burst_of_clients_waits_its_turn_and_all_are_served(secured, raw_app, monkeypatch):
    async def ask():
        reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
        await asyncio.sleep(handshake.HELLO_STALL_SECONDS * 1.2)  # A busy client is slow to begin.
        await writer.start_tls(context)
        writer.write(GET)
        answer = await reader.readexactly(len(OK))
        writer.transport.abort()
        return answer

    async def burst():
        return await asyncio.gather(*(ask() for _ in range(40)))

    monkeypatch.setattr(handshake, "MAX_HANDSHAKES", 4)
    raw_app.on_arrival = lambda peer: peer.send(OK)
    rig, context = secured(), unverified_context()
    assert asyncio.run(burst()) == [OK] * 40
    assert (rig.figures.limit_hits["handshakes"], rig.figures.handshake_failures["main"]) == (0, 0)


def test_time_in_the_queue_does_not_count_against_a_client(secured, raw_app, monkeypatch):
    for module in (closing, port):
        monkeypatch.setattr(module, "HANDSHAKE_TIMEOUT", 0.5)
    monkeypatch.setattr(handshake, "MAX_HANDSHAKES", 0)
    rig, hello = secured(), client_hello()
    queued = raw_app.connect(rig.port).send(hello)
    assert raw_app.connect(rig.port).read_to_end() == b""  # This later, silent one has run out of time.
    monkeypatch.setattr(handshake, "MAX_HANDSHAKES", 1)
    queued.expect(b"\x16")  # The ServerHello starts so.


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_session_does_not_outlive_the_clients_certificate(version, secured, raw_app, tmp_path):
    def ask(session):
        plain = socket.create_connection(("127.0.0.1", rig.port), 30)
        with plain, context.wrap_socket(plain, session=session) as sock:
            sock.sendall(GET)
            if sock.recv(len(OK)) != OK:
                raise ConnectionError
            session = sock.session
            sock.unwrap()  # Only a session that ends properly stays in OpenSSL's cache.
            return session

    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca")
    rig = secured(TlsFiles(*write_pair(tmp_path), str(tmp_path / "ca")))
    raw_app.on_arrival = lambda peer: peer.expect(GET).send(OK).close()
    context, expiry = unverified_context(), datetime.now(UTC) + timedelta(seconds=3)
    context.maximum_version = version
    AUTHORITY.issue_cert("client.test", not_after=expiry).configure_cert(context)
    session = ask(ask(None))
    wait_until(lambda: time.time() > expiry.timestamp() + 1)
    with pytest.raises(OSError):
        ask(session)
    assert rig.figures.handshake_failures == {"main": 1}


def test_cleartext_on_a_tls_port_is_counted_and_closed(secured, raw_app):
    rig = secured()
    with contextlib.suppress(ConnectionResetError):
        raw_app.connect(rig.port).send(GET).read_to_end()
    assert rig.figures.handshake_failures == {"main": 1}


def test_a_client_in_its_handshake_is_an_arrival_when_the_drain_is_about_to_end(
    secured, raw_app, monkeypatch
):
    monkeypatch.setattr("agent.relay.server._HANDSHAKE_SECONDS", 60)
    rig = secured()
    rig.call(rig.relay.drain_until, math.inf)
    rig.call(rig.relay.catch_up)
    assert rig.arrivals == 0
    raw_app.connect(rig.port).send(b"\x16\x03\x01")
    wait_until(lambda: rig.call(rig.relay.catch_up) or rig.arrivals)
