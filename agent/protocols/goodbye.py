"""What every goodbye shares.

While a connection is edited, its bytes pass through a goodbye before they are forwarded.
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
    reply_wait: float = 0.0  # for the app's answer to a WebSocket's last message
    ends_streams_abruptly: bool = False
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
    gave_up_on_answer: bool = False  # the client spoke last, which may or may not have been a question
    # The relay sets this one: when the client had, or will probably have, all that it was sent so far.
    delivered_at: float = -math.inf


class Goodbye(Generic[T]):
    def __init__(self, tracker: T, terms: Terms, out: Output) -> None:
        self.tracker = tracker
        self.terms = terms
        self.out = out
        self.wake_at = math.inf

    @property
    def is_passive(self) -> bool:
        """Whether it holds no byte and owes no step, so that the tracker alone could take over again."""
        return False

    def after_delivery(self, start: float, wanted: float) -> float:
        """When a wait for the client ends. It does not begin until the client has all that it was sent."""
        return self.terms.after(max(start, self.out.delivered_at), wanted)

    def from_client(self, data: bytes, now: float) -> Handover | None:
        raise NotImplementedError

    def from_app(self, data: bytes, now: float) -> Handover | None:
        raise NotImplementedError

    def advance(self, now: float) -> None:
        """Take every step that is due, and set `wake_at`. Follows each other call."""
        raise NotImplementedError

    def leave(self, now: float) -> None:
        """Only a protocol with requests has a way to say this."""

    def end(self, now: float, begun_by: float) -> None:
        """End what never ends by itself. Streams that began after `begun_by` keep running."""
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
