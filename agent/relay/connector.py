"""Opens connections to the app, one for each client.

On loopback the kernel completes the TCP handshake inside `connect`, although a non-blocking socket still
reports it as in progress. Calling `connect` again shows the result at once, and saves a trip through epoll.
"""

import errno
import os
import socket
from collections.abc import Callable
from functools import cache, partial
from ipaddress import ip_address
from select import EPOLLOUT
from time import monotonic
from typing import Any, TypeVar

from agent.base import steering
from agent.base.address import LOOPBACK, plain_host
from agent.base.logs import Logger
from agent.base.ports import Address
from agent.config.settings import Settings
from agent.relay.poller import Poller
from agent.relay.sockets import Socket
from agent.relay.timers import UNSET, Timers

log = Logger(__name__)

_STREAM = int(socket.SOCK_STREAM) | int(socket.SOCK_NONBLOCK)
_IP_BIND_ADDRESS_NO_PORT = 24  # It defers the choice of a port, so that destinations can share one.
_FULL_QUEUE_TIMEOUT, _LONGEST_RETRY = 5.0, 1.0
_LINK_LOCAL = "fe80:"  # Such an address cannot reach loopback.
# An app on IPv4 sees an IPv6 client as this address. It is not 127.0.0.1, because apps trust that one.
_STAND_IN = "127.0.0.2"
# In transparent mode a link-local client gets this address instead of ::1. It is never routed (RFC 6666).
_LINK_LOCAL_STAND_IN = "100::1"

T = TypeVar("T")


class Connector:
    def __init__(self, address: Address, settings: Settings, poller: Poller, timers: Timers) -> None:
        self._address = address
        self._transparent = settings.transparent
        self._chooses_source = settings.transparent or settings.app_source == "local"
        self._poller = poller
        self._timers = timers
        self._set_target(address.path or "")

    def set_host(self, host: str) -> None:
        """Use the IP address at which the health check found the app, so that no client waits for DNS."""
        self._set_target((host, self._address.port))

    def connect(
        self,
        subject: T,
        on_connected: Callable[[T, Socket], None],
        on_failure: Callable[[T, OSError], None],
        client: Socket | None = None,
        peer: Any = None,
    ) -> "PendingConnect | None":
        """Call one of the two callbacks with `subject`. If that has to wait, return what can cancel it."""
        sock = None
        try:
            family, target, source = self._family, self._target, None
            if not target:
                raise ConnectionRefusedError(errno.ECONNREFUSED, "the app has not been found yet")
            if self._chooses_source and client and self._is_loopback:
                family, target, source = self._route(client, peer)
            sock = Socket(family, _STREAM)
            if not self._address.path:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                if source or self._transparent:
                    self._set_source(sock, source)
            if (result := sock.connect_ex(target)) == errno.EINPROGRESS:
                result = sock.connect_ex(target)
            if result in (errno.EALREADY, errno.EAGAIN):
                callbacks = partial(on_connected, subject), partial(on_failure, subject)
                return PendingConnect(self._poller, self._timers, sock, target, *callbacks)
            if result:
                raise OSError(result, os.strerror(result))
        except OSError as error:
            if sock:
                sock.close()
            on_failure(subject, error)
        else:
            on_connected(subject, sock)
        return None

    def _set_target(self, target: str | tuple[str, int]) -> None:
        self._target = target
        self._family: int = socket.AF_UNIX if isinstance(target, str) else _family_of(target[0])
        self._is_loopback = isinstance(target, tuple) and ip_address(target[0]).is_loopback

    def _route(self, client: Socket, peer: Any) -> tuple[int, Any, str | None]:
        """Return the address family, the app's address, and the source address to bind, if any."""
        if self._transparent:
            # Connect to loopback. At the address that the client used, this connection could get the same
            # addresses and ports as the client's own connection.
            source = plain_host(peer[0])
            source = _LINK_LOCAL_STAND_IN if source.startswith(_LINK_LOCAL) else source
            family = _family_of(source)
            return family, ("::1" if family == socket.AF_INET6 else LOOPBACK, self._address.port), source
        source = plain_host(client.getsockname()[0])
        if _family_of(source) == self._family and not source.startswith(_LINK_LOCAL):
            return self._family, self._target, source
        if ip_address(source).is_loopback:
            return self._family, self._target, None
        _warn_of_unusable_source()
        return self._family, self._target, _STAND_IN if self._family == socket.AF_INET else None

    def _set_source(self, sock: Socket, source: str | None) -> None:
        if self._transparent:
            steering.exempt(sock)
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, True)
        if source:
            sock.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, True)
            sock.bind((source, 0))


class PendingConnect:
    """A connection that the app has not taken at once, since it is far away or its queue is full."""

    def __init__(
        self,
        poller: Poller,
        timers: Timers,
        sock: Socket,
        target: Any,
        on_connected: Callable[[Socket], None],
        on_failure: Callable[[OSError], None],
    ) -> None:
        self.tick = UNSET
        self._poller = poller
        self._timers = timers
        self._sock = sock
        self._target = target
        self._on_connected = on_connected
        self._on_failure = on_failure
        self._began_at = monotonic()
        self._over = False
        # A connect to a Unix socket with a full queue fails at once, so it has to be retried.
        if sock.family == socket.AF_UNIX:
            timers.wake_by(self, self._began_at)
        else:
            poller.watch(sock.fileno(), self, EPOLLOUT)

    def cancel(self) -> None:
        self._stop()
        self._sock.close()

    def wake(self) -> None:
        self._poller.defer(self, lambda: self.on_ready(0))

    def on_ready(self, events: int) -> None:
        if self._over:
            return
        result, now = self._sock.connect_ex(self._target), monotonic()
        waited = now - self._began_at
        if result == errno.EAGAIN and waited < _FULL_QUEUE_TIMEOUT:
            self._timers.wake_by(self, now + min(waited, _LONGEST_RETRY))
        elif not result:
            self._stop()
            self._on_connected(self._sock)
        elif result != errno.EALREADY:
            self.cancel()
            self._on_failure(OSError(result, os.strerror(result)))

    def on_fault(self) -> None:
        log.exception("an internal error while connecting to the app")
        if not self._over:
            self.cancel()

    def _stop(self) -> None:
        self._over = True
        self._timers.cancel(self)
        self._poller.watch(self._sock.fileno(), self, 0)


def _family_of(host: str) -> int:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@cache
def _warn_of_unusable_source() -> None:
    log.warning(
        "a client connected to an address that is link-local, or of another IP version than the app's. "
        f"It cannot be the source address, so the app sees {_STAND_IN}, or ::1. Check DRAIN_APP_ADDRESS"
    )
