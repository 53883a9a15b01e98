"""The kinds of connection that a drain ends in different ways. `lifecycle/pacer.py` has the rules."""

from enum import Enum, auto


class Pace(Enum):
    NEVER = auto()  # It needs no paced order, because it leaves once it is told.
    SOCKET = auto()  # It stays open for good, but has a goodbye of its own, as a WebSocket does.
    STREAM = auto()  # It carries a response that may never end, to which DRAIN_STREAM_GRACE applies.
    OPAQUE = auto()  # It is raw TCP. The agent has no goodbye for it, but the app may have one.
