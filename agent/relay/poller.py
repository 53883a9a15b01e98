"""Serves the traffic sockets from an epoll of its own, in short turns.

The event loop watches that epoll as one descriptor. When it is ready, the poller gives each ready socket one
read in rotation, for at most `TURN_SECONDS`, and then returns so that signals, timers and the admin port
can run. Costly work, such as a TLS handshake or a flood of tiny messages, is deferred to a queue. The whole
queue gets `_DEFERRED_SECONDS` between two turns, so no amount of it can starve ordinary requests.
"""

import asyncio
import select
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from agent.protocols.tracker import Moment

TURN_SECONDS = 0.002
_DEFERRED_SECONDS = 0.001
# An answer often follows at once. Waiting for it here saves a trip through the event loop's own epoll.
_ANSWER_SECONDS = 0.001
_SOCKETS_AT_ONCE = 32


class Handler(Protocol):
    """The owner of a socket. The code is in `side.py`, `listener.py`, `connector.py` and `handshake.py`."""

    def on_ready(self, events: int) -> None:
        """`events` is only a hint: it may date from before a pause, or from the descriptor's last owner."""

    def on_fault(self) -> None:
        """Clean up after an exception in the handler's own code, so that it cannot raise again."""


class Poller:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.moment = Moment(monotonic())
        self._loop = loop
        self._epoll = select.epoll()
        self._handlers: dict[int, Handler] = {}
        self._deferred: deque[tuple[Handler, Callable[[], None]]] = deque()
        loop.add_reader(self._epoll.fileno(), self._serve_sockets)

    def now(self) -> float:
        """Read the clock, and refresh `moment`, which the hot path reads instead of the clock."""
        self.moment.now = now = monotonic()
        return now

    def watch(self, descriptor: int, handler: Handler, events: int) -> None:
        """With no events, remove the descriptor altogether, since epoll would still report its errors."""
        if not events:
            if self._handlers.pop(descriptor, None):
                self._epoll.unregister(descriptor)
            return
        if descriptor in self._handlers:
            self._epoll.modify(descriptor, events)
        else:
            self._epoll.register(descriptor, events)
        self._handlers[descriptor] = handler

    def forget(self, descriptor: int) -> None:
        """Drop a descriptor that is about to be closed. Closing removes it from epoll with no extra call."""
        self._handlers.pop(descriptor, None)

    def defer(self, handler: Handler, work: Callable[[], None]) -> None:
        if not self._deferred:
            self._loop.call_soon(self._run_deferred)
        self._deferred.append((handler, work))

    def close(self) -> None:
        self._loop.remove_reader(self._epoll.fileno())
        self._epoll.close()

    def serve(self, handler: Handler, events: int) -> None:
        """Give the handler a turn now, whether its socket is ready or not."""
        try:
            handler.on_ready(events)
        except Exception:
            handler.on_fault()

    def _serve_sockets(self) -> None:
        poll, handler_of, moment = self._epoll.poll, self._handlers.get, self.moment
        moment.now = now = monotonic()
        stop_at = now + TURN_SECONDS
        while now < stop_at and (ready := poll(0 if self._deferred else _ANSWER_SECONDS, _SOCKETS_AT_ONCE)):
            for descriptor, events in ready:
                if (handler := handler_of(descriptor)) is not None:
                    try:
                        handler.on_ready(events)
                    except Exception:
                        handler.on_fault()
            moment.now = now = monotonic()

    def _run_deferred(self) -> None:
        stop_at = self.now() + _DEFERRED_SECONDS
        while self._deferred and self.now() < stop_at:
            handler, work = self._deferred[0]
            try:
                work()
            except Exception:
                handler.on_fault()
            finally:
                self._deferred.popleft()  # Pop last, or work that defers itself would schedule a second run.
        if self._deferred:
            self._loop.call_soon(self._run_deferred)
