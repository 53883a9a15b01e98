"""Event streams in gzip or deflate.

An app that compresses events flushes after each, which leaves the compressed stream between two blocks.
There it can be ended with an empty last block and the checksum. Knowing the checksum takes inflating all
of the stream as it passes, so both the number of such streams and the work on each are limited. A stream
past those limits, or in another coding, gets no proper end. It is dropped when its turn comes.
"""

import struct
import zlib
from weakref import WeakSet

from agent.protocols.streams.events import EventStream
from agent.protocols.streams.stream import Events

MAX_FOLLOWED = 512  # This limit is for the whole process. zlib keeps about 40 KiB for each stream.
MAX_RATIO = 128  # On average, at most this many bytes are inflated for each compressed byte.
MAX_BURST = 4 * 1024 * 1024  # A stream may exceed that ratio by this many bytes.

_GZIP, _ZLIB = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS
_FLUSH_MARK = b"\0\0\xff\xff"
_EMPTY_LAST_BLOCK = b"\3\0"
_STEP_BYTES = 64 * 1024

_followed: WeakSet["CompressedEvents"] = WeakSet()


class UnreadableEvents(Events):
    """Events in a coding that the agent cannot inflate, such as Brotli."""

    __slots__ = ()

    @property
    def may_end(self) -> bool:
        return False

    def feed(self, data: bytes, pos: int, end: int) -> None:
        pass


class CompressedEvents(Events):
    __slots__ = ("__weakref__", "_allowance", "_checksum", "_events", "_gzip", "_inflater", "_size", "_tail")

    def __init__(self, *, gzip: bool) -> None:
        self._gzip = gzip
        self._events = EventStream()
        self._checksum = zlib.crc32(b"") if gzip else zlib.adler32(b"")
        self._size = 0
        self._tail = b""  # These are the last few compressed bytes, to spot the flush mark.
        self._allowance = MAX_BURST
        self._inflater = None
        if len(_followed) < MAX_FOLLOWED:
            self._inflater = zlib.decompressobj(_GZIP if gzip else _ZLIB)
            _followed.add(self)

    @property
    def may_end(self) -> bool:
        return self._inflater is not None

    @property
    def has_ids(self) -> bool:
        return self._events.has_ids

    @property
    def opens_session(self) -> bool:
        return self._events.opens_session

    @property
    def at_boundary(self) -> bool:
        if not self._inflater or self._tail not in (b"", _FLUSH_MARK) or not self._events.at_boundary:
            return False
        # The mark can also occur by chance inside a block, so the ending is tried on a copy.
        trial = self._inflater.copy()
        try:
            return not trial.decompress(self.ending()) and trial.eof
        except zlib.error:
            return False

    def feed(self, data: bytes, pos: int, end: int) -> None:
        if not (inflater := self._inflater):
            return
        pending = data[pos:end]
        self._tail = (self._tail + pending[-len(_FLUSH_MARK) :])[-len(_FLUSH_MARK) :]
        self._allowance = min(MAX_BURST, self._allowance + MAX_RATIO * len(pending))
        try:
            while self._allowance > 0 and not inflater.eof:
                content = inflater.decompress(pending, _STEP_BYTES)
                self._note(content)
                pending = inflater.unconsumed_tail
                if len(content) < _STEP_BYTES and not inflater.eof:
                    return
        except zlib.error:
            pass  # The client gets the same bytes, and will judge them itself.
        self._inflater = None
        _followed.discard(self)

    def feed_to_boundary(self, data: bytes, pos: int, end: int) -> int:
        while pos < end and not self.at_boundary:
            stop = data.find(_FLUSH_MARK[-1], pos, end) + 1 if self._inflater else end
            self.feed(data, pos, stop or end)
            pos = stop or end
        return pos

    def ending(self) -> bytes:
        if not self._tail:  # The app has sent nothing, so the client needs a whole, empty archive.
            return zlib.compress(b"", wbits=_GZIP if self._gzip else _ZLIB)
        if self._gzip:
            return _EMPTY_LAST_BLOCK + struct.pack("<II", self._checksum, self._size % 2**32)
        return _EMPTY_LAST_BLOCK + struct.pack(">I", self._checksum)

    def _note(self, content: bytes) -> None:
        self._events.feed(content, 0, len(content))
        self._checksum = (zlib.crc32 if self._gzip else zlib.adler32)(content, self._checksum)
        self._size += len(content)
        self._allowance -= len(content)
