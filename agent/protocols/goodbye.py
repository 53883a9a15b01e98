"""The base of every goodbye.

A goodbye makes one connection's client leave, in the words of its protocol. During a drain the connection's
bytes pass through the goodbye before they are forwarded, so it can add, change or drop some. It does no I/O
and reads no clock: it is given the time, appends to `out`, and sets `wake_at` if it wants another turn.

A goodbye changes nothing until it gets an order. There are three, each more urgent than the one before:

1. `leave`: the client should send its next request elsewhere. Every connection is told at once.
2. `end`: close what would never end by itself, such as a WebSocket, if there is evidence that this loses
   nothing. Without evidence, wait. The connections get this order one after another, at a pace.
3. `last_call`: the deadline is near, so close without evidence too. This order is paced as well.

`Goodbye` holds all that a protocol must give. `OptionalSteps` holds what only a few protocols need.
"""

import math
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from agent.base.doubt import Doubt
from agent.base.pace import Turn
from agent.config.settings import Settings
from agent.protocols.tracker import Tracker

QUIET_MOMENT = 0.05  # After this long without a byte, the two sides are probably between messages.
QUIET_MOMENT_PATIENCE = 1.0
_CLOSING_TIME = 1.5  # A wait ends this long before the deadline, so that the connection can still close.

T = TypeVar("T", bound=Tracker)
Successor = tuple[Tracker, bytes]  # the next protocol's tracker, and the bytes that its goodbye must handle


@dataclass(slots=True)
class Terms:
    """What all goodbyes know of the current drain. The relay updates it."""

    settings: Settings
    draining: bool = False
    deadline: float = math.inf
    last_close_at: float = -math.inf  # Once shedding has begun, this is when the last calls are over.

    def after(self, now: float, wanted: float) -> float:
        """Return when a wait of `wanted` seconds ends, shortened if the deadline is near."""
        left = max(0.0, self.deadline - now)
        return now + min(wanted, max(left - _CLOSING_TIME, left / 2))


@dataclass(slots=True)
class Output:
    """What a goodbye asks the relay to do, and what the report should count."""

    to_client: list[bytes] = field(default_factory=list)
    to_app: list[bytes] = field(default_factory=list)
    finished: bool = False  # The relay should now send the client a FIN.
    by_reset: bool = False  # It should send a reset instead, because a FIN would look like a whole answer.
    awaits_reply: bool = False  # The client has been sent a goodbye that it must answer, and has not yet.
    turn: Turn = Turn.TAKEN  # With WANTED, the goodbye asks for the order to `end` once more.
    forced: bool = False  # Something was cut or refused.
    why_forced: str | None = None  # This is for the log, if the connection's state would not show the cause.
    doubt: Doubt | None = None  # The connection was ended on a guess.
    undelivered: int = 0  # messages that the app sent too late
    # The relay sets this one. It is when the client had, or will probably have, all that it was sent so far.
    delivered_at: float = -math.inf

    def note_late_request(self) -> None:
        self.forced = True
        self.why_forced = "a request came after the goodbye, and was kept from the app"


class OptionalSteps:
    """The defaults here suit a protocol whose connections all leave once they are told."""

    def leave(self, now: float) -> None:
        """Note the order. A goodbye that needs no more than `told` can leave this out."""

    def end(self, now: float) -> None:
        """Close what would never end by itself, as soon as there is evidence that this is safe."""

    def last_call(self, now: float) -> None:
        """Close what is still open, in the least harmful way. It always comes after `end`."""

    def stay(self) -> None:
        """Take back every order that the client has not heard of, because the instance has resumed."""

    def client_ended(self) -> None:
        """Note that the client will send nothing more."""

    def is_left_to_app(self, now: float, last_chance: bool) -> bool:
        """Return True if only the app can end this connection, and may now have its stop signal.

        `last_chance` means that the agent will otherwise close the connection itself.
        """
        return False

    def hand_over(self) -> None:
        """Note that the connection was left to the app, which is about to get its stop signal."""

    @property
    def is_passive(self) -> bool:
        """Whether it buffers no byte and owes no step, so that after a resume the relay may drop it."""
        return False


class Goodbye(OptionalSteps, Generic[T]):
    """A subclass must define `advance`. It overrides `from_client` or `from_app` only to edit bytes."""

    def __init__(self, tracker: T, terms: Terms, out: Output) -> None:
        self.tracker = tracker
        self.terms = terms
        self.out = out
        self.told = False  # It has had the order to leave.
        self.wake_at = math.inf

    def advance(self, now: float) -> None:
        """Take every step that is due, and set `wake_at`. This is called after every read and every order."""
        raise NotImplementedError

    def from_client(self, data: bytes, now: float) -> Successor | None:
        if self.out.finished:  # The answer could not be delivered, so the app must not act on this request.
            self.out.note_late_request()
            return None
        self.out.to_app.append(data)
        successor = self.tracker.from_client(data)
        return (successor, b"") if successor else None

    def from_app(self, data: bytes, now: float) -> Successor | None:
        self.out.to_client.append(data)
        successor = self.tracker.from_app(data)
        return (successor, b"") if successor else None

    def app_ended(self, cuts: bool) -> None:
        """Note that the app will send nothing more. `cuts` means that the client was waiting for more."""
        self.out.forced |= cuts and not self.out.finished

    def after_delivery(self, start: float, wanted: float) -> float:
        """Return when a wait for the client ends. It starts only once the client has all that it was sent."""
        return self.terms.after(max(start, self.out.delivered_at), wanted)


class QuietMoment:
    """Finds a moment when neither side has spoken for a while. On a busy connection it gives up after 1 s."""

    __slots__ = ("give_up_at", "last_byte_at")

    def __init__(self) -> None:
        self.last_byte_at = -math.inf
        self.give_up_at: float | None = None

    def seek(self, now: float, terms: Terms) -> None:
        if self.give_up_at is None:
            self.give_up_at = terms.after(now, QUIET_MOMENT_PATIENCE)
            if self.last_byte_at == -math.inf:  # Bytes that passed before the goodbye began were not timed.
                self.last_byte_at = now

    @property
    def due_at(self) -> float:
        return math.inf if self.give_up_at is None else min(self.last_byte_at + QUIET_MOMENT, self.give_up_at)
