"""Decides when the app gets its stop signal although connections are still open.

The agent has no goodbye for raw TCP or for an endless response, but the app may have one. Once only such
connections are left, the agent lets the app have its signal, and goes on relaying them. That is a hand-over.
It needs something that will signal the app: the agent as its parent, a preStop hook, or the launcher.
"""

import math
from enum import Enum, auto

from agent.config.settings import Settings
from agent.lifecycle import timing
from agent.lifecycle.interfaces import Traffic

_APP_NEEDS = 0.15  # With less time than this, an app could not even react to its signal.
# The agent polls this often, as no event says that a raw TCP call was answered or a response has grown old.
_LOOK_AGAIN = 0.1
_AFTER_A_CLOSE = 0.02  # A check walks through the connections, so closes within this time share one check.


class Stage(Enum):
    IMPOSSIBLE = auto()  # It is turned off, or nothing would signal the app, or it is too late.
    EXPECTED = auto()  # The agent keeps the app's connections open, and waits for the others to leave.
    OVERDUE = auto()  # The agent has begun to close them. An endless response may still be handed over.
    DONE = auto()


class Handover:
    def __init__(self, settings: Settings, traffic: Traffic, now: float, deadline: float) -> None:
        self.stage = Stage.IMPOSSIBLE
        self.earliest_at = timing.handover_at(settings, now, deadline)
        self._overdue_at = max(timing.last_close_at(now, deadline), (self.earliest_at + deadline) / 2)
        self._too_late_at = deadline - _APP_NEEDS
        self._traffic = traffic

    @property
    def spares_connections(self) -> bool:
        return self.stage in (Stage.EXPECTED, Stage.DONE)

    def update(self, now: float, is_possible: bool) -> None:
        if self.stage is Stage.DONE:
            return
        if not is_possible or self._overdue_at == math.inf or now >= self._too_late_at:
            self.stage = Stage.IMPOSSIBLE
        else:
            self.stage = Stage.EXPECTED if now < self._overdue_at else Stage.OVERDUE

    def is_due(self, now: float) -> bool:
        if not self._is_pending or now < self.earliest_at:
            return False
        connections, last_chance = self._traffic.open_connections, self.stage is Stage.OVERDUE
        return bool(connections) and all(each.is_left_to_app(last_chance) for each in connections)

    def next_look_at(self, now: float, after_a_close: bool = False) -> float:
        if not self._is_pending:
            return math.inf
        if now < self.earliest_at:
            return self.earliest_at
        soon = now + (_AFTER_A_CLOSE if after_a_close else _LOOK_AGAIN)
        return min(soon, self._overdue_at) if self.stage is Stage.EXPECTED else soon

    @property
    def _is_pending(self) -> bool:
        return self.stage in (Stage.EXPECTED, Stage.OVERDUE)
