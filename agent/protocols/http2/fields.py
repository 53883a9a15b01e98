"""Reads the few header fields that a drain needs, without having followed HPACK from the start.

HPACK numbers its table's entries from the newest. So a reader that joins late is right about every entry
that it saw added, and can tell when a block refers to an older one. A full decoder would have to read every
block of every connection, at many times the cost of all other tracking.
"""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache

from agent.protocols.http2.frames import decode_alone

METHOD, PATH, STATUS = b":method", b":path", b":status"
CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE = b"content-encoding", b"content-length", b"content-type"
ACCEPT, CACHE_CONTROL = b"accept", b"cache-control"
TABLE_ENTRIES = 256  # This is twice what a table of the default size can hold.

Field = tuple[bytes, bytes]
UNKNOWN: Field = (b"?", b"")  # It stands for an entry that was added before the reader joined.
_OTHER: Field = (b"", b"")  # It stands for any field that a drain has no use for.

_FIRST_DYNAMIC_INDEX = 62
_STATIC: dict[int, Field] = {  # RFC 7541, appendix A
    2: (METHOD, b"GET"),
    3: (METHOD, b"POST"),
    4: (PATH, b"/"),
    5: (PATH, b"/index.html"),
    **{8 + n: (STATUS, b"%d" % code) for n, code in enumerate((200, 204, 206, 304, 400, 404, 500))},
    19: (ACCEPT, b""),
    24: (CACHE_CONTROL, b""),
    26: (CONTENT_ENCODING, b""),
    28: (CONTENT_LENGTH, b""),
    31: (CONTENT_TYPE, b""),
}
_NAMES = frozenset(name for name, _ in _STATIC.values())
_LONGEST_STRING = 256


class FieldReader:
    """Once it has read a header block, it must be given every later one of that direction, in order."""

    __slots__ = ("table",)

    def __init__(self) -> None:
        self.table: deque[Field] = deque(maxlen=TABLE_ENTRIES)

    def read(self, block: bytes) -> Iterator[Field]:
        """Yield the block's fields. Raise IndexError where the block is broken or cut short."""
        pos = 0
        while pos < len(block):
            first = block[pos]
            if first & 0x80:
                index, pos = _integer(block, pos, 0x7F)
                yield self._entry(index)
            elif first & 0xE0 == 0x20:  # A new table size evicts entries, but renumbers none.
                pos = _integer(block, pos, 0x1F)[1]
            else:
                field, pos = self._literal(block, pos)
                if first & 0x40:
                    self.table.appendleft(field)
                yield field

    def _entry(self, index: int) -> Field:
        if index < _FIRST_DYNAMIC_INDEX:
            return _STATIC.get(index, _OTHER)
        index -= _FIRST_DYNAMIC_INDEX
        return self.table[index] if index < len(self.table) else UNKNOWN

    def _literal(self, block: bytes, pos: int) -> tuple[Field, int]:
        index, start = _integer(block, pos, 0x3F if block[pos] & 0x40 else 0x0F)
        if index:
            name = self._entry(index)[0]
        else:
            pos, start = start, _end_of_string(block, start)
            name = _text(block[pos:start]) if start - pos <= len(CONTENT_ENCODING) + 1 else b""
        end = _end_of_string(block, start)
        if name == CONTENT_LENGTH:  # Only its presence matters.
            return (name, b""), end
        if name in _NAMES and end - start <= _LONGEST_STRING:
            return (name, _text(block[start:end])), end
        return UNKNOWN if name in _NAMES or name == UNKNOWN[0] else _OTHER, end


def spelled_out_fields(start_of_block: bytes) -> dict[bytes, bytes]:
    """Return the fields that these bytes spell out. `UNKNOWN` is among them if some are hidden."""
    found: dict[bytes, bytes] = {}
    try:
        for name, value in FieldReader().read(start_of_block):
            found.setdefault(name, value)
    except IndexError:
        found.setdefault(*UNKNOWN)  # The block was cut short, but the fields before the cut still hold.
    return found


def _integer(block: bytes, pos: int, mask: int) -> tuple[int, int]:
    value = block[pos] & mask
    if value < mask:
        return value, pos + 1
    for count in range(5):
        byte = block[pos + 1 + count]
        value += (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, pos + 2 + count
    raise IndexError("the integer is too long")


def _end_of_string(block: bytes, pos: int) -> int:
    length, start = _integer(block, pos, 0x7F)
    if start + length > len(block):
        raise IndexError("the string is cut short")
    return start + length


@lru_cache(maxsize=256)
def _text(string: bytes) -> bytes:
    """Decode one HPACK string. The library only decodes whole fields, so it is wrapped in a made-up one."""
    return (decode_alone(b"\0\1x" + string) or {}).get(b"x", b"")
