"""Tracks WebSocket frames (RFC 6455). Payloads are never read, so extensions make no difference."""

from agent.protocols.tracker import Tracker

_FIN, _MASKED, _CONTROL = 0x80, 0x80, 0x08
_CLOSE = 0x8
_LONGEST_HEADER = 10  # the masking key is skipped along with the payload


class FrameReader:
    __slots__ = ("_fragmented", "_header", "_remaining", "close_begun", "messages")

    def __init__(self) -> None:
        self._header = b""
        self._remaining = 0
        self._fragmented = False
        self.close_begun = False
        self.messages = 0  # counted at the header of their last frame

    @property
    def between_frames(self) -> bool:
        return not self._remaining and not self._header

    @property
    def between_messages(self) -> bool:
        return self.between_frames and not self._fragmented

    @property
    def closed(self) -> bool:
        return self.close_begun and self.between_frames

    def feed(self, data: bytes, to_boundary: bool = False) -> int:
        """Consume `data`, or only as far as the end of a message, and return how much that was."""
        size = len(data)
        pos = self._remaining
        while pos < size:
            if to_boundary and not self._fragmented and not self._header:
                self._remaining = 0
                return pos
            if self._header or size - pos < 2 or (length := data[pos + 1]) & 0x7F > 125:
                known = len(self._header)
                header = self._header + data[pos : pos + _LONGEST_HEADER]
                if (frame_size := _frame_size(header)) is None:
                    self._header, self._remaining = header, 0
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
        self._remaining = pos - size
        return size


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
    __slots__ = ("app", "client")
    protocol = "websocket"

    def __init__(self) -> None:
        self.client = FrameReader()
        self.app = FrameReader()

    def from_client(self, data: bytes) -> None:
        self.client.feed(data)

    def from_app(self, data: bytes) -> None:
        self.app.feed(data)

    @property
    def unfinished(self) -> bool:
        return not (self.app.close_begun or self.client.close_begun)
