"""Single checks of the app: a TCP connect, or an HTTP request. The caller sets the time limit."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import AsyncIterator
from functools import cache
from typing import Any

from agent.base.address import LOOPBACK
from agent.base.ports import Address
from agent.base.tls import unverified_context
from agent.protocols.http1.head import match_status_line
from agent.protocols.proxy_header import proxy_header
from agent.workload import dial
from agent.workload.http_check import HttpCheck
from agent.workload.listening import misplaced_listener

_BODY_BYTES = 64 * 1024
_BODY_WAIT = 0.1
_CLOSE_WAIT = 1.0
_NO_TIME_LIMIT = 1e7  # asyncio insists on a limit for a TLS handshake, so it gets a huge one.
_tls_context = cache(unverified_context)


async def probe_port(address: Address, transparent: bool) -> str | None:
    """Connect and hang up. Return the IP address that answered, or raise OSError or Inconclusive."""
    with await dial.connect(address, transparent, unseen=True) as sock:
        try:
            return None if address.path else str(sock.getpeername()[0])
        except OSError:  # The app has already hung up.
            return None


def port_failure(address: Address, error: OSError, transparent: bool) -> str:
    may_listen_elsewhere = transparent and isinstance(error, ConnectionRefusedError)
    elsewhere = misplaced_listener(address.port) if may_listen_elsewhere else None
    return elsewhere or f"{address}: {dial.reason(error)}"


def is_bound(path: str) -> bool:
    """Return True if a process still has this Unix socket open. This does not enter its queue."""
    with dial.own_shortage_is_inconclusive(), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        # Connecting with the wrong socket type gives EPROTOTYPE only if a socket is still bound to the path.
        return sock.connect_ex(path) == errno.EPROTOTYPE


async def http_problem(sock: socket.socket, check: HttpCheck) -> str | None:
    """Return what is wrong with the app's answer to `check`, if anything, and close `sock`."""
    try:
        status = await request_status(sock, check)
    except OSError as error:
        return f"DRAIN_APP_CHECK failed: {dial.reason(error)}"
    except ValueError:
        return "DRAIN_APP_CHECK got no HTTP/1.x answer"
    return None if 200 <= status < 300 else f"DRAIN_APP_CHECK answered {status}"


async def request_status(sock: socket.socket, check: HttpCheck) -> int:
    """Send the GET and close `sock`. Raises OSError, or ValueError if the answer is not HTTP/1.x."""
    async with conversation(sock, check, "http/1.1") as (reader, writer):
        writer.write(_request(check))
        return await _final_status(reader)


@contextlib.asynccontextmanager
async def conversation(
    sock: socket.socket, check: HttpCheck, alpn: str
) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    """Yield streams to the app, after the PROXY header and the TLS handshake that `check` asks for.

    No HTTP client library can send a PROXY header, or say whether its connection is still queued.
    """
    tls: dict[str, Any] = {}
    if check.tls:
        tls = {
            "ssl": _tls_context((alpn,)),
            "server_hostname": check.address.host or "localhost",
            "ssl_handshake_timeout": _NO_TIME_LIMIT,
            "ssl_shutdown_timeout": _CLOSE_WAIT,
        }
    try:
        if check.proxy_header:
            sock.send(_own_proxy_header(sock))
        reader, writer = await asyncio.open_connection(sock=sock, **tls)
    except BaseException:
        sock.close()
        raise
    try:
        yield reader, writer
        writer.close()  # This sends TLS's close_notify, without which some servers log an error.
        with contextlib.suppress(OSError):
            await writer.wait_closed()
    finally:
        writer.transport.abort()


def _own_proxy_header(sock: socket.socket) -> bytes:
    """Name the agent as the client, since some servers, such as gunicorn, refuse `PROXY UNKNOWN`."""
    if sock.family == socket.AF_UNIX:
        return proxy_header((LOOPBACK, 1), (LOOPBACK, 1))
    return proxy_header(sock.getsockname()[:2], sock.getpeername()[:2])


def _request(check: HttpCheck) -> bytes:
    lines = [f"GET {check.target} HTTP/1.1", f"Host: {check.host_header}", "User-Agent: drain-agent"]
    if check.authorization:
        lines.append(f"Authorization: {check.authorization}")
    return "\r\n".join([*lines, "Connection: close", "", ""]).encode()


async def _final_status(reader: asyncio.StreamReader) -> int:
    status = 100
    while status < 200:
        # An app that speaks something else may never send a line end, so the first byte is judged alone.
        if await reader.read(1) != b"H" or not (line := match_status_line(b"H" + await reader.readline())):
            raise ValueError("not an HTTP/1.x status line")
        status = int(line[2])
        while (await reader.readline()).strip():
            pass
    with contextlib.suppress(OSError, EOFError):  # Read the body, or the app logs a reset for each check.
        async with asyncio.timeout(_BODY_WAIT):
            await reader.readexactly(_BODY_BYTES)
    return status
