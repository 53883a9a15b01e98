"""Gives the traffic sockets their turns, and hands the event loop back before anything else has to wait."""

import asyncio
import select
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from agent.protocols.tracker import Moment

TURN_SECONDS = 0.002
_CHORE_SECONDS = 0.001
# An answer often follows at once. Waiting for it here saves a trip through the event loop's own epoll.
_ANSWER_SECONDS = 0.001
_SOCKETS_AT_ONCE = 32


class Handler(Protocol):
    def on_ready(self, events: int) -> None:
        """`events` is only a hint: it may date from before a pause, or from the descriptor's last owner."""

    def on_fault(self) -> None:
        """Its own code has raised. It must not be left to do so again."""


class Poller:
    """Ready sockets come first in each turn. Costly work is a *chore*, and all chores share what is left."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.moment = Moment(monotonic())
        self._loop = loop
        self._epoll = select.epoll()
        self._handlers: dict[int, Handler] = {}
        self._chores: deque[tuple[Handler, Callable[[], None]]] = deque()
        loop.add_reader(self._epoll.fileno(), self._serve_sockets)

    def now(self) -> float:
        self.moment.now = now = monotonic()
        return now

    def watch(self, descriptor: int, handler: Handler, events: int) -> None:
        """With no events it is left out altogether, since epoll would still report its errors."""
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
        """For a descriptor that is about to be closed, which takes it out of epoll for free."""
        self._handlers.pop(descriptor, None)

    def add_chore(self, handler: Handler, chore: Callable[[], None]) -> None:
        if not self._chores:
            self._loop.call_soon(self._do_chores)
        self._chores.append((handler, chore))

    def close(self) -> None:
        self._loop.remove_reader(self._epoll.fileno())
        self._epoll.close()

    def serve(self, handler: Handler, events: int) -> None:
        """Give it a turn now, whether it is ready or not."""
        try:
            handler.on_ready(events)
        except Exception:
            handler.on_fault()

    def _serve_sockets(self) -> None:
        poll, handler_of, moment = self._epoll.poll, self._handlers.get, self.moment
        moment.now = now = monotonic()
        stop_at = now + TURN_SECONDS
        while now < stop_at and (ready := poll(0 if self._chores else _ANSWER_SECONDS, _SOCKETS_AT_ONCE)):
            for descriptor, events in ready:
                if (handler := handler_of(descriptor)) is not None:
                    try:
                        handler.on_ready(events)
                    except Exception:
                        handler.on_fault()
            moment.now = now = monotonic()

    def _do_chores(self) -> None:
        stop_at = self.now() + _CHORE_SECONDS
        while self._chores and self.now() < stop_at:
            handler, chore = self._chores[0]
            try:
                chore()
            except Exception:
                handler.on_fault()
            finally:
                self._chores.popleft()  # only now, or a chore that adds itself would start a second round
        if self._chores:
            self._loop.call_soon(self._do_chores)
