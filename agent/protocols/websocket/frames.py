"""Finds where WebSocket frames and messages end (RFC 6455), without reading their payloads."""

import sys

FIN, MASKED, CONTROL = 0x80, 0x80, 0x08
_CLOSE = 0x8
_LONGEST_HEADER = 10  # This leaves out the masking key, which is skipped along with the payload.


class FrameReader:
    """Follows one direction of a WebSocket."""

    __slots__ = ("_fragmented", "_header", "close_begun", "in_message", "messages", "remaining")

    def __init__(self) -> None:
        self._header = b""
        self.remaining = 0
        self._fragmented = False
        self.in_message = False  # True inside a data message, and False inside a ping or a Close.
        self.close_begun = False
        self.messages = 0  # A message is counted at the header of its last frame.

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
        first = 0 if self.in_message else CONTROL  # This is the first byte of the frame in progress.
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
                pos += length + 2 if length < MASKED else length - MASKED + 6
            if not first & CONTROL:
                self._fragmented = first < FIN
                self.messages += first >> 7
            elif first & 0x0F == _CLOSE:
                self.close_begun = True
        self.remaining = pos - size
        self.in_message = self._fragmented or (pos > size and not first & CONTROL)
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
    return header_size + (4 if header[1] & MASKED else 0) + length


def close_frame(code: int, *, masked: bool) -> bytes:
    # Masking guards against scripts that choose the payload. We choose this one, so a key of zeros will do.
    return bytes([FIN | _CLOSE, *([MASKED | 2, 0, 0, 0, 0] if masked else [2])]) + code.to_bytes(2)
