"""What the lifecycle needs from the relay and from Consul. Its tests give it fakes with these methods."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Protocol

from agent.base.doubt import Doubt
from agent.base.pace import Pace, Turn


class Withdrawal(StrEnum):
    PENDING = "pending"  # A confirmation may still come. If it does not, the report says unconfirmed.
    CONFIRMED = "confirmed"  # The catalog listed the instance as healthy, and now does not.
    UNCONFIRMED = "unconfirmed"  # There is no proof, and waiting will bring none.
    NONE = "none"  # There is no registration to withdraw.


class Discovery(Protocol):
    """The service catalog. Each call returns at once and never raises; the work is done in the background."""

    def set_ready(self, ready: bool) -> None:
        """Mark the instance as passing or failing its health check. It starts as failing."""

    def withdraw(self, on_change: Callable[[], None]) -> None:
        """Take the instance out and keep it out. Call `on_change` later, whenever `withdrawal` changes."""

    def resume(self) -> None:
        """Undo `withdraw`. The instance is back in service once it is ready."""

    @property
    def withdrawal(self) -> Withdrawal:
        """How far the latest `withdraw` has come."""


class Admission(Enum):
    """What becomes of a new connection."""

    DIRECT = auto()  # It is connected to the app. While the app's port is closed, so is the agent's.
    HOLD_IF_REFUSED = auto()  # It is connected to the app, but waits if the app refuses it.
    HOLD = auto()  # It is accepted, and waits until the app is back.


@dataclass(frozen=True, slots=True)
class Description:
    """One connection, for an operator who wants to know what a drain is waiting for."""

    peer: str
    protocol: str
    method: str | None
    path: str | None
    age: float  # This is the age of its oldest request, or with no request that of the connection.
    why: str


class OpenConnection(Protocol):
    """A connection that carries traffic. `relay/connection.py` has the code."""

    @property
    def port(self) -> str: ...

    @property
    def protocol(self) -> str: ...

    @property
    def pace(self) -> Pace: ...

    @property
    def owes_reply(self) -> bool:
        """Whether the client has been sent a goodbye that it must answer, and has not answered yet."""

    @property
    def turn(self) -> Turn: ...

    def describe(self) -> Description: ...

    def is_left_to_app(self, last_chance: bool) -> bool:
        """Return True if only the app can end it. `protocols/goodbye.py` explains this and the orders."""

    def leave(self) -> None: ...

    def end(self) -> None: ...

    def last_call(self) -> None: ...

    def hand_over(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Closing:
    forced: bool
    undelivered: int
    last_traffic_at: float | None  # None if the client never spoke, as in a TCP check of an app that greets
    doubt: Doubt | None = None


class Limit(Enum):
    """What keeps the agent from taking more connections."""

    OPEN_FILES = auto()
    MAX_CONNECTIONS = auto()


@dataclass(frozen=True, slots=True)
class Losses:
    """What clients have lost in this drain, apart from the connections that the agent cut."""

    abandoned_requests: int = 0  # their clients closed the connection before the answer was whole
    cut_in_front: bool = False  # all clients left at once, as when a proxy in front of the agent dies
    limit: Limit | None = None  # the one that kept new clients waiting, if any did
    limit_at: float = 0.0  # when it last did


class Observer(Protocol):
    """The relay's events during a drain. Health checks and connections that send nothing cause none."""

    def connection_opened(self, connection: OpenConnection) -> None: ...

    def client_arrived(self) -> None: ...

    def pace_changed(self, connection: OpenConnection) -> None:
        """The connection is of another kind now, or wants another turn."""

    def connection_closed(self, connection: OpenConnection, closing: Closing) -> None: ...


class Traffic(Protocol):
    """All traffic ports together. `relay/server.py` has the code."""

    @property
    def has_relayed(self) -> bool: ...

    @property
    def open_connections(self) -> Collection[OpenConnection]: ...

    @property
    def protocols(self) -> Collection[str]:
        """Every name that a connection's `protocol` can have."""

    @property
    def held(self) -> int:
        """How many connections wait for the app. They are not among the open ones."""

    def losses(self) -> Losses: ...

    def set_admission(self, admission: Admission) -> None: ...

    def catch_up(self) -> None:
        """Accept and read what the kernel has queued, and report each new client before returning."""

    def drain_until(self, deadline: float) -> None:
        """Start to answer DRAIN_HEALTH_PATH with 503, and shorten every wait to end by `deadline`."""

    def shed_until(self, last_close_at: float) -> None:
        """Note when the last calls will be over, for connections that must stay as long as a stream does."""

    def stop_draining(self) -> None: ...

    def set_listening(self, allowed: bool) -> None: ...

    def cut_all(self) -> None:
        """Close every connection now, and report each of them before returning."""
