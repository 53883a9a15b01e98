"""uvicorn. SIGTERM stops it gracefully. SIGHUP has no handler, and ends it at once."""

import asyncio

import uvicorn
from instance import CERT, KEY, NAME, PORT, begin


async def app(scope, receive, send):
    await receive()
    await asyncio.sleep(begin(scope["query_string"].decode().removeprefix("id=")))
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": NAME.encode()})


uvicorn.run(app, port=PORT, ssl_certfile=CERT, ssl_keyfile=KEY, lifespan="off", log_level="warning")
