"""The HTTP under py-consul.

Its own transport cannot reach a Unix socket or IPv6, ignores Consul's CA variables, waits five
minutes for an answer and leaks aiohttp's errors. This one raises only `ConsulError`.

Consul takes 200 connections from one address, which all the agents on a node and Nomad may share.
So requests take turns on one kept connection.
"""

import asyncio
import base64
import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Callable
from functools import partialmethod
from typing import Any

import aiohttp
from consul.base import HTTPClient, Response
from yarl import URL

from agent.config.consul_variables import ConsulEndpoint
from agent.consul.errors import ConsulError, Failure

MAX_DETAIL_LENGTH = 240
LONGEST_TURN = 0.5  # A request that hangs must not delay a heartbeat or a withdrawal for longer.


class Transport(HTTPClient):  # type: ignore[misc]  # py-consul ships no types
    def __init__(self, endpoint: ConsulEndpoint) -> None:
        super().__init__()
        self.base_uri = endpoint.base_url
        self._endpoint = endpoint
        scopes = {"ns": endpoint.namespace, "partition": endpoint.partition}
        self._scope = [(name, value) for name, value in scopes.items() if value]
        self._tls: ssl.SSLContext | None = None
        self._tls_files_changed_at: list[int] = []
        headers = {"User-Agent": "drain-agent"}
        self._secrets = []
        if endpoint.basic_auth:
            user, _, password = endpoint.basic_auth.partition(":")
            encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
            headers["Authorization"] = f"Basic {encoded}"
            self._secrets = [encoded, password]
        self._kept = _session(endpoint, headers, keep_alive=True)
        self._single_use = _session(endpoint, headers, keep_alive=False)
        self._turn = asyncio.Lock()
        self._turn_began_at = 0.0

    async def close(self) -> None:
        await self._kept.close()
        await self._single_use.close()

    @contextlib.asynccontextmanager
    async def _free_session(self) -> AsyncIterator[aiohttp.ClientSession]:
        """Yield the session of the kept connection or, if that stays busy, one for a single request."""
        now = asyncio.get_running_loop().time
        has_turn = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(
                (self._turn_began_at if self._turn.locked() else now()) + LONGEST_TURN
            ):
                has_turn = await self._turn.acquire()
        if not has_turn:
            yield self._single_use
            return
        self._turn_began_at = now()
        try:
            yield self._kept
        finally:
            self._turn.release()

    async def _request(
        self,
        method: str,
        callback: Callable[[Response], Any],
        path: str,
        params: list[tuple[str, Any]] | None = None,
        data: str = "",
        *,
        headers: dict[str, str] | None = None,
    ) -> Any:
        token = (headers or {}).get("X-Consul-Token", "")
        try:
            async with (
                self._free_session() as session,
                session.request(
                    method,
                    URL(self.uri(path, [*(params or []), *self._scope]), encoded=True),
                    data=data or None,
                    headers=headers,
                    allow_redirects=False,  # A redirect could send the token elsewhere.
                    ssl=self._ssl_context() if self._endpoint.tls else True,
                    server_hostname=self._endpoint.server_name if self._endpoint.tls else None,
                ) as response,
            ):
                body = (await response.read()).decode(errors="replace")
        except aiohttp.ClientConnectorCertificateError as error:
            raise ConsulError(Failure.UNREACHABLE, f"cannot connect: {error.certificate_error}") from None
        except aiohttp.ClientConnectorError as error:
            raise ConsulError(Failure.UNREACHABLE, f"cannot connect: {error.os_error}") from None
        except (aiohttp.ClientError, OSError) as error:
            detail = self._printable(f"the connection broke: {str(error) or type(error).__name__}", token)
            raise ConsulError(Failure.ERROR, detail) from None
        if response.status != 200:
            detail = self._printable(f"{response.status} {body}", token)
            raise ConsulError(_failure_of(response.status), detail, response.status)
        return callback(Response(response.status, response.headers, body))

    get = partialmethod(_request, "GET")
    put = partialmethod(_request, "PUT")
    post = partialmethod(_request, "POST")
    delete = partialmethod(_request, "DELETE")

    def _ssl_context(self) -> ssl.SSLContext:
        """Reload the certificates if they have changed. While they are half written, use the old ones."""
        endpoint = self._endpoint
        paths = (endpoint.ca_file, endpoint.ca_path, endpoint.client_cert, endpoint.client_key)
        with contextlib.suppress(OSError):
            changed_at = [os.stat(path).st_mtime_ns for path in paths if path]
            if self._tls is None or changed_at != self._tls_files_changed_at:
                self._tls, self._tls_files_changed_at = endpoint.ssl_context(), changed_at
        if self._tls is None:
            raise ConsulError(Failure.UNREACHABLE, "the certificate files cannot be loaded")
        return self._tls

    def _printable(self, text: str, token: str) -> str:
        """Shorten an error and hide the secrets in it. A gateway's error page may quote our headers."""
        for secret in filter(None, (token, *self._secrets)):
            text = text.replace(secret, "[hidden]")
        return " ".join(text.split())[:MAX_DETAIL_LENGTH]


def _session(endpoint: ConsulEndpoint, headers: dict[str, str], *, keep_alive: bool) -> aiohttp.ClientSession:
    path, closes = endpoint.socket_path, not keep_alive
    return aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(path, closes) if path else aiohttp.TCPConnector(force_close=closes),
        headers=headers,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),  # `ConsulClient` sets a time limit for each call.
        trust_env=False,  # The app's HTTP_PROXY must not be handed the token.
    )


def _failure_of(status: int) -> Failure:
    if status in (401, 403):
        return Failure.DENIED
    return Failure.REJECTED if 400 <= status < 500 and status not in (408, 429) else Failure.ERROR
