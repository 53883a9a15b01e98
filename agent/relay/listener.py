"""A listening socket that can refuse connections, or leave them queued, and later take them again."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from agent.config.settings import Address
from agent.relay import untasked

BACKLOG = 4096
_BATCH = 64


class _Socket(socket.socket):
    """Gives its family and type as plain numbers: the enums cost more than `accept` itself."""

    __slots__ = ()
    family = socket.SocketType.family  # type: ignore[assignment]
    type = socket.SocketType.type  # type: ignore[assignment]


def bind(address: Address) -> socket.socket:
    """Bound but not listening, so the port is ours and refuses connections."""
    everywhere = not address.host and socket.has_dualstack_ipv6()
    host = address.host or ("::" if everywhere else "0.0.0.0")
    family, *_, sockaddr = min(socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM))  # IPv4 first
    sock = _Socket(family)
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        sock.setsockopt(
            socket.SOL_SOCKET, socket.SO_KEEPALIVE, True
        )  # inherited; frees clients that vanished
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        sock.setblocking(False)
        sock.bind(sockaddr)
    except OSError:
        sock.close()
        raise
    return sock


class Listener:
    """Accepts in batches. The loop's own server takes one a turn, which costs more, and it cannot pause."""

    def __init__(
        self,
        address: Address,
        new_protocol: Callable[[], asyncio.Protocol],
        on_error: Callable[[OSError], None],
    ) -> None:
        self.problem: str | None = None  # why it is not listening though it should be
        self._new_protocol = new_protocol
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = bind(address)
        self._address = Address(*self._socket.getsockname()[:2])  # so that binding again needs no DNS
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

    def _listen(self) -> None:
        try:
            self._socket = self._socket or bind(self._address)
            self._socket.listen(BACKLOG)
            self._listening = True
        except OSError as error:
            self.problem = f"cannot listen on {self._address}: {error.strerror}"

    def _refuse(self) -> None:
        self._listening = False
        self._accept(BACKLOG)  # closing would reset those that the kernel has already let in
        self.close()
        with contextlib.suppress(OSError):
            self._socket = bind(self._address)

    def _set_accepting(self, accepting: bool) -> None:
        if self._socket and accepting != self._accepting:
            self._accepting = accepting
            if accepting:
                self._loop.add_reader(self._socket.fileno(), self._accept, _BATCH)
            else:
                self._loop.remove_reader(self._socket.fileno())

    def _accept(self, most: int) -> None:
        for _ in range(most):
            if not (self._accepting and (listening := self._socket)):
                return
            try:
                descriptor = listening._accept()[0]  # type: ignore[attr-defined]
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:  # out of descriptors: wait for the next `set_state`, or it would spin
                self._set_accepting(False)
                self._on_error(error)
                return
            client = _Socket(listening.family, socket.SOCK_STREAM, 0, descriptor)
            untasked.start(self._loop.connect_accepted_socket(self._new_protocol, client), self._on_error)
