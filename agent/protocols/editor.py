"""Runs one connection's goodbye, and replaces it when the connection changes protocol."""

from agent.protocols.goodbye import Output, Successor, Terms
from agent.protocols.table import PROTOCOLS
from agent.protocols.tracker import Tracker


class Editor:
    """After each call, `out` holds what to send and `wake_at` says when to call `wake`."""

    __slots__ = ("_goodbye", "out")

    def __init__(self, tracker: Tracker, terms: Terms) -> None:
        self.out = Output()
        self._goodbye = PROTOCOLS[tracker.protocol].goodbye(tracker, terms, self.out)

    @property
    def tracker(self) -> Tracker:
        tracker: Tracker = self._goodbye.tracker
        return tracker

    @property
    def is_passive(self) -> bool:
        return not self._goodbye.told and self._goodbye.is_passive

    @property
    def wake_at(self) -> float:
        return self._goodbye.wake_at

    def is_left_to_app(self, now: float, last_chance: bool) -> bool:
        return self._goodbye.is_left_to_app(now, last_chance)

    def from_client(self, data: bytes, now: float) -> None:
        while data:
            data = self._follow(self._goodbye.from_client(data, now), now)
        self.wake(now)

    def from_app(self, data: bytes, now: float) -> None:
        while data:
            data = self._follow(self._goodbye.from_app(data, now), now)
        self.wake(now)

    def leave(self, now: float) -> None:
        self._goodbye.told = True
        self._goodbye.leave(now)
        self.wake(now)

    def end(self, now: float) -> None:
        self._goodbye.end(now)
        self.wake(now)

    def last_call(self, now: float) -> None:
        self._goodbye.last_call(now)
        self.wake(now)

    def stay(self, now: float) -> None:
        self._goodbye.told = False
        self._goodbye.stay()
        self.wake(now)

    def wake(self, now: float) -> None:
        self._goodbye.advance(now)

    def client_ended(self) -> None:
        self._goodbye.client_ended()

    def app_ended(self, cuts: bool) -> None:
        self._goodbye.app_ended(cuts)

    def _follow(self, successor: Successor | None, now: float) -> bytes:
        if successor is None:
            return b""
        (tracker, rest), old = successor, self._goodbye
        self._goodbye = PROTOCOLS[tracker.protocol].goodbye(tracker, old.terms, self.out)
        if old.told:
            self._goodbye.told = True
            self._goodbye.leave(now)
        return rest
