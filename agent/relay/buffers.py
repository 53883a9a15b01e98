"""The budget for bytes that wait for slow readers, and the pipe through which long bodies are spliced."""

import contextlib
import fcntl
import os
import sys

TOTAL_BYTES = 8 * 1024 * 1024
SPLICE_BYTES = 1024 * 1024  # Linux gives no larger pipe without a privilege.
_OVERHEAD = sys.getsizeof(b"")


class Buffers:
    """Counts the pending bytes of all sides.

    Each stalled connection keeps at most one read, but thousands of them add up. So past `TOTAL_BYTES`,
    a side reads no more than the other socket has room for, and little more is left pending.
    """

    __slots__ = ("over_budget", "total")

    def __init__(self) -> None:
        self.total = 0
        self.over_budget = False

    def replace(self, old: bytes, new: bytes) -> None:
        self.total += len(new) - len(old) + _OVERHEAD * (bool(new) - bool(old))
        self.over_budget = self.total > TOTAL_BYTES


class Pipe:
    """All connections share one pipe, so whoever fills it must empty it at once."""

    def __init__(self) -> None:
        self._out, self._in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with contextlib.suppress(OSError):  # A smaller pipe works too, and moves less at a time.
            fcntl.fcntl(self._in, fcntl.F_SETPIPE_SZ, SPLICE_BYTES)

    def fill(self, source: int, most: int) -> int:
        return os.splice(source, self._in, most, flags=os.SPLICE_F_NONBLOCK)

    def send(self, destination: int, count: int) -> int:
        return os.splice(self._out, destination, count, flags=os.SPLICE_F_NONBLOCK)

    def read(self, count: int) -> bytes:
        return os.read(self._out, count)

    def close(self) -> None:
        os.close(self._out)
        os.close(self._in)
