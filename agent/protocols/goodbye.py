"""What every goodbye shares.

From the start of a drain, a connection's bytes pass through a goodbye before they are forwarded.
It changes nothing until `leave` (stop making requests) or `end` (close what never ends by itself).
"""

import math
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from agent.protocols.tracker import Tracker

LULL = 0.05
LULL_PATIENCE = 1.0
_LAST_STEP = 1.5  # what a wait leaves, before the deadline, for the steps after it

T = TypeVar("T", bound=Tracker)
Handover = tuple[Tracker, bytes]  # the next tracker, and the input that is left for its goodbye


@dataclass(slots=True)
class Terms:
    """Shared by all connections, and updated as drains come and go."""

    idle_grace: float
    close_code: int
    draining: bool = False
    deadline: float = math.inf

    def after(self, now: float, wanted: float) -> float:
        """When a wait of `wanted` seconds ends, shortened to fit the deadline."""
        left = max(0.0, self.deadline - now)
        return now + min(wanted, max(left - _LAST_STEP, left / 2))


@dataclass(slots=True)
class Output:
    to_client: list[bytes] = field(default_factory=list)
    to_app: list[bytes] = field(default_factory=list)
    finished: bool = False  # the client is due a FIN
    by_reset: bool = False  # or rather a reset
    forced: bool = False  # something was cut or refused
    undelivered: int = 0


class Goodbye(Generic[T]):
    def __init__(self, tracker: T, terms: Terms, out: Output) -> None:
        self.tracker = tracker
        self.terms = terms
        self.out = out
        self.wake_at = math.inf

    @property
    def has_stream(self) -> bool:
        """Whether the connection may stay open until `end` is called."""
        return False

    def from_client(self, data: bytes, now: float) -> Handover | None:
        raise NotImplementedError

    def from_app(self, data: bytes, now: float) -> Handover | None:
        raise NotImplementedError

    def advance(self, now: float) -> None:
        """Take every step that is due, and set `wake_at`. Follows each other call."""
        raise NotImplementedError

    def leave(self, now: float) -> None:
        """Only a protocol with requests has a way to say this."""

    def end(self, now: float) -> None:
        raise NotImplementedError

    def stay(self) -> None:
        """Take back `leave` and `end`, as far as the client has not heard of them."""
        raise NotImplementedError

    def client_ended(self) -> None:
        """Nothing more will come from the client."""

    def app_ended(self, cuts: bool) -> None:
        """Nothing more will come from the app. `cuts` if the client was still waiting for something."""
        self.out.forced |= cuts and not self.out.finished


class Lull:
    """Picks a moment when neither side has spoken for a while, or gives up on that."""

    __slots__ = ("give_up_at", "last_byte_at")

    def __init__(self) -> None:
        self.last_byte_at = -math.inf
        self.give_up_at: float | None = None

    def seek(self, now: float, terms: Terms) -> None:
        if self.give_up_at is None:
            self.give_up_at = terms.after(now, LULL_PATIENCE)
            if self.last_byte_at == -math.inf:  # what passed before the goodbye began was not timed
                self.last_byte_at = now

    @property
    def due_at(self) -> float:
        return math.inf if self.give_up_at is None else min(self.last_byte_at + LULL, self.give_up_at)
