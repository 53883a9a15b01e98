"""The sample app as it runs in a pod, with GET /peer for the client's address. It dies at once on SIGTERM.

Given a PEM file, it serves TLS instead, and on SIGTERM finishes the requests that it has.
"""

import os
import signal
import ssl
import sys

from aiohttp import web
from app import App


async def peer(request):
    return web.Response(text=request.remote)


sample = App(os.uname().nodename, None)
application = web.Application()
application.add_routes(
    [
        web.get("/", sample.hello),
        web.get("/health", sample.hello),
        web.get("/peer", peer),
        web.post("/work", sample.work),
        web.route("*", "/slow", sample.slow),
        web.get("/ws", sample.websocket),
    ]
)
context = None
if sys.argv[1:]:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(sys.argv[1])
    application.on_cleanup.append(lambda _: os._exit(143))
else:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
web.run_app(application, port=8080, ssl_context=context, handle_signals=bool(context), access_log=None)
