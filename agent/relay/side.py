"""One socket of a pair. `on_ready` is the hot path: read once, forward, and only then track.

A side keeps only what is left of one write, and its peer reads nothing more until that has gone.
"""

import errno
import math
import socket
from collections.abc import Callable
from select import EPOLLIN, EPOLLOUT, EPOLLRDHUP
from time import monotonic
from typing import Protocol

from agent.base.logs import Logger
from agent.protocols.tracker import Tracker
from agent.relay import sockets
from agent.relay.buffers import SPLICE_BYTES, Buffers, Pipe
from agent.relay.poller import Poller
from agent.relay.sockets import Socket

log = Logger(__name__)

# Tracking costs time for each message, so 64 KiB of tiny ones would hold up everyone else. A side
# reads less after a costly read, and more after a cheap one that filled its buffer.
SMALLEST_READ, _FIRST_READ, LARGEST_READ = 2 * 1024, 8 * 1024, 64 * 1024
TIGHT_READ = 8 * 1024
_COSTLY_SECONDS = 0.0005
_NO_SHORTCUT = -1


def ignore(data: bytes) -> None:
    pass


class Owner(Protocol):
    """The connection, as its two sides see it."""

    def side_ended(self, side: "Side", reset: bool) -> None: ...

    def side_broke(self, side: "Side") -> None:
        """A write has failed. What the peer sent before it left is still read."""

    def on_fault(self) -> None: ...


class Flow(Protocol):
    """Whoever follows the bytes."""

    def switch(self, successor: Tracker) -> None: ...

    def tracker_failed(self) -> None: ...

    def skippable(self, side: "Side") -> int:
        """How many of the side's next bytes may pass unseen."""

    def skipped(self, side: "Side", count: int) -> None: ...

    def passed_much(self, side: "Side", count: int) -> None: ...


class Plumbing:
    """What all sides share."""

    __slots__ = ("buffers", "moment", "pipe", "poller")

    def __init__(self, poller: Poller) -> None:
        self.poller = poller
        self.moment = poller.moment
        self.buffers = Buffers()
        self.pipe = Pipe()


