"""HTTP/2, with hyperframe and hpack as both peers. The h2 library would refuse any frame after a GOAWAY."""

from hpack import Decoder, Encoder
from hyperframe import frame as h2

from tests.fuzz.replies import REPLIES, Grpc
from tests.fuzz.scene import Scene
from tests.support.messages import MAX_ID, PREFACE, SETTINGS

REFUSED_STREAM = 7


class Peer:
    """Turns bytes into whole frames and header blocks, and back."""

    def __init__(self, outbox, pick, preface=b""):
        self._outbox, self._pick, self._preface = outbox, pick, preface
        self._encoder, self._decoder = Encoder(), Decoder()
        self._unread = b""
        self._block = None  # a HEADERS frame that waits for its CONTINUATION

    def send(self, frame):
        self._outbox += frame.serialize()

    def send_fields(self, stream, fields, *, end):
        block, flags = self._encoder.encode(fields), ["END_STREAM"] * end
        if self._pick(False, False, False, True):
            self.send(h2.HeadersFrame(stream, block[:1], flags=flags))
            self.send(h2.ContinuationFrame(stream, block[1:], flags=["END_HEADERS"]))
        else:
            self.send(h2.HeadersFrame(stream, block, flags=[*flags, "END_HEADERS"]))

    def read(self, data):
        """Yields each frame with the fields that it completes, if any."""
        expected, self._preface = self._preface[: len(data)], self._preface[len(data) :]
        assert data.startswith(expected)
        self._unread += data[len(expected) :]
        while len(self._unread) >= 9:
            frame, length = h2.Frame.parse_frame_header(memoryview(self._unread[:9]), strict=True)
            assert length <= 2**14
            if len(self._unread) < 9 + length:
                return
            frame.parse_body(memoryview(self._unread[9 : 9 + length]))
            self._unread = self._unread[9 + length :]
            assert isinstance(frame, h2.ContinuationFrame) == bool(self._block), "a header block is broken up"
            if isinstance(frame, h2.PingFrame) and "ACK" not in frame.flags:
                self.send(h2.PingFrame(opaque_data=frame.opaque_data, flags=["ACK"]))
            if self._block:
                assert frame.stream_id == self._block.stream_id
                self._block.data += frame.data
            elif isinstance(frame, h2.HeadersFrame):
                self._block = frame
            else:
                yield frame, None
            if self._block and "END_HEADERS" in frame.flags:
                frame, self._block = self._block, None
                yield frame, dict(self._decoder.decode(frame.data))


class Call:
    def __init__(self, reply, fields):
        self.reply, self.fields = reply, fields
        self.uploading = reply.method == "POST"
        self.seen = self.uploaded = self.app_is_done = False  # by the app
        self.unsent = None
        self.head = self.trailers = self.reset = None  # at the client
        self.received, self.complete = b"", False


class Http2Scene(Scene):
    def __init__(self, choices):
        super().__init__(choices)
        self.replies = self.pick(REPLIES, [Grpc()])
        self.client, self.app = Peer(self.from_client, self.pick), Peer(self.from_app, self.pick, PREFACE)
        self.wire.client(PREFACE + SETTINGS)
        self.from_app += SETTINGS
        self.calls = {}
        self.last_stream = None  # as a GOAWAY has told the client

    def client_acts(self):
        uploads = [stream for stream, call in self.calls.items() if call.uploading]
        if uploads and self.pick(True, True, False):
            self._finish_upload(self.pick(*uploads))
        elif self.last_stream is None:
            stream, reply = 2 * len(self.calls) + 1, self.pick(*self.replies)
            fields = {
                ":method": reply.method,
                ":scheme": "http",
                ":path": f"/{stream % 3}",
                ":authority": "a",
            }
            call = self.calls[stream] = Call(
                reply, fields | dict(reply.fields[:1] * (reply.method == "POST"))
            )
            self.client.send_fields(stream, call.fields, end=not call.uploading)

    def client_reads(self, data):
        for frame, fields in self.client.read(data):
            if isinstance(frame, h2.GoAwayFrame):
                assert frame.last_stream_id <= (MAX_ID if self.last_stream is None else self.last_stream)
                self.last_stream = frame.last_stream_id
            elif frame.stream_id:
                self._client_takes(self.calls[frame.stream_id], frame, fields)

    def app_reads(self, data):
        for frame, fields in self.app.read(data):
            if frame.stream_id:
                call = self.calls[frame.stream_id]
                assert fields == (None if call.seen else call.fields)
                call.seen = True
                call.uploaded |= "END_STREAM" in frame.flags
                call.app_is_done |= isinstance(frame, h2.RstStreamFrame)

    def app_acts(self):
        if open_calls := [
            stream for stream, call in self.calls.items() if call.seen and not call.app_is_done
        ]:
            self._answer(self.pick(*open_calls))

    def wind_down(self):
        for stream, call in self.calls.items():
            if call.uploading:
                self._finish_upload(stream)
            if call.seen and not call.app_is_done:
                self._answer(stream)

    def judge(self):
        out = self.wire.out
        for stream, call in self.calls.items():
            refused = call.reset == REFUSED_STREAM or stream > (
                MAX_ID if self.last_stream is None else self.last_stream
            )
            assert not (call.seen and refused), "the client is told to repeat what the app saw"
            if call.complete and type(call.reply) is Grpc:
                whole = call.received == call.reply.body
                assert (call.trailers or call.head)["grpc-status"] in (("0", "14") if whole else ("14",))
            if call.complete:
                call.reply.check_proper_end(call.received)
            elif call.seen and not out.forced:
                assert self.wire.terms.settings.stream_end == "abrupt" and call.reset is not None, (
                    "a cut is not counted"
                )
                call.reply.check_drop(call.received)
            elif not (out.forced or self.app_died):
                assert refused, "a request is neither answered nor refused"

    def _finish_upload(self, stream):
        self.calls[stream].uploading = False
        self.client.send(h2.DataFrame(stream, b"\0\0\0\0\0", flags=["END_STREAM"]))

    def _client_takes(self, call, frame, fields):
        if call.reset is not None:
            return  # frames may cross a reset
        if isinstance(frame, h2.RstStreamFrame):
            call.reset, call.uploading = frame.error_code, False
        elif not isinstance(frame, h2.WindowUpdateFrame):
            assert not call.complete, "a frame after the end of its stream"
            call.complete = "END_STREAM" in frame.flags
            if call.head is None:
                assert fields and fields[":status"] == "200"
                call.head = fields
            elif fields is not None:
                assert call.complete and ":status" not in fields
                call.trailers = fields
            else:
                call.received += frame.data

    def _answer(self, stream):
        call = self.calls[stream]
        if call.unsent is None:
            self.app.send_fields(stream, [(":status", "200"), *call.reply.fields], end=False)
            call.unsent = call.reply.body
        elif call.unsent:
            size, padding = self.pick(1000, 1, 3, 8, 9, 14, 30), self.pick(0, 0, 3)
            flags = ["PADDED"] * bool(padding)
            self.app.send(h2.DataFrame(stream, call.unsent[:size], flags=flags, pad_length=padding))
            call.unsent = call.unsent[size:]
        else:
            call.app_is_done = True
            if type(call.reply) is Grpc:
                self.app.send_fields(stream, [("grpc-status", "0")], end=True)
            else:
                self.app.send(h2.DataFrame(stream, b"", flags=["END_STREAM"]))
