"""One of a connection's two sockets. `on_ready` is the hot path: read once, forward, and only then track.

Memory is bounded by backpressure. A side keeps only what its socket did not take of one write, in
`pending`, and the other side reads nothing until that has gone.

Time is bounded by the size of a read. Tracking costs time for each message, so 64 KiB of tiny ones would
hold up every other connection. A side therefore reads less after a costly read, and more after a cheap one
that filled its buffer. If full reads stay costly, they become deferred work, which all floods share. The
inside of a long body needs no tracking, so it is spliced from socket to socket and never enters Python.
"""

import errno
import math
from collections.abc import Callable
from select import EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP
from socket import IPPROTO_TCP, SHUT_WR, SO_ERROR, SOL_SOCKET, TCP_CORK
from time import monotonic
from typing import Protocol

from agent.base.logs import Logger
from agent.protocols.tracker import Tracker
from agent.relay import sockets
from agent.relay.buffers import SPLICE_BYTES
from agent.relay.shared import Shared
from agent.relay.sockets import Socket

log = Logger(__name__)

SMALLEST_READ, _FIRST_READ, LARGEST_READ = 2 * 1024, 8 * 1024, 64 * 1024
_OVER_BUDGET_READ = 8 * 1024
_COSTLY_SECONDS = 0.0005
_NO_FAST_PATH = -1


def ignore(data: bytes) -> None:
    pass


class SideObserver(Protocol):
    """What a side reports to. The code is in `Connection` and its base class, `Forwarder`."""

    def side_ended(self, side: "Side", reset: bool) -> None: ...
    def write_failed(self, side: "Side") -> None: ...
    def switch_tracker(self, tracker: Tracker) -> None: ...
    def tracker_failed(self) -> None: ...
    def skippable(self, side: "Side") -> int: ...
    def skipped(self, side: "Side", count: int) -> None: ...
    def note_large_read(self, side: "Side", count: int) -> None: ...
    def on_fault(self) -> None: ...


