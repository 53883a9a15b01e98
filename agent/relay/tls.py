"""TLS on one socket: the session, and a side that encrypts. `handshake.py` starts a session.

OpenSSL works on memory buffers here and never on the socket, so backpressure, half-closes and budgets
are the same as in cleartext.
"""

import contextlib
import ssl
import time

from agent.relay.side import Side
from agent.relay.sockets import Socket

# OpenSSL's memory buffers never shrink, so they are given one record's worth at a time.
RECORD_BYTES = 16 * 1024


def describe_failure(error: OSError) -> str:
    """Prefer OpenSSL's name for the error, which is short and can be looked up."""
    return getattr(error, "reason", None) or error.strerror or str(error)


class Session:
    __slots__ = ("_incoming", "_outgoing", "ended", "ssl")

    def __init__(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self.ssl = context.wrap_bio(self._incoming, self._outgoing, is_server, server_name)
        self.ended = False  # The peer has sent close_notify.

    def shake_hands(self, data: bytes) -> bool:
        """Return True once the handshake is over, and raise an OSError if it has failed."""
        self._incoming.write(data)
        try:
            self.ssl.do_handshake()
        except ssl.SSLWantReadError:
            return False
        # OpenSSL checks no dates when it resumes a session. See `TlsFiles.server_context`.
        client = self.ssl.getpeercert() if self.ssl.server_side and self.ssl.session_reused else None
        if client and ssl.cert_time_to_seconds(str(client["notAfter"])) <= time.time():
            self._outgoing.read()
            raise PermissionError("the client resumed a session whose certificate has expired")
        return True

    def decrypt(self, data: bytes) -> bytes:
        incoming, plain = self._incoming, b""
        for start in range(0, len(data) or 1, RECORD_BYTES):
            incoming.write(data[start : start + RECORD_BYTES])
            try:
                while incoming.pending and not self.ended:
                    plain += (piece := self.ssl.read(RECORD_BYTES))
                    self.ended = not piece
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLZeroReturnError:
                self.ended = True
        return plain

    def encrypt(self, data: bytes) -> bytes:
        if len(data) > RECORD_BYTES:
            starts = range(0, len(data), RECORD_BYTES)
            return b"".join([self.encrypt(data[start : start + RECORD_BYTES]) for start in starts])
        self.ssl.write(data)
        return self._outgoing.read()

    def close_notify(self) -> bytes:
        with contextlib.suppress(
            ssl.SSLError
        ):  # `unwrap` raises because the peer's own close_notify has not come.
            self.ssl.unwrap()
        return self._outgoing.read()

    @property
    def has_unread(self) -> bool:
        return bool(self._incoming.pending)

    def take_output(self) -> bytes:
        """Return what OpenSSL wants to send of its own accord: handshake messages and alerts."""
        return self._outgoing.read()


class TlsSide(Side):
    """A side that encrypts. `pending` holds plain text until `secure` is called, and ciphertext after."""

    __slots__ = ("session",)
    is_encrypted = True

    def secure(self, sock: Socket, session: Session) -> None:
        self.session = session
        if self.pending:
            self._set_pending(session.encrypt(self.pending))
        self.attach(sock)
        if session.has_unread:  # The handshake's last read held application data too.
            self._shared.poller.defer(self, self._forward_unread)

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

    def _forward_unread(self) -> None:
        if self.sock and not self.ended:
            self.heard_at = self._shared.moment.now
            self._forward_and_track(b"")

    def _forward_and_track(self, data: bytes) -> None:
        try:
            plain = self.session.decrypt(data)
        except ssl.SSLError as error:
            self._read_failed(error)
            return
        if plain:
            Side._forward_and_track(self, plain)
        if self.session.ended and self.sock and not self.ended:
            self._end()
