"""The bodies that an app in a scene sends, and what a client may take for a proper early end of each."""

import base64
import json
import zlib

from tests.fuzz.scene import well_formed
from tests.protocols.test_streams import flushed, message, read_messages

EVENTS = [
    b"data: 1\n\n",
    b"id: 2\r\ndata: two\r\n\r\n",
    b"data: 3\ndata: 3\n\n",
    b"data: %b\n\n" % (b"4" * 40),
]
PAYLOADS = [b"one", b"", b"three" * 9, b"4"]
MESSAGES = [message(payload) for payload in PAYLOADS]
_WHOLE_EVENTS = [b"".join(EVENTS[:count]) for count in range(len(EVENTS) + 1)]


class Reply:
    """An ordinary body, which only the app may end."""

    method, fields, body = "GET", (("content-type", "text/plain"),), b"an ordinary body\n\n" * 3
    is_stream = False

    def check_proper_end(self, received):
        if received != self.body:
            with well_formed():
                self.check_early_end(received)

    def check_early_end(self, received):
        raise AssertionError("a cut looks complete")

    def check_drop(self, received):
        raise AssertionError("a cut is not counted")


class Events(Reply):
    fields, body = (("content-type", "text/event-stream"),), b"".join(EVENTS)
    is_stream = True

    def check_early_end(self, received):
        assert received in _WHOLE_EVENTS

    check_drop = check_early_end


class GzippedEvents(Events):
    fields = (*Events.fields, ("content-encoding", "gzip"))
    body = b"".join(flushed(EVENTS))

    def check_early_end(self, received):
        assert zlib.decompress(received, 31) in _WHOLE_EVENTS

    def check_drop(self, received):
        assert zlib.decompressobj(31).decompress(received) in _WHOLE_EVENTS


class Grpc(Reply):
    method, fields, body = "POST", (("content-type", "application/grpc"),), b"".join(MESSAGES)
    is_stream = True

    def check_early_end(self, received):
        assert received in [b"".join(MESSAGES[:count]) for count in range(len(MESSAGES) + 1)]


class GrpcWeb(Grpc):
    fields = (("content-type", "application/grpc-web+proto"),)
    body = Grpc.body + message(b"grpc-status: 0\r\n", 0x80)

    def check_early_end(self, received):
        *replies, (flags, status) = read_messages(received)
        assert replies == [(0, payload) for payload in PAYLOADS[: len(replies)]]
        assert self.says_unavailable(flags, status)

    def says_unavailable(self, flags, status):
        return flags == 0x80 and b"grpc-status: 14" in status.split(b"\r\n")


class GrpcWebText(GrpcWeb):
    fields = (("content-type", "application/grpc-web-text"),)
    body = b"".join(map(base64.b64encode, [*MESSAGES, GrpcWeb.body[len(Grpc.body) :]]))

    def check_early_end(self, received):
        quanta = [received[at : at + 4] for at in range(0, len(received), 4)]
        super().check_early_end(b"".join(base64.b64decode(quantum, validate=True) for quantum in quanta))


class Connect(GrpcWeb):
    fields = (("content-type", "application/connect+proto"),)
    body = Grpc.body + message(b"{}", 2)

    def says_unavailable(self, flags, status):
        return flags == 2 and json.loads(status)["error"]["code"] == "unavailable"


REPLIES = [Reply(), Reply(), Events(), GzippedEvents(), GrpcWeb(), GrpcWebText(), Connect()]
