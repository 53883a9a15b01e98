"""Finds the HTTP/2 responses that are streams, without decoding every header block.

HPACK can refer to a content type by its index only after it has been spelled out once. So one cheap search of
each block is enough until a stream's content type appears. From then on the blocks are decoded, until that
entry has left the HPACK table.
"""

import re
from collections.abc import Callable

import hpack

from agent.protocols.http2 import fields
from agent.protocols.http2.fields import FieldReader
from agent.protocols.streams.grpc import GrpcMessages
from agent.protocols.streams.kinds import events_in, stream_for
from agent.protocols.streams.stream import Events, Stream

_STREAM_TYPES = (b"text/event-stream", b"application/grpc", b"application/connect")
_CHECKED_BYTES = 32


def _huffman_start(text: bytes) -> bytes:
    """Return the Huffman code of `text`, less its last byte, which depends on what follows the text."""
    return hpack.Encoder().encode([(fields.CONTENT_TYPE, text)])[2:-1]


_SPELLINGS = [*_STREAM_TYPES, *map(_huffman_start, _STREAM_TYPES)]
SHORTEST_SPELLING = 2 + min(map(len, _SPELLINGS))  # The field's name and length take a byte each.
find_stream_type = re.compile(b"|".join(map(re.escape, _SPELLINGS))).search
is_grpc_type = re.compile(rb"application/grpc(?:$|[+;])").match
_find_control_byte = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1f]").search


class ResponseReader:
    __slots__ = ("_fields", "_stream_type")

    def __init__(self) -> None:
        self._fields = FieldReader()
        self._stream_type: fields.Field | None = None  # This is the newest one in the HPACK table.

    @property
    def is_needed(self) -> bool:
        """Whether a later block could name a stream's type without spelling it out."""
        return self._stream_type is not None

    def read(self, block: bytes, ask_method: Callable[[], bytes | None]) -> Stream | None:
        """Return a follower for the response's body, or None unless it is certain to be a stream."""
        table = self._fields.table
        try:
            head = dict(self._fields.read(block))
        except IndexError:
            self._stream_type = None
            return None
        content_type = head.get(fields.CONTENT_TYPE, b"")
        is_stream = content_type.startswith(_STREAM_TYPES)
        if is_stream and (fields.CONTENT_TYPE, content_type) in table:
            self._stream_type = fields.CONTENT_TYPE, content_type
        elif len(table) == table.maxlen and self._stream_type not in table:
            self._stream_type = None
        if not is_stream or head.get(fields.STATUS) != b"200" or fields.CONTENT_LENGTH in head:
            return None
        if is_grpc_type(content_type):
            return GrpcMessages()
        content = stream_for(ask_method() or b"", content_type, head.get(fields.CONTENT_ENCODING, b""))
        hides_coding = fields.UNKNOWN[0] in head and fields.CONTENT_ENCODING not in head
        return _EventsInAnyCoding() if isinstance(content, Events) and hides_coding else content


class _EventsInAnyCoding(Events):
    """Events whose headers refer to unknown HPACK entries, one of which could be a Content-Encoding.

    So the coding is guessed from the body's first byte. Inflating confirms gzip or deflate. Plain text is
    confirmed if its first bytes hold no control character, as those of any other coding would.
    """

    __slots__ = ("_events", "_has_begun", "_unchecked")

    def __init__(self) -> None:
        self._events: Events | None = None
        self._has_begun = False
        self._unchecked = 0

    @property
    def may_end(self) -> bool:
        return self._events is not None and self._events.may_end

    @property
    def has_ids(self) -> bool:
        return self._events is not None and self._events.has_ids

    @property
    def at_boundary(self) -> bool:
        return self._events is not None and self._events.at_boundary

    def feed(self, data: bytes, pos: int, end: int) -> None:
        if events := self._check(data, pos, end):
            events.feed(data, pos, end)

    def feed_to_boundary(self, data: bytes, pos: int, end: int) -> int:
        stop = self._events.feed_to_boundary(data, pos, end) if self._events else end
        return stop if self._check(data, pos, stop) else end

    def ending(self) -> bytes:
        return self._events.ending() if self._events else b""

    def _check(self, data: bytes, pos: int, end: int) -> Events | None:
        if not self._has_begun and pos < end:
            self._has_begun = True
            if coding := {0x1F: b"gzip", 0x78: b"deflate"}.get(data[pos]):
                self._events = events_in(coding)
            elif data[pos] in b"deir:\r\n\xef":  # A field, a comment, a blank line or a BOM begins so.
                self._events, self._unchecked = events_in(b"identity"), _CHECKED_BYTES
        if self._unchecked:
            count = min(self._unchecked, end - pos)
            self._unchecked -= count
            if _find_control_byte(data, pos, pos + count):
                self._events = None
        return self._events
