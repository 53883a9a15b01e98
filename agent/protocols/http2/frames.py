"""HTTP/2 frames (RFC 9113): their names, and how to write the few that a drain needs."""

import struct

import hpack

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADER_BYTES = 9
MAX_STREAM_ID = 2**31 - 1

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = (
    range(10)
)
END_STREAM, ACK, END_HEADERS, PADDED, HAS_PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
NO_ERROR, INTERNAL_ERROR, CANCEL = 0x0, 0x2, 0x8
HEADER_TABLE_SIZE, ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = range(1, 5)
MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE = 5, 6
DEFAULT_WINDOW, DEFAULT_TABLE_SIZE = 65_535, 4096

_HEADER = struct.Struct(">IBI")
SETTING = struct.Struct(">HI")

# Gives the length's high byte, the rest of the length, the type, the flags and the stream id. The id is
# negative if its reserved bit is set. In this form an ordinary frame needs no shift and no mask.
unpack_header = struct.Struct(">BHBBi").unpack_from


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _HEADER.pack(len(payload) << 8 | kind, flags, stream) + payload


def goaway(last_stream: int) -> bytes:
    return frame(GOAWAY, 0, 0, last_stream.to_bytes(4) + NO_ERROR.to_bytes(4))


def reset(stream: int, error: int) -> bytes:
    return frame(RST_STREAM, 0, stream, error.to_bytes(4))


def window_update(increment: int) -> bytes:
    return frame(WINDOW_UPDATE, 0, 0, increment.to_bytes(4))


def last_headers(stream: int, fields: dict[bytes, bytes], table_sizes: tuple[int, ...]) -> bytes:
    """Return HEADERS that end a stream. They add nothing to the HPACK table, which belongs to the app.

    A client that has shrunk its table rejects a block that does not begin by confirming `table_sizes`.
    """
    literals = [b"\x10%c%b%c%b" % (len(name), name, len(value), value) for name, value in fields.items()]
    block = b"".join([*map(_table_size_update, table_sizes), *literals])
    return frame(HEADERS, END_STREAM | END_HEADERS, stream, block)


def _table_size_update(size: int) -> bytes:
    encoder = hpack.Encoder()
    encoder.header_table_size = size + 1  # An encoder only announces a size that differs from its last.
    encoder.encode([])
    encoder.header_table_size = size
    return encoder.encode([])


def content_of(kind: int, flags: int, payload: bytes) -> bytes:
    """Return a frame's payload without its padding and priority fields."""
    if flags & PADDED and kind != CONTINUATION and payload:
        payload = payload[1 : max(1, len(payload) - payload[0])]
    return payload[5:] if kind == HEADERS and flags & HAS_PRIORITY else payload


def decode_alone(block: bytes) -> dict[bytes, bytes] | None:
    """Return a header block's fields, or None if it is broken or needs the HPACK table of earlier blocks."""
    decoder = hpack.Decoder()
    decoder.max_allowed_table_size = MAX_STREAM_ID  # The app's SETTINGS set the real limit.
    try:
        return {bytes(name): bytes(value) for name, value in decoder.decode(block, raw=True)}
    except (hpack.HPACKError, IndexError, ValueError):
        return None
