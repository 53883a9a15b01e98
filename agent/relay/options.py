"""What the relay needs to know of the settings."""

from dataclasses import dataclass
from enum import Enum, auto


class Source(Enum):
    """The address that the app sees a connection come from."""

    LOOPBACK = auto()
    LOCAL = auto()  # the one that the client connected to
    CLIENT = auto()  # the client's own, in transparent mode


@dataclass(frozen=True)
class RelayOptions:
    idle_grace: float
    ws_close_code: int
    ws_reply_wait: float
    ends_streams_abruptly: bool
    health_path: bytes | None
    long_poll_paths: tuple[bytes, ...]
    sends_proxy_header: bool
    source: Source
    hold: float  # the longest that a connection waits for the app
