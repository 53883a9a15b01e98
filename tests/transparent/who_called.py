"""An ASGI app that answers, over HTTP or a WebSocket, with the address that its server believes called."""


async def app(scope, receive, send):
    caller = scope["client"][0].removeprefix("::ffff:")
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": caller.encode()})
        return
    await receive()
    await send({"type": "websocket.accept"})
    await send({"type": "websocket.send", "text": caller})
    await receive()
