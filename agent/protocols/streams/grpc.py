"""The length-prefixed messages of gRPC, which gRPC-Web and Connect use too."""

import struct

from agent.protocols.streams.stream import Stream

_GRPC_PREFIX_BYTES = 5
_unpack_grpc_prefix = struct.Struct(">BI").unpack_from


class GrpcMessages(Stream):
    """Follows the length-prefixed messages of one gRPC reply. Its status goes in trailers, not content."""

    __slots__ = ("_prefix", "_remaining", "_valid", "_whole")
    is_call = True

    def __init__(self) -> None:
        self._prefix = b""
        self._remaining = 0
        self._valid = True
        self._whole = False

    @property
    def may_end(self) -> bool:
        return self._whole and self._valid

    @property
    def at_boundary(self) -> bool:
        return self._valid and not self._remaining and not self._prefix

    @property
    def missing(self) -> int:
        """The fewest bytes that could complete a message. It is 0 if the content is not gRPC messages."""
        return (self._remaining or _GRPC_PREFIX_BYTES - len(self._prefix)) if self._valid else 0

    def feed(self, data: bytes, pos: int, end: int) -> None:
        if self._remaining:
            pos += self._remaining
            self._whole |= pos <= end
        elif self._prefix:
            data, self._prefix = self._prefix + data[pos:end], b""
            pos, end = 0, len(data)
        last = end - _GRPC_PREFIX_BYTES
        first = pos
        while pos <= last:
            compressed, length = _unpack_grpc_prefix(data, pos)
            if compressed > 1:  # gRPC's flag is 0 or 1, so this is something else.
                self._valid = False
                return
            pos += length + _GRPC_PREFIX_BYTES
        if not self._whole and first <= last:
            self._whole = pos <= end or first + _unpack_grpc_prefix(data, first)[1] <= last
        if pos < end:
            self._prefix, pos = data[pos:end], end
        self._remaining = pos - end

    def feed_to_boundary(self, data: bytes, pos: int, end: int) -> int:
        while pos < end and not self.at_boundary:
            stop = min(end, pos + (self.missing or end))
            self.feed(data, pos, stop)
            pos = stop
        return pos
