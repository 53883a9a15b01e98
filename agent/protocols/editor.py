"""Runs one connection's goodbye, and replaces it when the connection changes protocol."""

from agent.protocols.goodbye import Output, Successor, Terms
from agent.protocols.table import PROTOCOLS
from agent.protocols.tracker import Tracker


class Editor:
    """After each call, `out` holds what to send and `goodbye.wake_at` says when to call `wake`."""

    __slots__ = ("goodbye", "out")

    def __init__(self, tracker: Tracker, terms: Terms) -> None:
        self.out = Output()
        self.goodbye = PROTOCOLS[tracker.protocol].goodbye(tracker, terms, self.out)

    @property
    def is_passive(self) -> bool:
        return not self.goodbye.told and self.goodbye.is_passive

    def from_client(self, data: bytes, now: float) -> None:
        while data:
            data = self._follow(self.goodbye.from_client(data, now), now)
        self.wake(now)

    def from_app(self, data: bytes, now: float) -> None:
        while data:
            data = self._follow(self.goodbye.from_app(data, now), now)
        self.wake(now)

    def leave(self, now: float) -> None:
        self.goodbye.told = True
        self.goodbye.leave(now)
        self.wake(now)

    def end(self, now: float) -> None:
        self.goodbye.end(now)
        self.wake(now)

    def last_call(self, now: float) -> None:
        self.goodbye.last_call(now)
        self.wake(now)

    def hand_over(self, now: float) -> None:
        self.goodbye.hand_over()
        self.wake(now)

    def stay(self, now: float) -> None:
        self.goodbye.told = False
        self.goodbye.stay()
        self.wake(now)

    def wake(self, now: float) -> None:
        self.goodbye.advance(now)

    def _follow(self, successor: Successor | None, now: float) -> bytes:
        if successor is None:
            return b""
        (tracker, rest), old = successor, self.goodbye
        self.goodbye = PROTOCOLS[tracker.protocol].goodbye(tracker, old.terms, self.out)
        if old.told:
            self.goodbye.told = True
            self.goodbye.leave(now)
        return rest
