"""TLS handshakes, and the queue in which clients wait for theirs.

A handshake costs about a millisecond of CPU and 50 KiB of memory, so both are rationed. Each step runs as
deferred work of the poller, and a port has only `MAX_HANDSHAKES` slots. A client takes a slot when its
first TLS bytes arrive, so one that stays silent costs no more than a cleartext connection. When all slots
are taken, clients wait in the order of their arrival.

A client is only charged for the time that the agent spends waiting for it, so a burst makes handshakes
slower and never makes them fail. A client that stalls loses its slot when its time is up.
"""

import contextlib
import math
from collections import OrderedDict
from collections.abc import Callable
from select import EPOLLIN, EPOLLOUT

from agent.base.logs import Logger
from agent.protocols.proxy_header import proxy_header_size
from agent.relay import sockets
from agent.relay.poller import Poller
from agent.relay.sockets import Socket
from agent.relay.timers import UNSET, Timers
from agent.relay.tls import RECORD_BYTES, Session

log = Logger(__name__)

MAX_HANDSHAKES = 512
# The rest of a ClientHello follows its start at once, so a client that stalls inside it soon loses its slot.
# One that has been answered keeps its whole timeout, since a burst keeps the clients busy too.
HELLO_STALL_SECONDS = 0.5
_STALL_CHECK_SECONDS = 0.1
_FIRST_READ_BYTES = 512  # All that a client without a slot can make the agent keep, after its PROXY header.


class TlsHandshake:
    """Runs a handshake on a socket, which it owns until it calls `on_done`."""

    def __init__(
        self,
        poller: Poller,
        sock: Socket,
        session: Session | None,
        on_done: Callable[[Socket, Session], None],
        on_failure: Callable[[OSError], None],
    ) -> None:
        self.has_replied = False
        self._sock = sock
        self._session = session
        self._poller = poller
        self._on_done = on_done
        self._on_failure = on_failure
        self._unsent = self._unread = b""
        self._negotiated = self._over = False
        self._waited, self._waiting_since = 0.0, math.inf
        self.on_ready(0)

    @property
    def seconds_waited(self) -> float:
        """How long the peer has kept the agent waiting, over all steps."""
        return self._waited + max(0.0, self._poller.moment.now - self._waiting_since)

    def on_ready(self, events: int) -> None:
        self._waited, self._waiting_since = self.seconds_waited, math.inf
        self._poller.watch(self._sock.fileno(), self, 0)
        self._poller.defer(self, self._step)

    def on_fault(self) -> None:
        log.exception("an internal error in a TLS handshake")
        self.fail(OSError("an internal error"))

    def fail(self, error: OSError) -> None:
        if not self._over:
            self.cancel()
            self._on_failure(error)

    def cancel(self) -> None:
        self._finish()
        self._poller.forget(self._sock.fileno())
        self._sock.close()

    def _finish(self) -> None:
        """Free OpenSSL's memory now. The garbage collector cannot see its size, and would come too late."""
        self._over, self._session = True, None

    def _step(self) -> None:
        if not (session := self._session):
            return
        try:
            with contextlib.suppress(BlockingIOError):
                self._exchange(session)
        except OSError as error:
            if not self._negotiated:
                with contextlib.suppress(OSError):
                    self._sock.send(session.take_output())  # This is an alert, which tells the peer why.
            self.fail(error)
            return
        if self._negotiated and not self._unsent:
            self._finish()
            self._on_done(self._sock, session)
        else:
            self._wait_for_peer()

    def _exchange(self, session: Session) -> None:
        if not (self._negotiated or self._unsent):
            data, self._unread = self._unread + self._receive(RECORD_BYTES), b""
            self._negotiated = session.shake_hands(data)
            self._unsent = session.take_output()
        if self._unsent:
            self.has_replied = True
            self._unsent = self._unsent[self._sock.send(self._unsent) :]

    def _receive(self, most: int) -> bytes:
        try:
            if data := self._sock.recv(most):
                return data
        except BlockingIOError:
            return b""
        raise ConnectionAbortedError("the connection ended during the handshake")

    def _wait_for_peer(self) -> None:
        self._waiting_since = self._poller.now()
        self._poller.watch(self._sock.fileno(), self, EPOLLOUT if self._unsent else EPOLLIN)


class ClientHandshake(TlsHandshake):
    """Has no session until the client has sent TLS bytes and the queue has given it a slot."""

    def __init__(
        self,
        queue: "HandshakeQueue",
        sock: Socket,
        on_done: Callable[[Socket, Session], None],
        on_failure: Callable[[OSError], None],
    ) -> None:
        self.proxy_header = b""  # A load balancer may send one before the handshake.
        self.begun = False  # The client has sent something after that header.
        self._queue = queue
        super().__init__(queue.poller, sock, None, on_done, on_failure)

    @property
    def has_stalled(self) -> bool:
        is_awaited = self._waiting_since < math.inf and not self.has_replied
        return is_awaited and self.seconds_waited > HELLO_STALL_SECONDS

    def start(self, new_session: Callable[[], Session]) -> None:
        self._waited = 0.0  # Silence before the first byte held no slot, so it is not a stall.
        self._poller.defer(self, lambda: self._first_step(new_session))

    def _first_step(self, new_session: Callable[[], Session]) -> None:
        if self._over:
            return
        if sockets.peer_has_left(self._sock):  # After a long wait, spend no CPU on those who gave up.
            self.fail(ConnectionAbortedError("the connection ended during the handshake"))
        else:
            self._session = new_session()
            self._step()

    def _finish(self) -> None:
        super()._finish()
        self._queue.remove(self)

    def _step(self) -> None:
        if self.begun or self._over:
            super()._step()
            return
        try:
            self.proxy_header += self._receive(_FIRST_READ_BYTES)
        except OSError as error:
            self.fail(error)
            return
        seen = self.proxy_header
        if seen and (size := proxy_header_size(seen)) is not None and len(seen) > size:
            self.proxy_header, self._unread, self.begun = seen[:size], seen[size:], True
            self._queue.add(self)
        else:
            self._wait_for_peer()


class HandshakeQueue:
    """Hands out one port's slots, first come first served."""

    def __init__(
        self, poller: Poller, timers: Timers, new_session: Callable[[], Session], on_limit: Callable[[], None]
    ) -> None:
        self.poller = poller
        self.tick = UNSET
        self._timers = timers
        self._new_session = new_session
        self._on_limit = on_limit
        self._running: set[ClientHandshake] = set()
        self._waiting: OrderedDict[ClientHandshake, None] = OrderedDict()

    def add(self, handshake: ClientHandshake) -> None:
        self._waiting[handshake] = None
        self._fill_slots()

    def remove(self, handshake: ClientHandshake) -> None:
        self._running.discard(handshake)
        self._waiting.pop(handshake, None)
        self._fill_slots()

    def wake(self) -> None:
        self.poller.now()
        for handshake in [each for each in self._running if each.has_stalled][: len(self._waiting)]:
            self._on_limit()
            handshake.fail(TimeoutError("it stalled while other clients were waiting"))
        self._fill_slots()

    def _fill_slots(self) -> None:
        while self._waiting and len(self._running) < MAX_HANDSHAKES:
            handshake, _ = self._waiting.popitem(last=False)
            self._running.add(handshake)
            handshake.start(self._new_session)
        if self._waiting:
            self._timers.wake_by(self, self.poller.moment.now + _STALL_CHECK_SECONDS)
