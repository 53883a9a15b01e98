"""Inflates the messages that one side sends under permessage-deflate (RFC 7692).

A compressed message may refer to the last 32 KiB of the messages before it, unless the handshake ruled
that out. A zlib stream that remembers so much takes 40 KiB, which is too much for every idle socket. So
at first only the text of the earlier messages is remembered, and each message gets a new zlib stream that
is primed with that text. When the text outgrows `SHORT_HISTORY`, the socket keeps its zlib stream, if
fewer than `MAX_KEPT_STREAMS` are kept in the whole process. Otherwise it goes on with the end of the text.
That is enough for heartbeats, and it is safe: zlib reports a reference to text that it does not have.
"""

import zlib
from weakref import WeakSet

from agent.protocols.tracker import LostTrack

SHORT_HISTORY = 384
MAX_KEPT_STREAMS = 256
MAX_RATIO = 128  # So many bytes may be inflated for each byte that passes.
MAX_BURST = 4 * 1024 * 1024  # A socket may run this far ahead of that ratio.

_MESSAGE_END = b"\0\0\xff\xff"  # The sender leaves these bytes off every message.
_MOST_PADDING = 16  # zlib keeps all bytes that follow the end of its stream, so their number is limited.

_keepers: WeakSet["Inflater"] = WeakSet()


class PastBudget(LostTrack):
    """A message refers to text that had to be forgotten. The peer has done nothing unexpected."""


class Inflater:
    __slots__ = ("__weakref__", "_allowance", "_history", "_keeps_stream", "_shares_history", "_stream")

    def __init__(self, *, shares_history: bool) -> None:
        self._shares_history = shares_history
        self._history = b""
        self._stream: zlib._Decompress | None = None
        self._keeps_stream = False
        self._allowance = MAX_BURST

    def inflate(self, data: bytes, ends_message: bool) -> bytes:
        """Return the text of the next part of a message."""
        if not (stream := self._stream):
            stream = self._stream = zlib.decompressobj(-zlib.MAX_WBITS, self._history)
        if (allowance := self._allowance + MAX_RATIO * len(data)) > MAX_BURST:
            allowance = MAX_BURST
        try:
            text = stream.decompress(data + _MESSAGE_END if ends_message else data, allowance)
        except zlib.error:
            raise (PastBudget if len(self._history) == SHORT_HISTORY else LostTrack)() from None
        self._allowance = allowance = allowance - len(text)
        if not self._keeps_stream:
            if self._shares_history:
                self._remember(text)
            if ends_message and not self._keeps_stream:
                self._stream = None
        # A sender may end its zlib stream, which is rare. The history is then lost.
        if not allowance or (stream.eof and (self._keeps_stream or len(stream.unused_data) > _MOST_PADDING)):
            raise LostTrack
        return text

    def _remember(self, text: bytes) -> None:
        history = self._history + text
        if len(history) > SHORT_HISTORY and len(_keepers) < MAX_KEPT_STREAMS:
            _keepers.add(self)
            self._keeps_stream, history = True, b""
        self._history = history[-SHORT_HISTORY:]
