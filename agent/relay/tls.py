"""TLS on one socket: the handshake, and then a side that encrypts.

OpenSSL works on memory buffers here and never on the socket, so backpressure, half-closes and budgets
are the same as in cleartext.
"""

import contextlib
import ssl
from collections.abc import Callable
from select import EPOLLIN, EPOLLOUT

from agent.base.logs import Logger
from agent.protocols.proxy_header import proxy_header_size
from agent.relay.poller import Poller
from agent.relay.side import Side
from agent.relay.sockets import Socket

log = Logger(__name__)

# OpenSSL's memory buffers never shrink, so they are given one record's worth at a time.
_RECORD_BYTES = 16 * 1024


def describe_failure(error: OSError) -> str:
    """OpenSSL's own name for it where there is one, which is short and can be looked up."""
    return getattr(error, "reason", None) or error.strerror or str(error)


class Session:
    __slots__ = ("_incoming", "_outgoing", "ended", "ssl")

    def __init__(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self.ssl = context.wrap_bio(self._incoming, self._outgoing, is_server, server_name)
        self.ended = False  # the peer has sent close_notify

    def shake_hands(self, data: bytes) -> bool:
        """Whether the handshake is over. Raises an SSLError if it has failed."""
        self._incoming.write(data)
        try:
            self.ssl.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    def decrypt(self, data: bytes) -> bytes:
        incoming, plain = self._incoming, b""
        for start in range(0, len(data) or 1, _RECORD_BYTES):
            incoming.write(data[start : start + _RECORD_BYTES])
            try:
                while incoming.pending and not self.ended:
                    plain += (piece := self.ssl.read(_RECORD_BYTES))
                    self.ended = not piece
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLZeroReturnError:
                self.ended = True
        return plain

    def encrypt(self, data: bytes) -> bytes:
        if len(data) > _RECORD_BYTES:
            starts = range(0, len(data), _RECORD_BYTES)
            return b"".join([self.encrypt(data[start : start + _RECORD_BYTES]) for start in starts])
        self.ssl.write(data)
        return self._outgoing.read()

    def close_notify(self) -> bytes:
        with contextlib.suppress(ssl.SSLError):  # it would go on to wait for the peer's
            self.ssl.unwrap()
        return self._outgoing.read()

    @property
    def has_unread(self) -> bool:
        return bool(self._incoming.pending)

    def take_output(self) -> bytes:
        """What OpenSSL has to say by itself: handshake messages and alerts."""
        return self._outgoing.read()


class Handshake:
    """Runs as a chore, since each step may take a millisecond. Owns the socket until `on_done` has it."""

    def __init__(
        self,
        poller: Poller,
        sock: Socket,
        session: Session,
        on_done: Callable[["Handshake"], None],
        on_failure: Callable[["Handshake", OSError], None],
    ) -> None:
        self.sock = sock
        self.session = session
        self.proxy_header = b""  # one that came before the handshake
        self.begun = not session.ssl.server_side
        self._poller = poller
        self._on_done = on_done
        self._on_failure = on_failure
        self._unsent = b""
        self._shaken = self._over = False
        self.on_ready(0)

    def on_ready(self, events: int) -> None:
        self._poller.watch(self.sock.fileno(), self, 0)
        self._poller.add_chore(self, self._step)

    def on_fault(self) -> None:
        log.exception("an internal error in a TLS handshake")
        self._fail(OSError("an internal error"))

    def cancel(self) -> None:
        self._over = True
        self._poller.forget(self.sock.fileno())
        self.sock.close()

    def _step(self) -> None:
        if self._over:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                self._exchange()
        except OSError as error:
            with contextlib.suppress(OSError):
                self.sock.send(self.session.take_output())  # an alert, which tells the peer why
            self._fail(error)
            return
        if self._shaken and not self._unsent:
            self._over = True
            self._on_done(self)
        else:
            self._poller.watch(self.sock.fileno(), self, EPOLLOUT if self._unsent else EPOLLIN)

    def _exchange(self) -> None:
        if not (self._shaken or self._unsent):
            self._shaken = self.session.shake_hands(self._receive())
            self._unsent = self.session.take_output()
        if self._unsent:
            self._unsent = self._unsent[self.sock.send(self._unsent) :]

    def _receive(self) -> bytes:
        try:
            data = self.sock.recv(_RECORD_BYTES)
        except BlockingIOError:
            return b""
        if not data:
            raise ConnectionAbortedError("the connection ended during the handshake")
        if self.begun:
            return data
        seen = self.proxy_header = self.proxy_header + data
        if (size := proxy_header_size(seen)) is None:
            return b""
        self.proxy_header, self.begun = seen[:size], len(seen) > size
        return seen[size:]

    def _fail(self, error: OSError) -> None:
        if not self._over:
            self.cancel()
            self._on_failure(self, error)


class TlsSide(Side):
    """Until it is secured `pending` is plain text, and from then on it is encrypted."""

    __slots__ = ("session",)
    is_encrypted = True

    def secure(self, sock: Socket, session: Session) -> None:
        self.session = session
        if self.pending:
            self._keep(session.encrypt(self.pending))
        self.attach(sock)
        if session.has_unread:  # the handshake's last read held a message too
            self._plumbing.poller.add_chore(self, self._pass_unread)

    @property
    def ended_properly(self) -> bool:
        return self.sock is None or self.session.ended

    def send(self, data: bytes) -> None:
        if self.sock and self.writable:
            try:
                data = self.session.encrypt(data)
            except ssl.SSLError as error:
                self._write_failed(error)
        Side.send(self, data)

    def send_eof(self, complete: bool = True) -> None:
        if complete and self.sock and self.writable:
            Side.send(self, self.session.close_notify())
        super().send_eof()

    def _pass_unread(self) -> None:
        if self.sock and not self.ended:
            self.heard_at = self._plumbing.moment.now
            self._pass(b"")

    def _pass(self, data: bytes) -> None:
        try:
            plain = self.session.decrypt(data)
        except ssl.SSLError as error:
            self._read_failed(error)
            return
        if plain:
            Side._pass(self, plain)
        if self.session.ended and self.sock and not self.ended:
            self._end()
