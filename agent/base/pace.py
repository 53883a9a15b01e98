"""When a drain ends a connection that would not leave by itself."""

from enum import Enum, auto


class Pace(Enum):
    NEVER = auto()  # telling it to leave is enough
    SOCKET = auto()  # as soon as the pace allows
    STREAM = auto()  # after the stream grace
    OPAQUE = auto()  # like a stream, but the agent has no goodbye for it, and the app may have one
