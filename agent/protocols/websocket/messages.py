"""Puts together the messages that one side sends, so that a dialect can read them.

It works on a copy of the bytes, after they were forwarded. A message is held only until its last byte has
come. Of a message longer than `MAX_WHOLE_BYTES` only the two ends are held, since ids are found there.
"""

from collections.abc import Callable

from agent.protocols.tracker import LostTrack
from agent.protocols.websocket.frames import CONTROL, FIN, MASKED
from agent.protocols.websocket.inflater import Inflater

MAX_WHOLE_BYTES = 64 * 1024
END_BYTES = 1024

_TEXT, _BINARY = 1, 2
_COMPRESSED = 0x40
_WHOLE_PLAIN_TEXT_FRAMES = (FIN | _TEXT,)  # A frame's first byte says what it is.
_WHOLE_TEXT_FRAMES = (FIN | _TEXT, FIN | _TEXT | _COMPRESSED)
_from_bytes = int.from_bytes

# It is given a message, whether the client sent it, and whether it is binary.
Read = Callable[[bytes, bool, bool], None]


class Excerpt(bytes):
    """The first and the last `END_BYTES` of a message that was too long to hold."""

    __slots__ = ()


class MessageReader:
    __slots__ = (
        "_first",
        "_frame",
        "_from_client",
        "_held",
        "_inflater",
        "_is_cut",
        "_key",
        "_left",
        "_rest",
        "_whole_text_frames",
    )

    def __init__(self, inflater: Inflater | None, *, from_client: bool) -> None:
        self._inflater = inflater
        self._from_client = from_client
        self._whole_text_frames = _WHOLE_TEXT_FRAMES if inflater else _WHOLE_PLAIN_TEXT_FRAMES
        self._rest = b""  # This is the start of a frame's header whose end has not come.
        self._frame = 0  # This is the first byte of the frame in progress.
        self._left = 0  # So many bytes of its payload are still to come.
        self._key = b""  # Its masking key is kept rotated, to start at the next byte.
        self._first = 0  # This is the first byte of the message in progress, or 0 between messages.
        self._held: bytearray | None = None
        self._is_cut = False

    def feed(self, data: bytes, read: Read) -> int:
        """Call `read` for each message that `data` completes.

        If `data` holds nothing but whole text messages of one frame each, return how many, and else 0.
        """
        pos = count = 0
        only_whole = not (self._rest or self._left)
        if not only_whole:
            data, self._rest = self._rest + data, b""
            pos = self._take_payload(data, 0, read) if self._left else 0
        size = len(data)
        while pos < size:
            start = pos + 2
            second = data[pos + 1] if start <= size else 0
            if (length := second & 0x7F) > 125:
                start += 2 if length == 126 else 8
                length = _from_bytes(data[pos + 2 : start])
            key = b""
            if second & MASKED:
                key = data[start : start + 4]
                start += 4
            if start > size:
                self._rest = data[pos:]
                return 0
            first, pos = data[pos], start + length
            if first in self._whole_text_frames and pos <= size and not self._first:
                # Nearly every message is one text frame that came in one piece.
                text = _unmasked(data[start:pos], key) if key else data[start:pos]
                if first & _COMPRESSED and self._inflater:
                    text = self._inflater.inflate(text, True)
                if len(text) > MAX_WHOLE_BYTES:
                    text = Excerpt(text[:END_BYTES] + text[-END_BYTES:])
                read(text, self._from_client, False)
                count += 1
            else:
                self._begin_frame(first, length, key)
                pos, only_whole = self._take_payload(data, start, read), False
        return count if only_whole else 0

    @property
    def skippable(self) -> int:
        """The middle of a long message need not be seen, unless it has to be inflated."""
        return max(0, self._left - END_BYTES) if self._is_cut and not self._first & _COMPRESSED else 0

    def skip(self, count: int) -> None:
        self._left -= count
        self._key = self._key[count % 4 :] + self._key[: count % 4]

    def _begin_frame(self, first: int, length: int, key: bytes) -> None:
        self._frame, self._left, self._key = first, length, key
        if first & CONTROL:
            return
        kind = first & ~FIN
        if self._first:
            is_expected = not kind  # Only a continuation frame may follow a fragment.
        else:
            is_expected = (kind & ~_COMPRESSED if self._inflater else kind) in (_TEXT, _BINARY)
            self._first = first
        if not is_expected:
            raise LostTrack

    def _take_payload(self, data: bytes, pos: int, read: Read) -> int:
        part, key = data[pos : pos + self._left], self._key
        end = pos + len(part)
        self.skip(len(part))
        if self._frame & CONTROL:
            return end
        ends_message = self._frame >= FIN and not self._left
        if self._inflater and self._first & _COMPRESSED:
            self._hold(self._inflater.inflate(_unmasked(part, key), ends_message))
        elif self._is_cut and len(part) > END_BYTES + 4:
            unread = (len(part) - END_BYTES) & ~3  # A multiple of four bytes leaves the key in step.
            self._hold(_unmasked(part[unread:], key))
        else:
            self._hold(_unmasked(part, key))
        if ends_message:
            message = (Excerpt if self._is_cut else bytes)(self._held or b"")
            is_binary = bool(self._first & _BINARY)
            self._first, self._held, self._is_cut = 0, None, False
            read(message, self._from_client, is_binary)
        return end

    def _hold(self, text: bytes) -> None:
        held = self._held = self._held or bytearray()
        held += text
        if self._is_cut or len(held) > MAX_WHOLE_BYTES:
            self._held, self._is_cut = held[:END_BYTES] + held[-END_BYTES:], True


def _unmasked(payload: bytes, key: bytes) -> bytes:
    if not key:
        return payload
    # One XOR of two long integers is far quicker than a loop over the bytes.
    size = len(payload)
    return (_from_bytes(payload) ^ _from_bytes((key * (size // 4 + 1))[:size])).to_bytes(size)
