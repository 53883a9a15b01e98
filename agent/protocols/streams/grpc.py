"""The length-prefixed messages of gRPC, which gRPC-Web and Connect use too."""

import struct

_GRPC_PREFIX_BYTES = 5
_unpack_grpc_prefix = struct.Struct(">BI").unpack_from


class GrpcMessages:
    """Follows the length-prefixed messages of one gRPC reply."""

    __slots__ = ("_prefix", "_remaining", "_valid", "_whole")

    def __init__(self) -> None:
        self._prefix = b""
        self._remaining = 0
        self._valid = True
        self._whole = False

    @property
    def has_whole_message(self) -> bool:
        return self._whole and self._valid

    @property
    def at_boundary(self) -> bool:
        return self._valid and not self._remaining and not self._prefix

    @property
    def missing(self) -> int:
        """The fewest bytes that could lead to the next boundary. Zero if there will be none."""
        return (self._remaining or _GRPC_PREFIX_BYTES - len(self._prefix)) if self._valid else 0

    def feed(self, data: bytes, pos: int, end: int) -> None:
        if self._remaining:
            pos += self._remaining
            self._whole |= pos <= end
        elif self._prefix:
            data, self._prefix = self._prefix + data[pos:end], b""
            pos, end = 0, len(data)
        last = end - _GRPC_PREFIX_BYTES
        if not self._whole and pos <= last:
            self._whole = pos + _unpack_grpc_prefix(data, pos)[1] <= last
        while pos <= last:
            compressed, length = _unpack_grpc_prefix(data, pos)
            if compressed > 1:  # this is not gRPC after all
                self._valid = False
                return
            pos += length + _GRPC_PREFIX_BYTES
        if pos < end:
            self._prefix, pos = data[pos:end], end
        self._remaining = pos - end

    def bytes_to_boundary(self, upcoming: bytes) -> int:
        """How much of `upcoming` belongs to the message in progress."""
        if not self._prefix:
            return min(self._remaining, len(upcoming))
        missing = _GRPC_PREFIX_BYTES - len(self._prefix)
        return min(missing + int.from_bytes((self._prefix + upcoming[:missing])[1:]), len(upcoming))
