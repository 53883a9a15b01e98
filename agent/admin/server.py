"""Serves the admin port. No route changes anything, because behind a mesh any caller can look local."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

from aiohttp import web

from agent.lifecycle.machine import Lifecycle, Phase

WAIT_FOR_A_DRAIN = 5.0
_SHUTDOWN_TIMEOUT = 0.25
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class AdminServer:
    def __init__(
        self,
        lifecycle: Lifecycle,
        status: Callable[[], dict[str, Any]],
        metrics: Callable[[], bytes],
        max_connections: int,
        on_limit: Callable[[str], None],
    ) -> None:
        self._lifecycle = lifecycle
        self._status = status
        self._metrics = metrics
        self._max_connections = max_connections
        self._on_limit = on_limit
        self._waiters: set[object] = set()  # These are the connections that wait in /wait.
        self._released = asyncio.Event()  # It is set when the app may get its stop signal.
        self._server: asyncio.Server | None = None
        app = web.Application()
        app.router.add_get("/livez", self._livez)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/servingz", self._servingz)
        app.router.add_get("/status", self._show_status)
        app.router.add_get("/metrics", self._show_metrics)
        app.router.add_get("/wait", self._wait)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_TIMEOUT
        )

    async def start(self, sock: socket.socket, backlog: int) -> None:
        await self._runner.setup()
        self._server = await asyncio.get_running_loop().create_server(
            self._accept, sock=sock, backlog=backlog
        )

    async def close(self) -> None:
        self._released.set()
        if self._server:
            self._server.close()
            await self._runner.cleanup()

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    def release_waiters(self) -> None:
        self._released.set()
        self._released = asyncio.Event()

    def _accept(self) -> asyncio.Protocol:
        """Accept a connection. At the limit, drop the oldest, so that idle ones cannot shut out a probe."""
        server = self._runner.server
        assert server
        handlers = [handler for handler in server.connections if handler.transport]
        if len(handlers) >= self._max_connections:
            self._on_limit("admin_connections")
            oldest = next(handler for handler in handlers if handler not in self._waiters)
            assert oldest.transport
            oldest.transport.abort()
        return server()

    async def _livez(self, request: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def _readyz(self, request: web.Request) -> web.Response:
        lifecycle = self._lifecycle
        if lifecycle.ready:
            return web.Response(text="ready\n")
        reason = "the app is unhealthy" if lifecycle.phase is Phase.SERVING else lifecycle.phase
        return web.Response(status=503, text=f"not ready: {reason}\n")

    async def _servingz(self, request: web.Request) -> web.Response:
        """Pass while this instance can still serve clients that have nowhere else to go.

        A terminating pod's hook asks for its drain as an operator would. What tells the two apart is that the
        app's own preStop hook is waiting.
        """
        if self._lifecycle.can_serve(app_is_stopping=self.has_waiters):
            return web.Response(text="serving\n")
        return await self._readyz(request)

    async def _show_status(self, request: web.Request) -> web.Response:
        return web.json_response(self._status())

    async def _show_metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self._metrics(), headers={"Content-Type": _METRICS_TYPE})

    async def _wait(self, request: web.Request) -> web.Response:
        """Answer when the app may stop. This starts no drain, as a liveness restart runs preStop too."""
        lifecycle, released = self._lifecycle, self._released
        if lifecycle.phase is Phase.DRAINED or lifecycle.has_handed_over:
            return self._go_ahead()
        if len(self._waiters) >= self._max_connections // 2:
            self._on_limit("waiters")
            return _last_answer(503, "too many callers are waiting")
        self._waiters.add(request.protocol)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(released.wait(), WAIT_FOR_A_DRAIN)
            if lifecycle.draining:
                await released.wait()
        finally:
            self._waiters.discard(request.protocol)
        return self._go_ahead() if released.is_set() else _last_answer(200, "no drain has begun")

    def _go_ahead(self) -> web.Response:
        return _last_answer(200, "handed over" if self._lifecycle.has_handed_over else "drained")


def _last_answer(status: int, text: str) -> web.Response:
    """Answer and close. If the kubelet reused a connection that then dropped, it would end the hook."""
    response = web.Response(status=status, text=f"{text}\n")
    response.force_close()
    return response
