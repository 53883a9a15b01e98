"""The fuzzer's target. An input is one of two things.

If it begins with SEPARATOR it is a script of any bytes at all: steps, each led by SEPARATOR and a letter.
Otherwise its bytes are the choices that well-behaved peers, the network and a drain make in a scene.
"""

import random

from tests.fuzz.dialect_scene import DialectScene
from tests.fuzz.http1_scene import Http1Scene
from tests.fuzz.http2_scene import Http2Scene
from tests.fuzz.websocket_scene import WebSocketScene
from tests.protocols.wire import Wire
from tests.support import messages as m
from tests.support.dialects import SCRIPTS, Framer

SEPARATOR = b"\xfe\xff"
CLIENT, APP, WITHDRAW, LEAVE, END, WAIT = range(6)
SCENES = (Http1Scene, Http2Scene, WebSocketScene, DialectScene)


def script(*steps):
    return b"".join(SEPARATOR + bytes([action]) + data for action, data in steps)


def check(fuzzed):
    if fuzzed.startswith(SEPARATOR):
        check_script(fuzzed)
    elif fuzzed:
        SCENES[fuzzed[0] % len(SCENES)](fuzzed[1:]).play()


def check_script(fuzzed):
    steps = [(step[0] % 6, step[1:]) for step in fuzzed.split(SEPARATOR) if step]
    untold, drained = Wire(), Wire(health_path=b"/h")
    drained.agree(ws_reply_wait="auto" if len(fuzzed) % 2 else 0)
    for action, data in steps:
        if action in (CLIENT, APP):
            for wire in (untold, drained):
                wire.client(data) if action == CLIENT else wire.app(data)
        elif action == WAIT:
            for wire in (untold, drained):
                wire.wait(0.6)
        else:
            untold.withdraw()
            {WITHDRAW: drained.withdraw, LEAVE: drained.leave, END: drained.end}[action]()
    for wire in (untold, drained):
        wire.withdraw()
        wire.wait(5)
        wire.hang_up()
    assert untold.to_app == b"".join(data for action, data in steps if action == CLIENT)
    assert untold.to_client == b"".join(data for action, data in steps if action == APP)
    if drained.tracker.protocol == "http1":  # requests may be refused, but never altered
        assert untold.to_app.startswith(drained.to_app)


def choices(scene, seed):
    return bytes([SCENES.index(scene)]) + random.Random(seed).randbytes(40 + 20 * (seed % 16))


def seeds():
    yield from scripts()
    yield from (choices(scene, seed) for scene in SCENES for seed in range(32))


def dialect_turns(dialect, compressed):
    client, app = Framer(mask=False, compresses=compressed), Framer(mask=False, compresses=compressed)
    opening = b"".join(client(text) for side, text in dialect.opening if side == "client")
    handshake = dialect.handshake("permessage-deflate" if compressed else None)
    return *handshake, opening + client(dialect.call(1, "a")), app(dialect.news) + app(dialect.answer(1, "b"))


def scripts():
    call = m.PREFACE + m.SETTINGS + m.request(1, "application/grpc", end=False)
    conversations = [
        *m.EXCHANGES.values(),
        *[(header + b"GET /h HTTP/1.1\r\n\r\n", m.OK) for header in m.PROXY_HEADERS.values()],
        (m.GET, m.EVENTS + m.chunks(b"data: 1\n\nda"), b"", m.chunks(b"ta: 2\r\n\r\n: x\n")),
        (
            m.UPGRADE,
            m.UPGRADED + m.ws(b"a", fin=False),
            b"\x88\x82abcd\x03\xe9",
            m.ws(b"b" * 130) + m.ws_close(),
        ),
        (m.H2C, m.H2C_ACCEPTED + m.SETTINGS, m.PREFACE + m.request(3), m.goaway(3) + m.headers(1, end=True)),
        (
            call,
            m.SETTINGS + m.headers(1) + m.data(1, m.grpc_message(b"a") + b"\0\0", padding=2),
            m.request(3) + m.headers(1, end=True),
            m.data(1, b"\0\0\1b" + m.grpc_message(b"c")) + m.goaway(9),
        ),
    ]
    conversations += [
        dialect_turns(each, compressed) for each in SCRIPTS.values() for compressed in (False, True)
    ]
    drain = [(WITHDRAW, b""), (LEAVE, b""), (END, b""), *[(WAIT, b"")] * 4]
    for turns in conversations:
        steps = [(number % 2, data) for number, data in enumerate(turns)]
        for place in range(len(steps) + 1):
            yield script(*steps[:place], *drain, *steps[place:])
