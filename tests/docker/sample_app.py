"""tests/support/app.py, which lies beside this file in the container, with what only these tests need.

It answers `/?peer` with the client's address, stops on SIGQUIT too, and with BROKEN set answers 500.
"""

import asyncio
import os
import signal

import app
from aiohttp import web


class App(app.App):
    async def hello(self, request):
        if os.environ.get("BROKEN"):
            raise web.HTTPInternalServerError
        return web.Response(text=request.remote if "peer" in request.query else self.name)

    async def work(self, request):
        await self.hello(request)
        return await super().work(request)


def quit_at_once(*_):
    print("got SIGQUIT", flush=True)
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGQUIT, quit_at_once)
    app.App = App
    asyncio.run(app.main())
