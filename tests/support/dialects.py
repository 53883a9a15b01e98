"""What each WebSocket dialect sends, for tests and benchmarks. `test_dialects.py` has the real captures."""

import json
import zlib
from collections.abc import Callable
from typing import NamedTuple

from websockets.frames import Opcode

from tests.support.messages import ws


def compact(value):
    return json.dumps(value, separators=(",", ":"))


class Script(NamedTuple):
    target: str
    sub_protocol: str | None
    opening: list[tuple[str, str]]  # Each is a side and its message. A subscription is among them.
    call: Callable[[int, str], str]  # It is given an id and a payload, as `answer` is.
    answer: Callable[[int, str], str]
    news: str
    heartbeat: tuple[str, str]  # The first is the client's message, and the second is the app's.

    def handshake(self, extensions=None):
        fields = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
        fields += f"Sec-WebSocket-Protocol: {self.sub_protocol}\r\n" if self.sub_protocol else ""
        fields += f"Sec-WebSocket-Extensions: {extensions}\r\n" if extensions else ""
        request = f"GET {self.target} HTTP/1.1\r\nHost: a\r\n{fields}\r\n"
        return request.encode(), f"HTTP/1.1 101 Switching Protocols\r\n{fields}\r\n".encode()


def _graphql(sub_protocol, start, result, heartbeat):
    def operation(n, query, text=""):
        return compact({"id": str(n), "type": start, "payload": {"variables": {"a": text}, "query": query}})

    return Script(
        "/graphql",
        sub_protocol,
        [
            ("client", '{"type":"connection_init"}'),
            ("app", '{"type":"connection_ack"}'),
            ("client", operation("feed", "subscription { tick }")),
        ],
        lambda n, text: operation(n, "mutation { pay }", text),
        lambda n, text: compact({"id": str(n), "type": "complete"}),
        compact({"id": "feed", "type": result, "payload": {"data": {"tick": 1}}}),
        heartbeat,
    )


SCRIPTS = {
    "graphql-transport-ws": _graphql(
        "graphql-transport-ws", "subscribe", "next", ('{"type":"ping"}', '{"type":"pong"}')
    ),
    "graphql-ws": _graphql("graphql-ws", "start", "data", ('{"type":"pong"}', '{"type":"ka"}')),
    "socket.io": Script(
        "/socket.io/?EIO=4&transport=websocket",
        None,
        [("app", '0{"sid":"a"}'), ("client", "40"), ("app", '40{"sid":"b"}')],
        lambda n, text: f"42{n}{compact(['pay', text])}",
        lambda n, text: f"43{n}{compact([text])}",
        '42["tick",1]',
        ("3", "2"),
    ),
    "json-rpc": Script(
        "/",
        None,
        [
            ("client", '{"jsonrpc":"2.0","method":"subscribe","id":"feed"}'),
            ("app", '{"jsonrpc":"2.0","result":true,"id":"feed"}'),
        ],
        lambda n, text: compact({"jsonrpc": "2.0", "method": "pay", "params": [text], "id": n}),
        lambda n, text: compact({"jsonrpc": "2.0", "result": text, "id": n}),
        '{"jsonrpc":"2.0","method":"tick","params":[1]}',
        ('{"jsonrpc":"2.0","method":"ping"}', '{"jsonrpc":"2.0","method":"pong"}'),
    ),
    "trpc": Script(
        "/",
        None,
        [("client", '{"id":"feed","method":"subscription","params":{"path":"tick"}}')],
        lambda n, text: compact({"id": n, "method": "mutation", "params": {"input": text, "path": "pay"}}),
        lambda n, text: compact({"id": n, "result": {"type": "data", "data": text}}),
        '{"id":"feed","result":{"type":"data","data":1}}',
        ("PING", "PONG"),
    ),
    "phoenix": Script(
        "/socket/websocket?vsn=2.0.0",
        None,
        [
            ("client", '["j","j","room","phx_join",{}]'),
            ("app", '["j","j","room","phx_reply",{"status":"ok"}]'),
        ],
        lambda n, text: compact(["j", str(n), "room", "pay", {"note": text}]),
        lambda n, text: compact(["j", str(n), "room", "phx_reply", {"status": "ok", "response": text}]),
        '[null,null,"room","tick",{}]',
        ('[null,"h","phoenix","heartbeat",{}]', '[null,"h","phoenix","phx_reply",{"status":"ok"}]'),
    ),
    "signalr": Script(
        "/hub",
        None,
        [("client", '{"protocol":"json","version":1}\x1e'), ("app", "{}\x1e")],
        lambda n, text: (
            compact({"target": "pay", "arguments": [text], "invocationId": str(n), "type": 1}) + "\x1e"
        ),
        lambda n, text: compact({"type": 3, "invocationId": str(n), "result": text}) + "\x1e",
        '{"type":1,"target":"tick","arguments":[1]}\x1e',
        ('{"type":6}\x1e', '{"type":6}\x1e'),
    ),
}
UNKNOWN = Script(
    "/", None, [], lambda n, text: f"call {n}", lambda n, text: f"answer {n}", "tick", ("hi", "ho")
)


class Framer:
    """Turns one side's messages into frames. With `compresses`, each may refer to those before it."""

    def __init__(self, *, mask, compresses=False):
        self._mask = mask
        self._deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS) if compresses else None

    def __call__(self, message, fragments=1):
        opcode = Opcode.TEXT if isinstance(message, str) else Opcode.BINARY
        payload = message.encode() if isinstance(message, str) else message
        if deflater := self._deflater:
            payload = (deflater.compress(payload) + deflater.flush(zlib.Z_SYNC_FLUSH))[:-4]
        cuts = [len(payload) * number // fragments for number in range(fragments + 1)]
        frames = [
            ws(
                payload[cuts[n] : cuts[n + 1]],
                Opcode.CONT if n else opcode,
                fin=n == fragments - 1,
                mask=self._mask,
            )
            for n in range(fragments)
        ]
        if deflater:
            frames[0] = bytes([frames[0][0] | 0x40]) + frames[0][1:]
        return ws(opcode=Opcode.PING, mask=self._mask).join(frames)
