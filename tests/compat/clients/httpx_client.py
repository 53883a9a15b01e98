"""httpx, on HTTP/1.1 or (VARIANT=http2) HTTP/2."""

import httpx
import workers

HTTP2 = workers.VARIANT == "http2"


async def call(client, piece):
    response = await client.post(f"{workers.URL}/work?id={piece}", content=b"x")
    return response.raise_for_status().text.strip()


workers.run(lambda: httpx.AsyncClient(http1=not HTTP2, http2=HTTP2, timeout=30), call)
