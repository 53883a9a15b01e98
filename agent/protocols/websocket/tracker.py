"""Tracks WebSocket frames (RFC 6455). Payloads are never read, so extensions make no difference."""

import math
import sys

from agent.protocols.handshake import Handshake
from agent.protocols.tracker import Context, Moment, Opaque, Tracker

_FIN, _MASKED, _CONTROL = 0x80, 0x80, 0x08
_CLOSE = 0x8
_LONGEST_HEADER = 10  # the masking key is skipped along with the payload


class FrameReader:
    __slots__ = ("_fragmented", "_header", "close_begun", "in_message", "messages", "remaining")

    def __init__(self) -> None:
        self._header = b""
        self.remaining = 0
        self._fragmented = False
        self.in_message = False  # part of a message has come, as opposed to part of a ping or the like
        self.close_begun = False
        self.messages = 0  # counted at the header of their last frame

    @property
    def between_frames(self) -> bool:
        return not self.remaining and not self._header

    @property
    def between_messages(self) -> bool:
        return self.between_frames and not self._fragmented

    @property
    def closed(self) -> bool:
        return self.close_begun and self.between_frames

    def feed(self, data: bytes, stop_after: int = sys.maxsize) -> int:
        """Consume `data` and return how much. It stops between messages once `messages` is `stop_after`."""
        size = len(data)
        pos = self.remaining
        first = 0 if self.in_message else _CONTROL  # of the frame in progress
        while pos < size:
            if self.messages >= stop_after and not self._fragmented and not self._header:
                self.remaining, self.in_message = 0, False
                return pos
            if self._header or size - pos < 2 or (length := data[pos + 1]) & 0x7F > 125:
                known = len(self._header)
                header = self._header + data[pos : pos + _LONGEST_HEADER]
                if (frame_size := _frame_size(header)) is None:
                    self._header, self.remaining, self.in_message = header, 0, self._fragmented
                    return size
                self._header, first = b"", header[0]
                pos += frame_size - known
            else:
                first = data[pos]
                pos += length + 2 if length < _MASKED else length - _MASKED + 6
            if not first & _CONTROL:
                self._fragmented = first < _FIN
                self.messages += first >> 7
            elif first & 0x0F == _CLOSE:
                self.close_begun = True
        self.remaining = pos - size
        self.in_message = self._fragmented or (pos > size and not first & _CONTROL)
        return size

    def skip(self, count: int) -> None:
        self.remaining -= count
        if not self.remaining:
            self.in_message = self._fragmented


def _frame_size(header: bytes) -> int | None:
    if len(header) < 2:
        return None
    length = header[1] & 0x7F
    header_size = {126: 4, 127: 10}.get(length, 2)
    if len(header) < header_size:
        return None
    if header_size > 2:
        length = int.from_bytes(header[2:header_size])
    return header_size + (4 if header[1] & _MASKED else 0) + length


def close_frame(code: int, *, masked: bool) -> bytes:
    # The key guards against scripts that choose the payload, so all zeros will do here.
    return bytes([_FIN | _CLOSE, *([_MASKED | 2, 0, 0, 0, 0] if masked else [2])]) + code.to_bytes(2)


class WebSocket(Tracker):
    __slots__ = ("_app_messages_when_asked", "_moment", "app", "asked_at", "client")
    protocol = "websocket"

    def __init__(self, moment: Moment) -> None:
        self.client = FrameReader()
        self.app = FrameReader()
        self.asked_at = -math.inf  # when the client last sent a message, or part of one
        self._app_messages_when_asked = -1
        self._moment = moment

    @classmethod
    def upgraded(cls, context: Context, handshake: Handshake) -> Tracker:
        return Opaque() if handshake.unsent_body else cls(context.moment)

    def from_client(self, data: bytes) -> None:
        client = self.client
        messages, was_in_message = client.messages, client.in_message
        client.feed(data)
        if client.messages != messages or was_in_message or client.in_message:
            self.asked_at, self._app_messages_when_asked = self._moment.now, self.app.messages

    def from_app(self, data: bytes) -> None:
        self.app.feed(data)

    def skippable(self, from_client: bool) -> int:
        return (self.client if from_client else self.app).remaining

    def skip(self, from_client: bool, count: int) -> None:
        if from_client and self.client.in_message:
            self.asked_at, self._app_messages_when_asked = self._moment.now, self.app.messages
        (self.client if from_client else self.app).skip(count)

    @property
    def client_spoke_last(self) -> bool:
        """Only messages count. Pings and pongs neither ask nor answer anything."""
        return self.app.messages == self._app_messages_when_asked

    @property
    def unfinished(self) -> bool:
        return not (self.app.close_begun or self.client.close_begun)