class Side:
    __slots__ = (
        "_connection",
        "_events",
        "_failure",
        "_fast_event",
        "_fin_is_due",
        "_has_more",
        "_read_events",
        "_read_is_deferred",
        "_read_size",
        "_shared",
        "_watches_hang_up",
        "ended",
        "forward",
        "heard_at",
        "peer",
        "pending",
        "sock",
        "track",
        "writable",
    )
    peer: "Side"
    forward: Callable[[bytes], None]
    track: Callable[[bytes], Tracker | None]
    is_encrypted = False

    def __init__(self, connection: SideObserver, shared: Shared, is_app: bool) -> None:
        self._connection = connection
        self.sock: Socket | None = None  # This is None before it is connected and after it is closed.
        self.pending = b""  # The socket has not taken these bytes yet.
        self.writable = True
        self.ended = False  # Nothing more will be read.
        self.heard_at = -math.inf
        self._shared = shared
        self._read_events = EPOLLIN | EPOLLRDHUP if is_app else EPOLLIN  # See `_read_to_fin`.
        self._events = 0
        self._fast_event = _NO_FAST_PATH  # If epoll reports just this, one plain read is enough.
        self._read_size = _FIRST_READ
        self._failure: type[OSError] | None = None  # A read or a write raised this.
        self._fin_is_due = self._has_more = self._read_is_deferred = self._watches_hang_up = False

    def attach(self, sock: Socket) -> None:
        self.sock = sock
        if self.pending or self._fin_is_due:
            self._flush()
        self._update_events()

    # These read.

    def on_ready(self, events: int) -> None:
        """Handle a small message inline, since each Python call adds about 1% to the cost of a request."""
        shared = self._shared
        over_budget, fast = shared.buffers.over_budget, self._fast_event
        # EPOLLHUP does not need the slow path, because the read below will show the hang-up.
        if over_budget or (events != fast and events != fast | EPOLLHUP):
            self._slow_path(events)
            return
        try:
            data = self.sock.recv(self._read_size)  # type: ignore[union-attr]
        except OSError as error:
            self._read_failed(error)
            return
        if 0 < len(data) < SMALLEST_READ:
            self.heard_at = shared.moment.now
            self._forward_and_track(data)
        elif data:
            self._after_read(data, self._read_size)
        else:
            self._end()

    def on_fault(self) -> None:
        if self.sock:
            self._connection.on_fault()
        else:
            log.exception("an internal error while a connection was closing")

    @property
    def ended_properly(self) -> bool:
        """In cleartext any FIN is a proper end. TLS also needs a close_notify."""
        return True

    @property
    def has_left(self) -> bool:
        """Return True if the remote end has closed, even if what it sent before is still unread."""
        return self.sock is None or sockets.peer_has_left(self.sock)

    @property
    def is_still_reading(self) -> bool:
        """Return True if the remote end only half-closed. One that has gone answers data with a reset."""
        return bool(self.sock and not (self._failure or self.sock.getsockopt(SOL_SOCKET, SO_ERROR)))

    def reset_read_size(self) -> None:
        """Start again from small reads, because editing makes each byte cost more."""
        self._read_size = SMALLEST_READ

    def watch_for_hang_up(self, wanted: bool) -> None:
        """Until the app answers, take a held client's FIN to mean that it gave up, and forward no more.

        The FIN of a long upload waits behind it at the sender, so the watch must outlast the hold.
        """
        if wanted != self._watches_hang_up:
            self._watches_hang_up = wanted
            self._update_events()

    def _read_to_fin(self, client: "Side") -> None:
        """Pass on the app's last bytes and its FIN in one packet, which also wakes the client only once."""
        assert client.sock
        client.sock.setsockopt(IPPROTO_TCP, TCP_CORK, True)
        self.on_ready(EPOLLIN)
        if self._fast_event == EPOLLIN:
            self.on_ready(EPOLLIN)
        # If no FIN was sent, nothing has pushed the corked bytes out, so remove the cork.
        if client.sock and (client.writable or client.pending):
            client.sock.setsockopt(IPPROTO_TCP, TCP_CORK, False)

    def _slow_path(self, events: int) -> None:
        if events == self._fast_event | EPOLLRDHUP and not self._shared.buffers.over_budget:
            self._read_to_fin(self.peer)
            return
        if self.pending:
            self._flush()
        if self._watches_hang_up and self.peer.heard_at > -math.inf:
            self.watch_for_hang_up(False)
        if self._events & EPOLLIN:
            if events != EPOLLOUT:
                self._read_or_splice()
        elif self._events & EPOLLRDHUP and self.has_left:
            self._abandon()

    def _read_or_splice(self) -> None:
        size, peer = self._read_size, self.peer
        if self._shared.buffers.over_budget:
            # A kernel that is short of memory takes less than `room`, so a fixed bound applies as well.
            self._read(min(size, peer.room, _OVER_BUDGET_READ))
            return
        may_splice = self._has_more and peer.sock and peer.writable and not self._watches_hang_up
        is_cleartext = not (self.is_encrypted or peer.is_encrypted)
        if may_splice and is_cleartext and (skippable := self._connection.skippable(self)) > _FIRST_READ:
            self._splice(min(skippable, SPLICE_BYTES, peer.room))
        else:
            self._read(size)

    def _read(self, size: int) -> None:
        try:
            data = self.sock.recv(size)  # type: ignore[union-attr]
        except OSError as error:
            self._read_failed(error)
        else:
            self._after_read(data, size)

    def _after_read(self, data: bytes, size: int) -> None:
        if not data:
            self._end()
            return
        self.heard_at = self._shared.moment.now
        if self._watches_hang_up and self.has_left:
            self._abandon()
            return
        self._connection.note_large_read(self, len(data))
        began_at = monotonic()
        self._forward_and_track(data)
        if self.sock:
            self._adapt_read_size(monotonic() - began_at, filled=len(data) == size)

    def _forward_and_track(self, data: bytes) -> None:
        track = self.track  # Forwarding may replace it, and these bytes belong to the old one.
        self.forward(data)
        try:
            successor = track(data)
        except Exception:
            self._connection.tracker_failed()
            return
        if successor is not None:
            self._connection.switch_tracker(successor)

    def _adapt_read_size(self, cost: float, filled: bool) -> None:
        if cost > _COSTLY_SECONDS:
            self._read_size = max(int(self._read_size * _COSTLY_SECONDS / cost), SMALLEST_READ)
        elif filled and cost < _COSTLY_SECONDS / 2:
            self._read_size = min(self._read_size * 2, LARGEST_READ)
        self._has_more = filled
        if filled and cost > _COSTLY_SECONDS / 2 and not self._read_is_deferred:
            self._read_is_deferred = True
            self._shared.poller.defer(self, self._deferred_read)
        self._update_events()

    def _deferred_read(self) -> None:
        self._read_is_deferred = False
        if self.sock and not (self.ended or self.peer.pending):
            self._read_or_splice()
        self._update_events()

    def _splice(self, most: int) -> None:
        assert self.sock
        try:
            count = self._shared.pipe.fill(self.sock.fileno(), most)
        except BlockingIOError:
            count = 0
        except OSError as error:
            self._read_failed(error)
            return
        # Either the input has ended, or TCP's urgent byte is next, which only a plain read steps over.
        if not count:
            self._read(self._read_size)
            return
        self.peer._send_from_pipe(count)
        if count < SMALLEST_READ:
            self._has_more = False
            self._update_events()
        self.heard_at = self._shared.moment.now
        self._connection.note_large_read(self, count)
        self._connection.skipped(self, count)

    def _read_failed(self, error: OSError) -> None:
        if not isinstance(error, BlockingIOError):
            self._failure = type(error)
            self.stop_writing()
            self._end()

    def _abandon(self) -> None:
        self._failure = ConnectionAbortedError
        self._end()

    def _end(self) -> None:
        self.ended = True
        # EPIPE means that the remote FIN came before its reset, so nothing that it sent is missing.
        was_reset = self._failure is not None and self._failure is not BrokenPipeError
        self._connection.side_ended(self, was_reset)
        if self.sock:
            self._update_events()

    # These write.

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
            self._set_pending(self.pending + data)

    def send_eof(self, complete: bool = True) -> None:
        """Send a FIN after what is pending. `complete` is False if a message is being cut short."""
        if self.writable:
            self.writable, self._fin_is_due = False, True
            self._flush()

    def stop_writing(self) -> None:
        """Drop what is pending, and all that is sent from now on."""
        self.writable = self._fin_is_due = False
        self._set_pending(b"")

    def has_unsent(self) -> bool:
        """Count the kernel's queue too, since it is lost when the network namespace is deleted."""
        if not self.sock or self._failure:
            return False
        if self.pending:
            return True
        # The agent's own FIN counts as one unacknowledged byte.
        queued = sockets.unacknowledged(self.sock) > (0 if self.writable else 1)
        # Nothing is read after the remote FIN, so only the TCP state shows a later reset.
        return queued and not sockets.peer_has_reset(self.sock)

    def close(self, reset: bool = False) -> None:
        self.writable = False
        self._events, self._fast_event = 0, _NO_FAST_PATH
        if self.pending:
            self._shared.buffers.replace(self.pending, b"")
            self.pending = b""
        if sock := self.sock:
            self.sock = None
            self._shared.poller.forget(sock.fileno())
            if reset:
                sockets.reset_on_close(sock)
            sock.close()

    def release(self) -> None:
        """Break the reference cycles, so that memory is freed now and not by the garbage collector."""
        self.forward = self.track = ignore
        del self._connection, self.peer

    def _flush(self) -> None:
        if not (sock := self.sock):
            return
        try:
            if self.pending:
                self._set_pending(self.pending[sock.send(self.pending) :])
            if self._fin_is_due and not self.pending:
                self._fin_is_due = False
                sock.shutdown(SHUT_WR)
        except OSError as error:
            self._write_failed(error)

    def _send_from_pipe(self, count: int) -> None:
        assert self.sock
        pipe = self._shared.pipe
        try:
            count -= pipe.send(self.sock.fileno(), count)
        except OSError as error:
            self._write_failed(error)
        finally:  # Whatever went wrong, these bytes must not reach the pipe's next user.
            rest = pipe.read(count) if count else b""
        if rest:
            self.send(rest)

    def _write_failed(self, error: OSError) -> None:
        if isinstance(error, BlockingIOError):
            return
        # A failed write consumes the socket's error, so keep it for the reader. A failed shutdown does not.
        self._failure = self._failure or (BrokenPipeError if error.errno == errno.ENOTCONN else type(error))
        self.stop_writing()
        # Report the failure later, because the other side is in the middle of a read now.
        self._shared.poller.defer(self, self._report_failed_write)

    def _report_failed_write(self) -> None:
        if self.sock:
            self._connection.write_failed(self)

    def _set_pending(self, pending: bytes) -> None:
        before, self.pending = self.pending, pending
        self._shared.buffers.replace(before, pending)
        if bool(before) != bool(pending):
            self._update_events()
            self.peer._update_events()

    def _update_events(self) -> None:
        if not self.sock:
            return
        if self.ended:
            events, self._fast_event = 0, _NO_FAST_PATH
        elif self._read_is_deferred or self.peer.pending:
            events, self._fast_event = EPOLLRDHUP if self._watches_hang_up else 0, _NO_FAST_PATH
        else:
            events = self._read_events
            self._fast_event = _NO_FAST_PATH if self._has_more or self._watches_hang_up else EPOLLIN
        if self.pending:
            events |= EPOLLOUT
        if events != self._events:
            self._events = events
            self._shared.poller.watch(self.sock.fileno(), self, events)
