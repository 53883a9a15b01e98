"""One look at the app: do its ports take connections, and does its health URL answer."""

import asyncio
import contextlib
import errno
import os
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote, urlsplit

from agent.base.basic_auth import basic_authorization
from agent.config.settings import Address, Settings
from agent.protocols.http1.head import match_status_line
from agent.protocols.proxy_header import UNKNOWN_CALLER

PROBE_TIMEOUT = 2.0
_BODY_BYTES = 64 * 1024


class Inconclusive(Exception):
    """The agent is out of descriptors, which says nothing about the app."""


@dataclass(frozen=True)
class PortState:
    listens: bool | None  # None if it neither took the connection nor refused it
    problem: str | None = None
    host: str | None = None  # the IP address that answered


async def probe_port(address: Address, settings: Settings) -> PortState:
    try:
        async with asyncio.timeout(PROBE_TIMEOUT):
            with await _connect(address, settings) as sock:
                return PortState(True, host=None if address.path else _peer_host(sock))
    except (TimeoutError, BlockingIOError):
        return PortState(None, f"{address} is too busy to take a connection")
    except socket.gaierror as error:
        return PortState(None, f"{address}: {error.strerror}")
    except OSError as error:
        return PortState(False, f"{address}: {_reason(error)}")


async def probe_url(url: str, settings: Settings) -> str | None:
    """Why `DRAIN_APP_CHECK` fails, if it does. By hand, since no HTTP client can send a PROXY header."""
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    address = Address(parts.hostname or "", parts.port or (443 if secure else 80))
    try:
        async with asyncio.timeout(PROBE_TIMEOUT):
            tls = {"ssl": _unverified_tls(), "server_hostname": address.host} if secure else {}
            reader, writer = await asyncio.open_connection(sock=await _connect(address, settings), **tls)  # type: ignore[arg-type]
            try:
                writer.write(_request(url))
                status = await _final_status(reader)
            finally:
                writer.transport.abort()
    except TimeoutError:
        return f"DRAIN_APP_CHECK got no answer within {PROBE_TIMEOUT:g}s"
    except OSError as error:
        return f"DRAIN_APP_CHECK failed: {_reason(error)}"
    except (ValueError, EOFError):
        return "DRAIN_APP_CHECK got no HTTP/1.x answer"
    return None if 200 <= status < 300 else f"DRAIN_APP_CHECK answered {status}"


async def probe_app(settings: Settings) -> str | None:
    """Why the app is unhealthy, if it is."""
    for port in settings.all_ports:
        if problem := (await probe_port(port.app_address, settings)).problem:
            return problem
    return await probe_url(settings.app_check, settings) if settings.app_check else None


async def _connect(address: Address, settings: Settings) -> socket.socket:
    failure = OSError()
    with _own_shortage_is_inconclusive():
        for family, target in await _resolve(address):
            with contextlib.ExitStack() as on_failure:
                try:
                    sock = on_failure.enter_context(socket.socket(family))
                    sock.setblocking(False)
                    if address.path:
                        sock.connect(target)
                    else:
                        await asyncio.get_running_loop().sock_connect(sock, target)
                except OSError as error:
                    failure = error
                    continue
                if settings.send_proxy_protocol and any(
                    p.app_address.port == address.port for p in settings.all_ports
                ):
                    with contextlib.suppress(OSError):
                        sock.send(UNKNOWN_CALLER)
                on_failure.pop_all()
                return sock
        raise failure


async def _resolve(address: Address) -> list[tuple[int, str | tuple[str, int]]]:
    if address.path:
        return [(socket.AF_UNIX, address.path)]
    found = await asyncio.get_running_loop().getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    return [(family, (str(sockaddr[0]), address.port)) for family, *_, sockaddr in sorted(found)]


@contextlib.contextmanager
def _own_shortage_is_inconclusive() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise Inconclusive from error
        raise


def _peer_host(sock: socket.socket) -> str | None:
    try:
        return str(sock.getpeername()[0])
    except OSError:  # the app has already hung up
        return None


def _request(url: str) -> bytes:
    parts = urlsplit(url)
    target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/?:@!$&'()*+,;=")
    lines = [f"GET {target} HTTP/1.1", f"Host: {parts.netloc.rpartition('@')[2]}", "User-Agent: drain-agent"]
    if parts.username is not None:
        lines.append(f"Authorization: {basic_authorization(parts.username, parts.password)}")
    return "\r\n".join([*lines, "Connection: close", "", ""]).encode()


async def _final_status(reader: asyncio.StreamReader) -> int:
    status = 100
    while status < 200:
        if not (line := match_status_line(await reader.readline())):
            raise ValueError
        status = int(line[2])
        while (await reader.readline()).strip():
            pass
    with contextlib.suppress(OSError, EOFError):  # read on, or the app logs a reset twice a second
        await asyncio.wait_for(reader.readexactly(_BODY_BYTES), 0.1)
    return status


@cache
def _unverified_tls() -> ssl.SSLContext:
    """As the kubelet does: a certificate names the service, never the loopback address that we call."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _reason(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason})"
    return (os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)).lower()
