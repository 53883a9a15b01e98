"""The demo's app: `python -m agent.tools.traffic.sample_app PORT`.

Like many real ones, it dies at once on SIGTERM. It also ends when its standard input does, so that
it cannot outlive the demo.
"""

import asyncio
import contextlib
import itertools
import os
import sys
import threading

from aiohttp import web

from agent.base.address import LOOPBACK

ORDER_SECONDS = 0.1
EVENT_INTERVAL = 0.1


async def order(request: web.Request) -> web.Response:
    await request.read()
    await asyncio.sleep(ORDER_SECONDS)
    return web.json_response({"accepted": True})


async def chat(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for _ in socket:
        pass
    return socket


async def events(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    with contextlib.suppress(ConnectionError):
        for number in itertools.count():
            await response.write(f"data: {number}\n\n".encode())
            await asyncio.sleep(EVENT_INTERVAL)
    return response


def _exit_with_stdin() -> None:
    while os.read(0, 1024):
        pass
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_stdin, daemon=True).start()
    app = web.Application()
    app.add_routes([web.post("/orders", order), web.get("/chat", chat), web.get("/events", events)])
    web.run_app(app, host=LOOPBACK, port=int(sys.argv[1]), handle_signals=False, print=None, access_log=None)
