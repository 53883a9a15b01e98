"""An aiohttp session that hides nothing: no retry, no redirect, and every new connection reported."""

import errno
import os
import ssl
from collections.abc import Callable

import aiohttp

from agent import __version__
from agent.tools.traffic.causes import Cause, Failure, bad_status, reset
from agent.tools.traffic.client import Client

NO_IDLE_LIMIT = 365 * 86400


def open_session(client: Client, on_connected: Callable[[], None]) -> aiohttp.ClientSession:
    async def on_reuse(*_: object) -> None:
        client.reused, client.connecting = True, False

    async def on_connect_start(*_: object) -> None:
        client.reused, client.connecting = False, True

    async def on_connect_end(*_: object) -> None:
        on_connected()

    async def send_once(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # aiohttp would retry an idempotent request after its own errors, so they are turned into a Failure.
        try:
            response = await send(request)
        except (aiohttp.ClientError, OSError) as error:
            raise _explain(error, client.reused) from None
        if client.target.kind == "websocket" and response.status != 101:
            response.close()  # Otherwise `ws_connect` would follow a redirect.
            if 200 <= response.status < 300:
                raise Failure(Cause.WRONG_PROTOCOL, f"HTTP {response.status} instead of a WebSocket")
            raise bad_status(response.status)
        return response

    trace = aiohttp.TraceConfig()
    trace.on_connection_reuseconn.append(on_reuse)
    trace.on_connection_create_start.append(on_connect_start)
    trace.on_connection_create_end.append(on_connect_end)
    return aiohttp.ClientSession(
        # Each new connection looks the name up again, as discovery by DNS needs.
        connector=aiohttp.TCPConnector(
            limit=1, ssl=client.target.tls, use_dns_cache=False, keepalive_timeout=NO_IDLE_LIMIT
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"drain-agent-traffic/{__version__}"},
        max_field_size=65536,
        middlewares=[send_once],
        timeout=aiohttp.ClientTimeout(),
        trace_configs=[trace],
    )


def _explain(error: Exception, reused: bool) -> Failure:
    """Name the cause of an error, but leave out its text, which can hold the URL or the server's data."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Failure(Cause.TLS, getattr(error.certificate_error, "verify_message", "untrusted certificate"))
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Failure(Cause.UNKNOWN_HOST, error.os_error.strerror or "the lookup failed")
    if isinstance(error, aiohttp.ClientConnectorError):
        return _explain_connect(error.os_error)
    if isinstance(error, aiohttp.InvalidURL):
        return Failure(Cause.UNKNOWN_HOST, "it is neither a name nor a whole IP address")
    if isinstance(error, aiohttp.ClientResponseError):
        return Failure(Cause.WRONG_PROTOCOL, "the answer is not valid HTTP/1.x")
    if isinstance(error.__cause__, ssl.SSLError):  # TLS 1.3 refuses a client only after the handshake.
        return Failure(Cause.TLS, error.__cause__.reason or "the server ended the session")
    return reset(reused, "closed before the answer")


def _explain_connect(error: OSError) -> Failure:
    if isinstance(error, ssl.SSLError):
        return Failure(Cause.TLS, error.reason or "the handshake failed")
    if isinstance(error, ConnectionResetError | ConnectionAbortedError | BrokenPipeError):
        return Failure(Cause.RESET_NEW, "closed while connecting")
    # The errors of a name's several addresses come merged into one text, when they differ.
    if error.errno == errno.ECONNREFUSED or f"[Errno {errno.ECONNREFUSED}]" in str(error):
        return Failure(Cause.REFUSED, os.strerror(errno.ECONNREFUSED))
    return Failure(Cause.UNREACHABLE, os.strerror(error.errno) if error.errno else "no address answered")
