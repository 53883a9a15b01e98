"""Opens the health checks' connections to the app."""

import asyncio
import contextlib
import errno
import os
import socket
import ssl
import struct
from collections.abc import Iterator

from agent.base import steering
from agent.base.ports import Address

_FULL_QUEUE_RETRY = 0.1
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRINUSE, errno.EAGAIN)
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Inconclusive(Exception):
    """The agent is out of descriptors, ports or memory, which says nothing about the app."""


async def connect(address: Address, transparent: bool, *, unseen: bool = False) -> socket.socket:
    """Connect to the app, waiting for as long as its queue is full. Raises OSError or Inconclusive.

    An `unseen` TCP connection delays the handshake's last packet. If it is closed at once, it never enters
    the app's queue, and the app has nothing to accept or to log.
    """
    if address.path:
        with own_shortage_is_inconclusive():
            return await _connect_unix(address.path)
    failures: list[OSError | Inconclusive] = []
    for family, host in await _resolve(address):
        try:
            return await _connect_tcp(family, (host, address.port), transparent, unseen)
        except (OSError, Inconclusive) as failure:
            failures.append(failure)
    raise next((failure for failure in failures if isinstance(failure, Inconclusive)), failures[0])


def reason(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason})"
    text = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
    return text.lower() or "the connection was closed"


@contextlib.contextmanager
def own_shortage_is_inconclusive() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise Inconclusive(reason(error)) from error
        raise


async def _resolve(address: Address) -> list[tuple[int, str]]:
    loop = asyncio.get_running_loop()
    with own_shortage_is_inconclusive():
        try:
            found = await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        except socket.gaierror:
            # A resolver with no free descriptor reports an unknown name. This line raises the real error.
            socket.socket().close()
            raise
    return sorted((family, str(sockaddr[0])) for family, *_, sockaddr in found)


async def _connect_tcp(
    family: int, target: tuple[str, int], transparent: bool, unseen: bool
) -> socket.socket:
    with own_shortage_is_inconclusive(), contextlib.ExitStack() as on_failure:
        sock = on_failure.enter_context(socket.socket(family))
        sock.setblocking(False)
        if transparent:
            _exempt(sock)
        if unseen:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        try:
            await _shake_hands(sock, target)
        except OSError as error:
            if error.errno != errno.EADDRNOTAVAIL:
                raise
            # This error means either that no port is free, or that the address is of no use here, as ::1
            # is without IPv6. UDP has ports of its own, so it fails only in the second case.
            with socket.socket(family, socket.SOCK_DGRAM) as datagrams:
                datagrams.connect(target)
            raise Inconclusive("no local port is free") from error
        on_failure.pop_all()
        return sock


async def _shake_hands(sock: socket.socket, target: tuple[str, int]) -> None:
    """Connect without yielding to the event loop if possible, which on loopback it is.

    There the first call finishes the handshake, and the second finds that out. A wait for a busy loop could
    outlast the 200 ms for which the kernel delays the last packet of an `unseen` connection.
    """
    with contextlib.suppress(BlockingIOError):
        sock.connect(target)
        return
    try:
        sock.connect(target)
    except BlockingIOError:
        await asyncio.get_running_loop().sock_connect(sock, target)


def _exempt(sock: socket.socket) -> None:
    try:
        steering.exempt(sock)
    except PermissionError:
        raise OSError("transparent mode needs the capability net_raw or net_admin") from None


async def _connect_unix(path: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        sock.setblocking(False)
        while True:
            try:
                sock.connect(path)
            except BlockingIOError:  # A full Unix socket fails at once, where TCP would wait.
                await asyncio.sleep(_FULL_QUEUE_RETRY)
            else:
                on_failure.pop_all()
                return sock
