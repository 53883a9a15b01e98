"""TLS toward an app that serves it itself, and finding out which protocols that app accepts."""

import contextlib
import socket
import ssl
from collections.abc import Callable, Sequence
from functools import cache, partial

from agent.base.tls import ALPN_CHOICES, unverified_context
from agent.protocols.proxy_header import UNKNOWN_CALLER, proxy_header
from agent.relay.connector import Connector, PendingConnect
from agent.relay.handshake import TlsHandshake
from agent.relay.poller import Poller
from agent.relay.sockets import Socket
from agent.relay.tls import Session, describe_failure


def session_for_app(server_name: str | None, protocols: tuple[str, ...]) -> Session:
    try:
        return Session(_context(protocols), server_name)
    except (ValueError, ssl.SSLError):  # The name that the client sent is not a valid host name.
        return Session(_context(protocols))


_context = cache(unverified_context)


class AlpnProbe:
    """Finds out which protocols the app accepts, so that clients are offered only those.

    A TLS server names just one protocol in each handshake. So the probe offers all of them, then all but
    the one that the app picked, and so on.
    """

    def __init__(
        self,
        connector: Connector,
        poller: Poller,
        sends_header: bool,
        on_result: Callable[[Sequence[str]], None],
    ) -> None:
        self.problem: str | None = "the app has not yet said which protocols it speaks over TLS"
        self._connector = connector
        self._poller = poller
        self._sends_header = sends_header
        self._on_result = on_result
        self._attempt: PendingConnect | TlsHandshake | None = None

    def start(self) -> None:
        if not self._attempt:
            self._ask([])

    def close(self) -> None:
        if self._attempt:
            self._attempt.cancel()

    def _ask(self, accepted: list[str]) -> None:
        if pending := self._connector.connect(accepted, self._connected, self._failed):
            self._attempt = pending

    def _connected(self, accepted: list[str], sock: Socket) -> None:
        with contextlib.suppress(OSError):  # If this fails, so will the handshake.
            if self._sends_header:
                is_unix = sock.family == socket.AF_UNIX
                sock.send(UNKNOWN_CALLER if is_unix else proxy_header(sock.getsockname(), sock.getpeername()))
        session = session_for_app(None, tuple(name for name in ALPN_CHOICES if name not in accepted))
        on_done, on_failure = partial(self._answered, accepted), partial(self._failed, accepted)
        self._attempt = TlsHandshake(self._poller, sock, session, on_done, on_failure)

    def _answered(self, accepted: list[str], sock: Socket, session: Session) -> None:
        picked = session.ssl.selected_alpn_protocol()
        with contextlib.suppress(OSError):
            sock.send(session.close_notify())
        sock.close()
        self._attempt = None
        if picked:
            accepted = [*accepted, picked]
        if picked and len(accepted) < len(ALPN_CHOICES):
            self._ask(accepted)
        else:
            self._finish(accepted)

    def _failed(self, accepted: list[str], error: OSError) -> None:
        self._attempt = None
        if accepted:  # Some servers fail the handshake when they speak nothing that is offered.
            self._finish(accepted)
            return
        if self.problem:
            reason = describe_failure(error)
            self.problem = f"DRAIN_APP_TLS is set, but a TLS handshake with the app failed ({reason})"

    def _finish(self, accepted: list[str]) -> None:
        self.problem = None
        self._on_result(accepted or ALPN_CHOICES[-1:])
