"""Sends the app a real request, as the agent would pass one on.

If the app does not understand it, the request is sent in the other possible ways too: with or without a PROXY
header, and with or without TLS. A way that works shows which setting does not fit the app.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from agent.base.ports import Port
from agent.config.settings import Settings
from agent.config.variables import port_variable
from agent.protocols.http2 import frames
from agent.tools.validate.result import Result
from agent.workload import dial, probe
from agent.workload.http_check import HttpCheck, app_check, path_check

# Servers answer so to a PROXY header that they do not expect, or to plain text on a TLS port.
BAD_REQUEST = "answers a GET with 400"
TLS_ALERT = "speaks TLS, but refuses the agent"
SPEAKS_HTTP2 = "speaks HTTP/2"

_Ask = Callable[[HttpCheck, bool], Awaitable[str]]


async def send_request(port: Port, settings: Settings) -> list[Result]:
    subject = f"App on port {port.name}"
    as_set = path_check(port, "/", settings)
    if (check := app_check(settings)) and check.port_name == port.name:
        as_set = replace(as_set, target=check.target)
    answer = await _answer_to(as_set, settings)
    if answer and answer.startswith(TLS_ALERT):
        fix = "The agent shows no client certificate. If the app needs one, leave TLS to the app."
        return [Result("FAIL", subject, answer, fix)]
    if answer and answer != BAD_REQUEST:
        return [await _wrong_offer(subject, port, as_set, answer, settings) or Result("ok", subject, answer)]

    other_ways = [
        replace(as_set, proxy_header=not as_set.proxy_header),
        replace(as_set, tls=not as_set.tls),
        replace(as_set, proxy_header=not as_set.proxy_header, tls=not as_set.tls),
    ]
    answers = await asyncio.gather(*(_answer_to(way, settings) for way in other_ways))
    for way, other_answer in zip(other_ways, answers, strict=True):
        # A finished handshake proves that the app speaks TLS, even if it then rejects the request.
        if other_answer and (other_answer != BAD_REQUEST or (way.tls and not as_set.tls)):
            return list(_mismatches(subject, port, as_set, way))
    if answer:
        fix = "It may only dislike the Host header. Try a request through the agent."
        return [Result("warn", subject, answer, fix)]
    fix = f"If it speaks another protocol, set {port_variable(port.name, 'PROTOCOL')}=tcp."
    return [Result("warn", subject, f"gave no HTTP answer within {settings.app_check_timeout:g}s", fix)]


async def _wrong_offer(
    subject: str, port: Port, way: HttpCheck, answer: str, settings: Settings
) -> Result | None:
    """Return a problem if ALPN offers clients a protocol that the app lacks. The agent translates none."""
    if not port.tls or (port.app_tls and not port.tls_alpn):
        return None
    variable, offer = port_variable(port.name, "TLS_ALPN"), port.tls_alpn or ("http/1.1",)
    if answer == SPEAKS_HTTP2:
        detail = "speaks only HTTP/2, but clients are offered HTTP/1.1"
        wrong = Result("warn" if "h2" in offer else "FAIL", subject, detail, f"Set {variable}=h2.")
        return wrong if "http/1.1" in offer else None
    if "h2" in offer and await _answer_to(way, settings, [_ask_in_http2]) != SPEAKS_HTTP2:
        detail = "does not speak HTTP/2, which clients are offered"
        return Result("FAIL", subject, detail, f"Take h2 out of {variable}.")
    return None


def _mismatches(subject: str, port: Port, as_set: HttpCheck, works: HttpCheck) -> Iterator[Result]:
    if as_set.proxy_header and not works.proxy_header:
        fix = "Turn the PROXY protocol on in the app, or unset DRAIN_SEND_PROXY_PROTOCOL."
        yield Result("warn", subject, "cannot read the PROXY header, so every request will fail", fix)
    if works.proxy_header and not as_set.proxy_header:
        fix = "Set DRAIN_SEND_PROXY_PROTOCOL=true, unless a load balancer sends the header."
        yield Result("warn", subject, "answers only after a PROXY header", fix)
    app_tls = port_variable(port.name, "APP_TLS")
    if as_set.tls and not works.tls:
        yield Result("FAIL", subject, "does not speak TLS", f"Unset {app_tls}.")
    elif works.tls and not as_set.tls and port.tls:
        yield Result("FAIL", subject, "speaks TLS, but would be sent plain text", f"Set {app_tls}=true.")
    elif works.tls and not as_set.tls:
        detail = "speaks TLS, which the agent does not terminate, so it cannot ask clients to leave"
        cert, key = port_variable(port.name, "TLS_CERT"), port_variable(port.name, "TLS_KEY")
        fix = f"Set {cert}, {key} and {app_tls}=true."
        yield Result("warn", subject, detail, fix)


async def _answer_to(way: HttpCheck, settings: Settings, asks: Sequence[_Ask] = ()) -> str | None:
    """Describe the app's answer, or return None. A gRPC server speaks only HTTP/2, so that is tried too."""
    for ask in asks or (_ask_in_http1, _ask_in_http2):
        with contextlib.suppress(OSError, ValueError, EOFError, dial.Inconclusive):
            try:
                async with asyncio.timeout(settings.app_check_timeout):
                    return await ask(way, settings.transparent)
            except TimeoutError:
                return None
            except ssl.SSLError as error:
                # Only a TLS server sends alerts. This one may just not offer the protocol that was asked for.
                if "ALERT" in str(error.reason) and "APPLICATION_PROTOCOL" not in str(error):
                    return f"{TLS_ALERT} ({error.reason})"
    return None


async def _ask_in_http1(way: HttpCheck, transparent: bool) -> str:
    status = await probe.request_status(await dial.connect(way.address, transparent), way)
    return f"answers a GET with {status}"


async def _ask_in_http2(way: HttpCheck, transparent: bool) -> str:
    sock = await dial.connect(way.address, transparent)
    async with probe.conversation(sock, way, "h2") as (reader, writer):
        writer.write(frames.PREFACE + frames.frame(frames.SETTINGS, 0, 0))
        # A server may send its own SETTINGS unasked, so only an acknowledgement shows that it understood.
        while True:
            header = await reader.readexactly(frames.HEADER_BYTES)
            if header == frames.frame(frames.SETTINGS, frames.ACK, 0):
                return SPEAKS_HTTP2
            if any(header[-4:]):  # No stream has been opened, so no frame can name one.
                raise ValueError("not HTTP/2")
            await reader.readexactly(int.from_bytes(header[:3]))
