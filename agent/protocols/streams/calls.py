"""gRPC-Web and Connect streams. Both carry their status in the body, as a last message with a flag."""

import binascii
import re
from typing import ClassVar

from agent.protocols.streams.grpc import GrpcMessages
from agent.protocols.streams.stream import Stream

_QUANTUM = 4  # Base64 is decoded in groups of this many characters.
_find_padded_runs = re.compile(rb"[^=]+=*|=+").findall


def _message(flags: int, payload: bytes) -> bytes:
    return bytes([flags]) + len(payload).to_bytes(4) + payload


class _Call(Stream):
    """A streaming RPC. Once the app has begun its own status message, the agent leaves the end to it."""

    __slots__ = ("_messages",)
    is_call = True
    _ENDING: ClassVar[bytes]

    def __init__(self) -> None:
        self._messages = GrpcMessages()

    @property
    def may_end(self) -> bool:
        return self._messages.may_end

    @property
    def at_boundary(self) -> bool:
        return self._messages.at_boundary

    def feed(self, data: bytes, pos: int, end: int) -> None:
        self._messages.feed(data, pos, end)

    def feed_to_boundary(self, data: bytes, pos: int, end: int) -> int:
        while pos < end and not self.at_boundary:
            stop = min(end, pos + (self._safe_step() or end))
            self.feed(data, pos, stop)
            pos = stop
        return pos

    def ending(self) -> bytes:
        return self._ENDING

    def _safe_step(self) -> int:
        """Return how many bytes can be fed without passing a boundary, or 0 if no boundary will come."""
        return self._messages.missing


class ConnectStream(_Call):
    __slots__ = ()
    _ENDING = _message(0x02, b'{"error":{"code":"unavailable","message":"the server is draining"}}')


class GrpcWebStream(_Call):
    __slots__ = ()
    _ENDING = _message(0x80, b"grpc-status: 14\r\ngrpc-message: the server is draining\r\n")


class GrpcWebTextStream(GrpcWebStream):
    """gRPC-Web in base64. Padding may come wherever the app flushed, and not only at the end."""

    __slots__ = ("_is_base64", "_undecoded")

    def __init__(self) -> None:
        super().__init__()
        self._undecoded = b""
        self._is_base64 = True

    @property
    def may_end(self) -> bool:
        return self._is_base64 and super().may_end

    @property
    def at_boundary(self) -> bool:
        return self._is_base64 and not self._undecoded and super().at_boundary

    def feed(self, data: bytes, pos: int, end: int) -> None:
        if not self._is_base64:
            return
        text = self._undecoded + data[pos:end]
        whole = len(text) - len(text) % _QUANTUM
        self._undecoded = text[whole:]
        try:
            runs = [binascii.a2b_base64(run, strict_mode=True) for run in _find_padded_runs(text, 0, whole)]
        except binascii.Error:
            self._is_base64 = False
        else:
            content = b"".join(runs)
            super().feed(content, 0, len(content))

    def ending(self) -> bytes:
        return binascii.b2a_base64(super().ending(), newline=False)

    def _safe_step(self) -> int:
        missing = super()._safe_step() if self._is_base64 else 0
        return missing and max(1, missing // 3) * _QUANTUM - len(self._undecoded)
