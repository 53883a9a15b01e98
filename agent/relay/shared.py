"""What the connections of all ports share, and the counts that they keep together."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable

from agent.base.logs import Logger
from agent.config.settings import Settings
from agent.lifecycle.interfaces import Admission, Closing, Limit, Observer, OpenConnection
from agent.protocols.goodbye import Terms
from agent.relay.buffers import Buffers, Pipe
from agent.relay.losses import LossRecord
from agent.relay.poller import Poller
from agent.relay.timers import Timers

log = Logger(__name__)

_UNPARSED = "The connection is relayed as raw TCP, so a drain cannot tell it to leave"
# The log explains the first hit of each limit in these words.
LIMITS = {
    "admin_connections": "The oldest connection to the admin port was closed. Check who keeps so many open",
    "compressed_websockets": "Some cannot be read in full, so their drains are slower and may be unsure. "
    "Add instances, or turn off the app's context takeover",
    "connections": "New clients must wait. Add instances, or raise DRAIN_MAX_CONNECTIONS and the file limit",
    "descriptors": "No file descriptor is left for new clients. Raise the hard limit (ulimit -Hn)",
    "handshakes": "A stalled TLS handshake was closed, because other clients were waiting for their turn",
    "head_size": f"HTTP headers were too large. {_UNPARSED}",
    "held": "Too many clients wait for the app to restart, so new ones are refused. Add instances",
    "pipeline_depth": f"A client pipelined too many requests. {_UNPARSED}",
    "ports": "No local port is free to reach the app. Add instances, or let the app listen on a Unix socket",
    "streams": f"A client opened too many HTTP/2 streams. {_UNPARSED}",
    "unparsable": f"A client or the app sent a malformed message. {_UNPARSED}",
    "waiters": "A caller of /wait got a 503, because too many are waiting. Only preStop hooks should call it",
}


class Shared:
    observer: Observer
    on_app_doubt: Callable[[], None]  # It asks for a health check now, since a connect has failed.

    def __init__(self, settings: Settings, max_connections: int, on_limit_change: Callable[[], None]) -> None:
        """`on_limit_change` is called when the connection limit is reached, and when there is room again."""
        self.loop = asyncio.get_running_loop()
        self.settings = settings
        self.poller = Poller(self.loop)
        self.timers = Timers(self.loop)
        self.moment = self.poller.moment
        self.buffers = Buffers()
        self.pipe = Pipe()
        self.terms = Terms(settings)
        self.admission = Admission.DIRECT
        self.draining = self.logs_events = self.has_relayed = False
        self.drain_began_at = -math.inf
        self.open_connections: set[OpenConnection] = set()  # Health checks and silent clients are left out.
        self.limit_hits = Counter(dict.fromkeys(LIMITS, 0))
        self.holds = Counter(dict.fromkeys(("served", "refused", "abandoned"), 0))
        self.losses = LossRecord()
        self.errors = 0
        self.max_connections = max_connections
        self._accepted = 0
        self._on_limit_change = on_limit_change

    @property
    def is_full(self) -> bool:
        return self._accepted >= self.max_connections

    def note_accepted(self) -> None:
        self._accepted += 1
        if self._accepted == self.max_connections:
            self.note_limit("connections")
            self._on_limit_change()

    def note_closed(self) -> None:
        self._accepted -= 1
        if self._accepted == self.max_connections - 1:
            self.note_full()
            self._on_limit_change()

    def note_full(self) -> None:
        is_setting = self.max_connections == self.settings.max_connections
        self.losses.note_limit(Limit.MAX_CONNECTIONS if is_setting else Limit.OPEN_FILES, self.moment.now)

    def note_traffic(self, connection: OpenConnection, client_spoke: bool) -> None:
        if self.draining:
            if client_spoke:
                self.observer.client_arrived()
            if connection not in self.open_connections:
                self.observer.connection_opened(connection)
        self.open_connections.add(connection)
        self.has_relayed = True

    def note_traffic_over(self, connection: OpenConnection, closing: Callable[[], Closing]) -> None:
        if connection in self.open_connections:
            self.open_connections.remove(connection)
            if self.draining:
                self.observer.connection_closed(connection, closing())

    def note_pace(self, connection: OpenConnection) -> None:
        if self.draining and connection in self.open_connections:
            self.observer.pace_changed(connection)

    def note_limit(self, limit: str) -> None:
        self.limit_hits[limit] += 1
        if limit == "descriptors":
            self.losses.note_limit(Limit.OPEN_FILES, self.moment.now)
        if self.limit_hits[limit] == 1:
            log.warning("a limit was hit; further hits are only counted", limit=limit, meaning=LIMITS[limit])

    def note_error(self, port_name: str) -> None:
        self.errors += 1
        if self.errors.bit_count() == 1:  # Log the 1st, 2nd, 4th and so on, to keep the log from flooding.
            log.exception("an internal error in one connection", port=port_name, errors=self.errors)
