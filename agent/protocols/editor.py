"""One connection's goodbye, across changes of protocol."""

import math

from agent.protocols.goodbye import Handover, Output, Terms
from agent.protocols.table import PROTOCOLS
from agent.protocols.tracker import Tracker


class Editor:
    """After each call, `out` holds what to send and `wake_at` says when to call `wake`."""

    __slots__ = ("_goodbye", "_terms", "_told", "out")

    def __init__(self, tracker: Tracker, terms: Terms) -> None:
        self.out = Output()
        self._terms = terms
        self._told = False
        self._goodbye = PROTOCOLS[tracker.protocol].goodbye(tracker, terms, self.out)

    @property
    def tracker(self) -> Tracker:
        tracker: Tracker = self._goodbye.tracker
        return tracker

    @property
    def is_passive(self) -> bool:
        return not self._told and self._goodbye.is_passive

    @property
    def wake_at(self) -> float:
        return self._goodbye.wake_at

    def from_client(self, data: bytes, now: float) -> None:
        while data:
            data = self._follow(self._goodbye.from_client(data, now), now)
        self.wake(now)

    def from_app(self, data: bytes, now: float) -> None:
        while data:
            data = self._follow(self._goodbye.from_app(data, now), now)
        self.wake(now)

    def leave(self, now: float) -> None:
        self._told = True
        self._goodbye.leave(now)
        self.wake(now)

    def end(self, now: float, begun_by: float = math.inf) -> None:
        self._goodbye.end(now, begun_by)
        self.wake(now)

    def stay(self, now: float) -> None:
        self._told = False
        self._goodbye.stay()
        self.wake(now)

    def wake(self, now: float) -> None:
        self._goodbye.advance(now)

    def client_ended(self) -> None:
        self._goodbye.client_ended()

    def app_ended(self, cuts: bool) -> None:
        self._goodbye.app_ended(cuts)

    def _follow(self, handover: Handover | None, now: float) -> bytes:
        if handover is None:
            return b""
        tracker, rest = handover
        self._goodbye = PROTOCOLS[tracker.protocol].goodbye(tracker, self._terms, self.out)
        if self._told:
            self._goodbye.leave(now)
        return rest