class Side:
    __slots__ = (
        "_events",
        "_failure",
        "_fin_is_due",
        "_has_more",
        "_plumbing",
        "_read_size",
        "_resting",
        "_shortcut",
        "_watches_hang_up",
        "ended",
        "flow",
        "forward",
        "heard_at",
        "owner",
        "peer",
        "pending",
        "sock",
        "track",
        "writable",
    )
    peer: "Side"
    flow: Flow
    is_encrypted = False

    def __init__(self, owner: Owner, plumbing: Plumbing) -> None:
        self.owner = owner
        self.sock: Socket | None = None  # before it is connected, and once it is closed
        self.forward: Callable[[bytes], None] = ignore
        self.track: Callable[[bytes], Tracker | None] = ignore
        self.pending = b""  # what the socket has yet to take
        self.writable = True
        self.ended = False  # nothing more will be read
        self.heard_at = -math.inf
        self._plumbing = plumbing
        self._events = 0
        self._shortcut = _NO_SHORTCUT  # the event for which one plain read is all there is to do
        self._read_size = _FIRST_READ
        self._failure: type[OSError] | None = None  # of a write
        self._fin_is_due = self._has_more = self._resting = self._watches_hang_up = False

    def attach(self, sock: Socket) -> None:
        self.sock = sock
        if self.pending or self._fin_is_due:
            self._flush()
        self._watch()

    # Reading.

    def on_ready(self, events: int) -> None:
        """A small message takes no call that it can do without, since each is 1% of a request's cost."""
        plumbing = self._plumbing
        if events != self._shortcut or plumbing.buffers.tight:
            self._handle(events)
            return
        try:
            data = self.sock.recv(self._read_size)  # type: ignore[union-attr]
        except OSError as error:
            self._read_failed(error)
            return
        if not 0 < len(data) < SMALLEST_READ:
            self._take(data, self._read_size)
            return
        self.heard_at = plumbing.moment.now
        self._pass(data)

    def on_fault(self) -> None:
        if self.sock:
            self.owner.on_fault()
        else:
            log.exception("an internal error while a connection was closing")

    @property
    def ended_properly(self) -> bool:
        """In cleartext a FIN is all that there is to go by."""
        return True

    @property
    def has_left(self) -> bool:
        """Even if what it sent before is still unread."""
        return self.sock is None or sockets.peer_has_left(self.sock)

    def read_cautiously(self) -> None:
        """Bytes are about to cost more, so what was learnt of their cost no longer holds."""
        self._read_size = SMALLEST_READ

    def watch_for_hang_up(self, wanted: bool) -> None:
        """Until the other side speaks, take the peer's FIN for giving up, and pass on nothing more.

        The FIN of a long upload waits behind it at the sender, and shows only with its last bytes.
        """
        if wanted != self._watches_hang_up:
            self._watches_hang_up = wanted
            self._watch()

    def _handle(self, events: int) -> None:
        if self.pending:
            self._flush()
        if self._watches_hang_up and self.peer.heard_at > -math.inf:
            self.watch_for_hang_up(False)
        if self._events & EPOLLIN:
            if events != EPOLLOUT:
                self._read_carefully()
        elif self._events & EPOLLRDHUP and self.has_left:
            self._abandon()

    def _read_carefully(self) -> None:
        size, peer = self._read_size, self.peer
        if self._plumbing.buffers.tight:
            # A kernel that is short of memory takes less than it has room for, so that is not bound enough.
            self._read(min(size, peer.room, TIGHT_READ))
            return
        may_splice = (
            self._has_more and peer.sock and peer.writable and not (self.is_encrypted or peer.is_encrypted)
        )
        if (
            may_splice
            and not self._watches_hang_up
            and (skippable := self.flow.skippable(self)) > _FIRST_READ
        ):
            self._splice(min(skippable, SPLICE_BYTES, peer.room))
        else:
            self._read(size)

    def _read(self, size: int) -> None:
        try:
            data = self.sock.recv(size)  # type: ignore[union-attr]
        except OSError as error:
            self._read_failed(error)
        else:
            self._take(data, size)

    def _take(self, data: bytes, size: int) -> None:
        if not data:
            self._end()
            return
        self.heard_at = self._plumbing.moment.now
        if self._watches_hang_up and self.has_left:
            self._abandon()
            return
        self.flow.passed_much(self, len(data))
        began_at = monotonic()
        self._pass(data)
        if self.sock:
            self._adapt(monotonic() - began_at, filled=len(data) == size)

    def _pass(self, data: bytes) -> None:
        track = self.track  # forwarding may change it, and these bytes belong to the old one
        self.forward(data)
        try:
            successor = track(data)
        except Exception:
            self.flow.tracker_failed()
            return
        if successor is not None:
            self.flow.switch(successor)

    def _adapt(self, cost: float, filled: bool) -> None:
        if cost > _COSTLY_SECONDS:
            self._read_size = max(int(self._read_size * _COSTLY_SECONDS / cost), SMALLEST_READ)
        elif filled and cost < _COSTLY_SECONDS / 2:
            self._read_size = min(self._read_size * 2, LARGEST_READ)
        self._has_more = filled
        if filled and cost > _COSTLY_SECONDS / 2 and not self._resting:
            self._resting = True
            self._plumbing.poller.add_chore(self, self._read_as_chore)
        self._watch()

    def _read_as_chore(self) -> None:
        """However many sides are flooding, they take turns in the chores' share of the time."""
        self._resting = False
        if self.sock and not (self.ended or self.peer.pending):
            self._read_carefully()
        self._watch()

    def _splice(self, most: int) -> None:
        assert self.sock
        try:
            count = self._plumbing.pipe.fill(self.sock.fileno(), most)
        except BlockingIOError:
            count = 0
        except OSError as error:
            self._read_failed(error)
            return
        if not count:  # the end, or TCP's urgent byte, which only a plain read steps over
            self._read(self._read_size)
            return
        self.peer._empty_pipe(count)
        if count < SMALLEST_READ:
            self._has_more = False
            self._watch()
        self.heard_at = self._plumbing.moment.now
        self.flow.passed_much(self, count)
        self.flow.skipped(self, count)

    def _read_failed(self, error: OSError) -> None:
        if not isinstance(error, BlockingIOError):
            self._failure = type(error)
            self.give_up()
            self._end()

    def _abandon(self) -> None:
        self._failure = ConnectionAbortedError
        self._end()

    def _end(self) -> None:
        self.ended = True
        # EPIPE means that the peer's FIN came before its reset, so nothing that it sent is missing.
        self.owner.side_ended(self, reset=self._failure not in (None, BrokenPipeError))
        self._watch()

    # Writing.

    @property
    def room(self) -> int:
        return max(sockets.room(self.sock), SMALLEST_READ) if self.sock else SMALLEST_READ

    @property
    def broken(self) -> bool:
        return self._failure is not None

    def send(self, data: bytes) -> None:
        if self.writable and (sock := self.sock) is not None and not self.pending:
            try:
                if (sent := sock.send(data)) == len(data):
                    return
                data = data[sent:]
            except OSError as error:
                self._write_failed(error)
        if self.writable:
            self._keep(self.pending + data)

    def send_eof(self, complete: bool = True) -> None:
        """`complete` unless a message is being cut short."""
        if self.writable:
            self.writable, self._fin_is_due = False, True
            self._flush()

    def give_up(self) -> None:
        """Drop what waits, and all that is sent from now on."""
        self.writable = self._fin_is_due = False
        self._keep(b"")

    def has_unsent(self) -> bool:
        """The kernel's queue counts too: it is lost when the network namespace goes with the process."""
        if not self.sock or self._failure:
            return False
        if self.pending:
            return True
        # After the peer's FIN nothing is read, so only the state shows that it has reset since.
        queued = sockets.unacknowledged(self.sock) > (0 if self.writable else 1)
        return queued and not sockets.peer_has_reset(self.sock)

    def close(self, reset: bool = False) -> None:
        self.writable = False
        self._events, self._shortcut = 0, _NO_SHORTCUT
        if self.pending:
            self._plumbing.buffers.replace(self.pending, b"")
            self.pending = b""
        if sock := self.sock:
            self.sock = None
            self._plumbing.poller.forget(sock.fileno())
            if reset:
                sockets.reset_on_close(sock)
            sock.close()

    def release(self) -> None:
        """Break the cycles, so that memory is freed now and not by the garbage collector."""
        self.forward = self.track = ignore
        del self.owner, self.flow, self.peer

    def _flush(self) -> None:
        if not (sock := self.sock):
            return
        try:
            if self.pending:
                self._keep(self.pending[sock.send(self.pending) :])
            if self._fin_is_due and not self.pending:
                self._fin_is_due = False
                sock.shutdown(socket.SHUT_WR)
        except OSError as error:
            self._write_failed(error)

    def _empty_pipe(self, count: int) -> None:
        assert self.sock
        pipe = self._plumbing.pipe
        try:
            count -= pipe.pour(self.sock.fileno(), count)
        except OSError as error:
            self._write_failed(error)
        finally:  # whatever went wrong, these bytes must not reach the pipe's next user
            rest = pipe.take(count) if count else b""
        if rest:
            self.send(rest)

    def _write_failed(self, error: OSError) -> None:
        if isinstance(error, BlockingIOError):
            return
        # A write takes the error that a read would have got. A failed shutdown leaves it in place.
        self._failure = self._failure or (BrokenPipeError if error.errno == errno.ENOTCONN else type(error))
        self.give_up()
        self._plumbing.poller.add_chore(self, self._report_break)  # not in the middle of the peer's read

    def _report_break(self) -> None:
        if self.sock:
            self.owner.side_broke(self)

    def _keep(self, pending: bytes) -> None:
        before, self.pending = self.pending, pending
        self._plumbing.buffers.replace(before, pending)
        if bool(before) != bool(pending):
            self._watch()
            self.peer._watch()

    def _watch(self) -> None:
        if not self.sock:
            return
        events = EPOLLOUT if self.pending else 0
        if not self.ended:
            if not (self._resting or self.peer.pending):
                events |= EPOLLIN
            elif self._watches_hang_up:
                events |= EPOLLRDHUP
        needs_care = self._has_more or self._watches_hang_up
        self._shortcut = EPOLLIN if events & EPOLLIN and not needs_care else _NO_SHORTCUT
        if events != self._events:
            self._events = events
            self._plumbing.poller.watch(self.sock.fileno(), self, events)
