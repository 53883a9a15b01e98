"""Terminates TLS on a port: holds its certificate, and reloads the files when they are rotated."""

import asyncio
import math
import os
import ssl
import time
from collections.abc import Sequence
from typing import Any

from agent.base.logs import Logger
from agent.base.tls import Dates, TlsFileError, TlsFiles
from agent.relay.tls import Session

log = Logger(__name__)

RELOAD_INTERVAL = 1.0


class _NamedSslObject(ssl.SSLObject):
    requested_name: str | None = None  # The client asked for this name by SNI.


def requested_name(session: Session) -> str | None:
    return session.ssl.requested_name if isinstance(session.ssl, _NamedSslObject) else None


def _remember_name(connection: Any, name: str | None, context: object) -> None:
    connection.requested_name = name


def _why_not_valid(dates: list[Dates]) -> TlsFileError | None:
    for field, start, end in dates:
        what = "the certificate or its issuer" if field == "cert" else "every authority for clients"
        if time.time() > end:
            return TlsFileError(field, f"{what} has expired")
        if time.time() < start:
            return TlsFileError(field, f"{what} is not valid yet")
    return None


class Termination:
    def __init__(self, port_name: str, files: TlsFiles, protocols: Sequence[str], keeps_names: bool) -> None:
        self.reload_failures = self.handshake_failures = 0
        self._port_name = port_name
        self._files = files
        self._protocols = protocols
        self._keeps_names = keeps_names
        self._loaded = self._fingerprint()
        self._use(*self._load())
        if error := _why_not_valid(self._dates):
            self._warn("handshakes will fail with these TLS files", error)
        self._follower = asyncio.get_running_loop().create_task(self._follow_files())

    def new_session(self) -> Session:
        return Session(self._context)

    def offer(self, protocols: Sequence[str]) -> None:
        self._protocols = protocols
        self._context.set_alpn_protocols(protocols)

    def note_failure(self, reason: str) -> None:
        self.handshake_failures += 1
        if self.handshake_failures.bit_count() == 1:  # Log the 1st, 2nd, 4th and so on, to avoid a flood.
            failures = self.handshake_failures
            log.info(
                "a client's TLS handshake failed", port=self._port_name, reason=reason, failures=failures
            )

    def close(self) -> None:
        self._follower.cancel()

    async def _follow_files(self) -> None:
        """Poll the files, on a thread since a secret's volume may be slow. Bad files count if seen twice."""
        failed, becomes_valid_at = None, math.inf
        while True:
            await asyncio.sleep(RELOAD_INTERVAL)
            found = await asyncio.to_thread(self._fingerprint)
            if found == self._loaded and time.time() < becomes_valid_at:
                continue
            becomes_valid_at = math.inf
            try:
                context, dates = await asyncio.to_thread(self._load)
                if not _why_not_valid(self._dates) and (not_valid := _why_not_valid(dates)):
                    if time.time() < min(each.end for each in dates):
                        becomes_valid_at = max(each.start for each in dates)
                    raise not_valid
            except TlsFileError as error:
                if found != failed:  # One file may have been written, and the other not yet.
                    failed = found
                    continue
                self.reload_failures += 1
                self._warn("keeping the last good TLS files", error)
            else:
                self._use(context, dates)
                log.info("the TLS files were read again", port=self._port_name)
            self._loaded = found

    def _fingerprint(self) -> list[tuple[int, ...] | None]:
        """`stat` follows links, so Kubernetes' swap of a symbolic link shows too."""
        prints: list[tuple[int, ...] | None] = []
        for path in filter(None, (self._files.cert, self._files.key, self._files.client_ca)):
            try:
                info = os.stat(path)
                prints.append((info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))
            except OSError:
                prints.append(None)
        return prints

    def _warn(self, message: str, error: TlsFileError) -> None:
        log.warning(
            message, port=self._port_name, file=getattr(self._files, error.field), reason=error.reason
        )

    def _load(self) -> tuple[ssl.SSLContext, list[Dates]]:
        return self._files.server_context(), self._files.dates()

    def _use(self, context: ssl.SSLContext, dates: list[Dates]) -> None:
        context.options |= ssl.OP_NO_RENEGOTIATION
        if self._keeps_names:
            context.sslobject_class, context.sni_callback = _NamedSslObject, _remember_name
        self._context, self._dates, self.expires_at = context, dates, min(each.end for each in dates)
        self.offer(self._protocols)
