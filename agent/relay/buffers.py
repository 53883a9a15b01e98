"""The bytes that wait in the agent for a slow reader, and the pipe that lets bodies pass without a copy."""

import contextlib
import fcntl
import os
import sys

TOTAL_BYTES = 8 * 1024 * 1024
SPLICE_BYTES = 1024 * 1024  # the largest pipe that Linux gives without a privilege
_OVERHEAD = sys.getsizeof(b"")


class Buffers:
    """Past `TOTAL_BYTES` the budget is tight: a side then reads no more than its peer's socket will take."""

    __slots__ = ("tight", "total")

    def __init__(self) -> None:
        self.total = 0
        self.tight = False

    def replace(self, old: bytes, new: bytes) -> None:
        self.total += len(new) - len(old) + _OVERHEAD * (bool(new) - bool(old))
        self.tight = self.total > TOTAL_BYTES


class Pipe:
    """All connections share it, so whoever fills it must empty it at once."""

    def __init__(self) -> None:
        self._out, self._in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with contextlib.suppress(OSError):  # a smaller pipe only moves less at a time
            fcntl.fcntl(self._in, fcntl.F_SETPIPE_SZ, SPLICE_BYTES)

    def fill(self, source: int, most: int) -> int:
        return os.splice(source, self._in, most, flags=os.SPLICE_F_NONBLOCK)

    def pour(self, destination: int, count: int) -> int:
        return os.splice(self._out, destination, count, flags=os.SPLICE_F_NONBLOCK)

    def take(self, count: int) -> bytes:
        return os.read(self._out, count)

    def close(self) -> None:
        os.close(self._out)
        os.close(self._in)
