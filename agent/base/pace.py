"""What the pacer must know of a connection to give it its orders. `lifecycle/pacer.py` has the rules."""

from enum import Enum, auto


class Pace(Enum):
    NEVER = auto()  # The connection closes once it is told to leave, so the pacer need not time its close.
    SOCKET = auto()  # It stays open for good, but has a goodbye of its own, as a WebSocket does.
    STREAM = auto()  # It carries a response that may never end, to which DRAIN_STREAM_GRACE applies.
    OPAQUE = auto()  # It is raw TCP. The agent has no goodbye for it, but the app may have one.


class Turn(Enum):
    """What has become of a connection's turn to close."""

    TAKEN = auto()  # It closes at its turn, or has no use for another.
    PUT_OFF = auto()  # It could not close safely at its turn, and will ask for another when it can.
    WANTED = auto()  # It could close now.
