"""What the HTTP/2 tests' clients and apps send."""

from hyperframe import frame as h2

from tests.support.messages import MAX_ID, PREFACE, SETTINGS, ack, goaway, headers

GRPC = "application/grpc+proto"
PING_FRAME = h2.PingFrame(opaque_data=b"draining")
PING, ACK = PING_FRAME.serialize(), ack(PING_FRAME)
WARNING = goaway(MAX_ID) + PING
SETTINGS_ACK = h2.SettingsFrame(flags=["ACK"]).serialize()


def settings(**values):
    numbered = {getattr(h2.SettingsFrame, name.upper()): value for name, value in values.items()}
    return h2.SettingsFrame(settings=numbered).serialize()


def connect(wire, client_settings=SETTINGS):
    wire.client(PREFACE + client_settings)
    wire.app(SETTINGS + SETTINGS_ACK)
    return wire


def ask(stream, method="GET", path="/", *, end=True, encoder=None, **fields):
    head = [(":method", method), (":scheme", "http"), (":path", path), (":authority", "a")]
    return headers(stream, head + _named(fields), end=end, encoder=encoder)


def answer(stream, content_type="text/plain", *, status="200", end=False, encoder=None, **fields):
    head = [(":status", status), ("content-type", content_type)]
    return headers(stream, head + _named(fields), end=end, encoder=encoder)


def window_update(stream, increment):
    return h2.WindowUpdateFrame(stream, window_increment=increment).serialize()


def reset(stream, error):
    return h2.RstStreamFrame(stream, error_code=error).serialize()


def _named(fields):
    return [(name.replace("_", "-"), value) for name, value in fields.items()]
