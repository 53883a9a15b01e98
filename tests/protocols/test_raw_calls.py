"""On raw TCP, a call that was open when shedding began delays the hand-over."""

import contextlib
import ssl

import pytest
import trustme

from tests.protocols.wire import Wire


def test_an_idle_connection_is_left_to_the_app_at_once(wire):
    wire.client(b"\0query")
    wire.app(b"answer")
    wire.leave()
    wire.client(b"a later query")
    assert wire.is_left_to_app()


def test_an_open_call_is_waited_for_until_its_answer_is_over(wire):
    wire.client(b"\0query")
    wire.leave()
    wire.wait(10)
    assert (wire.is_left_to_app(), wire.is_left_to_app(last_chance=True)) == (False, True)
    wire.app(b"the first rows")
    assert not wire.is_left_to_app()
    wire.wait(0.1)
    assert wire.is_left_to_app()


def test_a_client_that_asks_again_has_had_its_answer(wire):
    wire.client(b"\0query")
    wire.leave()
    wire.app(b"answer")
    wire.client(b"query")
    assert wire.is_left_to_app()


@pytest.mark.parametrize("answered", [True, False])
def test_it_is_unsure_only_if_the_app_closes_without_answering(answered, wire):
    wire.client(b"\0query")
    wire.leave()
    wire.app(b"answer" * answered)
    wire.editor.goodbye.app_ended(cuts=False)
    assert (wire.out.doubt is None, wire.out.forced) == (answered, False)


class Tls:
    """A real TLS client and server, whose bytes pass through a wire."""

    def __init__(self, version):
        authority, server = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        client = ssl.create_default_context()
        authority.issue_cert("a.example").configure_cert(server)
        authority.configure_trust(client)
        client.maximum_version = version
        self.wire = Wire()
        self._to_client, self._from_client, self._to_app, self._from_app = (ssl.MemoryBIO() for _ in range(4))
        self.client = client.wrap_bio(self._to_client, self._from_client, server_hostname="a.example")
        self.app = server.wrap_bio(self._to_app, self._from_app, server_side=True)
        while not self._handshake(self.client):
            self.carry()

    def carry(self):
        if sent := self._from_client.read():
            self._to_app.write(self.wire.client(sent))
        self._handshake(self.app)
        if sent := self._from_app.read():
            self._to_client.write(self.wire.app(sent))
        return self.wire.tracker.client_spoke_last

    def _handshake(self, end):
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
            return True


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_tls_own_messages_are_neither_calls_nor_answers(version):
    assert not Tls(version).carry()
    tls = Tls(version)
    tls.client.write(b"a query")
    assert tls.carry()
    tls.app.write(b"an answer")
    assert not tls.carry()
    tls.client.read()
    with pytest.raises(ssl.SSLWantReadError):
        tls.client.unwrap()
    assert not tls.carry()
