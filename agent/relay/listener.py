"""A listening socket that can refuse connections, or leave them queued, and later take them again."""

import contextlib
import socket
from collections.abc import Callable
from select import EPOLLIN
from typing import Any

from agent.base.logs import Logger
from agent.base.ports import Address
from agent.relay.poller import Poller
from agent.relay.private_api import accept
from agent.relay.sockets import Socket

log = Logger(__name__)

BACKLOG = 4096
_BATCH = 16


class _Listening(socket.socket):
    """A socket whose `family` is a plain number, since making the enum for each client is slow."""

    __slots__ = ()
    family = socket.SocketType.family  # type: ignore[assignment]


def bind(address: Address, transparent: bool = False) -> socket.socket:
    """Return a socket that is bound but not listening, which reserves the port and refuses connections."""
    everywhere = not address.host and socket.has_dualstack_ipv6()
    host = address.host or ("::" if everywhere else "0.0.0.0")
    # `min` prefers an IPv4 address.
    family, *_, sockaddr = min(socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM))
    sock = _Listening(family)
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        # Accepted sockets inherit these two. Keep-alive probes free the clients that vanished.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        if transparent:
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, True)
        sock.setblocking(False)
        sock.bind(sockaddr)
    except OSError:
        sock.close()
        raise
    return sock


class Listener:
    def __init__(
        self,
        address: Address,
        transparent: bool,
        poller: Poller,
        on_client: Callable[[Socket, Any], None],
        on_error: Callable[[OSError], None],
    ) -> None:
        self.problem: str | None = None  # This says why it is not listening although it should be.
        self._transparent = transparent
        self._poller = poller
        self._on_client = on_client
        self._on_error = on_error
        self._socket: socket.socket | None = bind(address, transparent)
        self._address = Address(*self._socket.getsockname()[:2])  # Binding again then needs no DNS.
        self._listening = self._accepting = False

    def set_state(self, listening: bool, accepting: bool) -> None:
        self.problem = None
        if listening and not self._listening:
            self._listen()
        elif self._listening and not listening:
            self._refuse()
        self._set_accepting(self._listening and accepting)

    def close(self) -> None:
        self._set_accepting(False)
        if self._socket:
            self._socket.close()
        self._socket, self._listening = None, False

    def accept_all(self) -> None:
        self._accept(BACKLOG)

    def on_ready(self, events: int) -> None:
        self._accept(_BATCH)

    def on_fault(self) -> None:
        log.exception("an internal error while accepting")
        self._set_accepting(False)

    def _listen(self) -> None:
        try:
            self._socket = self._socket or bind(self._address, self._transparent)
            self._socket.listen(BACKLOG)
            self._listening = True
        except OSError as error:
            self.problem = f"cannot listen on {self._address}: {error.strerror}"

    def _refuse(self) -> None:
        self._listening = False
        self.accept_all()  # Closing would reset the clients that are in the kernel's queue.
        self.close()
        with contextlib.suppress(OSError):
            self._socket = bind(self._address, self._transparent)

    def _set_accepting(self, accepting: bool) -> None:
        if self._socket and accepting != self._accepting:
            self._accepting = accepting
            self._poller.watch(self._socket.fileno(), self, EPOLLIN if accepting else 0)

    def _accept(self, most: int) -> None:
        for _ in range(most):
            if not (self._accepting and self._socket):
                return
            try:
                client, peer = accept(self._socket)
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:  # No descriptor is free. Pause until `set_state`, or this would spin.
                self._set_accepting(False)
                self._on_error(error)
                return
            client.setblocking(False)
            self._on_client(client, peer)
