"""What is known of an HTTP/2 client: its SETTINGS, and which library it is."""

from enum import Enum, auto

from agent.protocols.checkers import CHECKER_AGENTS
from agent.protocols.http2 import frames as h2

MAX_SETTINGS_BYTES = 32 * h2.SETTING.size
_MAX_UNACKNOWLEDGED = 16


class GoawayReaction(Enum):
    """How a client library reacts to GOAWAY. Many do not let open streams finish, as the standard asks.

    A *pause* is a moment with no open stream. `benchmarks/results.md` has the measurements.
    """

    TOLERANT = auto()  # It lets open streams finish, and takes new ones elsewhere.
    NEEDS_PAUSE = auto()  # It may fail requests that are open or about to start. This is the default.
    ONLY_IN_A_PAUSE = auto()  # After a GOAWAY it fails every new request, for as long as an old one is open.
    NEEDS_NO_STREAM = auto()  # It fails open requests, but survives a GOAWAY behind the last response.
    REPEATS_REFUSED = auto()  # It fails open requests, but retries those that the GOAWAY refuses.


_TOLERANT_AGENTS = (b"Go-http-client/", b"connect-es/", b"connect-go/", b"curl/")
# httpx is recognised by its SETTINGS. Its User-Agent would also arrive through a proxy that httpx had called.
_HTTPX_SETTINGS = {
    h2.HEADER_TABLE_SIZE: 4096,
    h2.ENABLE_PUSH: 0,
    h2.MAX_CONCURRENT_STREAMS: 100,
    h2.INITIAL_WINDOW_SIZE: 65_535,
    h2.MAX_FRAME_SIZE: 16_384,
    h2.MAX_HEADER_LIST_SIZE: 65_536,
}


class Client:
    __slots__ = (
        "_unacknowledged",
        "initial_window",
        "is_checker",
        "opened_at",
        "owed_table_sizes",
        "reaction",
        "table_size",
    )

    def __init__(self, opened_at: float) -> None:
        self.opened_at = opened_at
        self.reaction = GoawayReaction.NEEDS_PAUSE
        self.is_checker = False
        self.initial_window = h2.DEFAULT_WINDOW
        self.table_size = h2.DEFAULT_TABLE_SIZE
        # The client has shrunk its HPACK table, so the next header block must first confirm these sizes.
        self.owed_table_sizes: tuple[int, ...] = ()
        self._unacknowledged: tuple[bytes, ...] = ()

    def sent_settings(self, payload: bytes) -> None:
        if len(self._unacknowledged) == _MAX_UNACKNOWLEDGED:
            self.had_settings_acknowledged()
        payload = payload[: len(payload) - len(payload) % h2.SETTING.size]
        self._unacknowledged += (payload,)
        if dict(h2.SETTING.iter_unpack(payload)) == _HTTPX_SETTINGS:
            self.reaction = GoawayReaction.REPEATS_REFUSED

    def had_settings_acknowledged(self) -> None:
        """Apply the client's oldest SETTINGS. They take effect only when the app acknowledges them."""
        for name, value in h2.SETTING.iter_unpack(b"".join(self._unacknowledged[:1])):
            if name == h2.INITIAL_WINDOW_SIZE:
                self.initial_window = value
            elif name == h2.HEADER_TABLE_SIZE:
                # After several changes, the lowest size and then the last are confirmed (RFC 7541, 4.2).
                if self.owed_table_sizes or value < self.table_size:
                    self.owed_table_sizes = tuple(sorted({min((value, *self.owed_table_sizes)), value}))
                self.table_size = value
        self._unacknowledged = self._unacknowledged[1:]

    def sent_first_request(self, user_agent: bytes, is_grpc: bool) -> None:
        self.is_checker = user_agent.startswith(CHECKER_AGENTS)
        if self.reaction is GoawayReaction.REPEATS_REFUSED or b"grpclib" in user_agent:
            return
        if is_grpc or user_agent.startswith(_TOLERANT_AGENTS):
            self.reaction = GoawayReaction.TOLERANT
        elif user_agent.startswith(b"Java-http-client/"):
            self.reaction = GoawayReaction.NEEDS_NO_STREAM
        elif user_agent.startswith(b"got ("):
            self.reaction = GoawayReaction.ONLY_IN_A_PAUSE
