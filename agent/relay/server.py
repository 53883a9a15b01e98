"""All traffic ports together: what the lifecycle commands, and the limit on connections."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable

from agent.base.alarm import Alarm
from agent.base.logs import Logger
from agent.config.settings import Port, Settings
from agent.lifecycle.interfaces import Observer
from agent.protocols.goodbye import Terms
from agent.relay.connection import Connection
from agent.relay.port import TrafficPort

log = Logger(__name__)

_SWEEP_INTERVAL = 0.25
LIMITS = (
    "admin_connections",
    "connections",
    "descriptors",
    "head_size",
    "pipeline_depth",
    "streams",
    "unparsable",
    "waiters",
)


class Relay:
    observer: Observer
    on_app_doubt: Callable[[], None]  # the app could not be reached, so it is worth checking now

    def __init__(self, settings: Settings, max_connections: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.ports: dict[str, TrafficPort] = {}
        self.terms = Terms(settings.idle_grace, settings.ws_close_code)
        self.health_path = settings.health_path.encode() if settings.health_path else None
        self.sends_proxy_header = settings.send_proxy_protocol
        self.max_connections = max_connections
        self.open_connections: set[Connection] = set()  # those that carry traffic
        self.limit_hits = Counter(dict.fromkeys(LIMITS, 0))
        self.errors = 0
        self.has_relayed = False
        self._accepted = 0
        self._lingering: set[Connection] = set()
        self._sweep = Alarm(self.loop, self._look_at_lingering)
        self._may_listen = True

    def add_port(self, port: Port) -> None:
        self.ports[port.name] = TrafficPort(port, self)

    def set_app_listens(self, port_name: str, listens: bool, host: str | None) -> str | None:
        """A port refuses connections while the app's does. Returns why it cannot listen, if so."""
        port = self.ports[port_name]
        port.app_listens = listens
        port.dialer.host = host or port.dialer.host
        self._update_listeners()
        return port.listener.problem

    def close(self) -> None:
        self._may_listen = False
        for port in self.ports.values():
            port.listener.close()
        self.cut_all()

    # What the lifecycle commands.

    def drain_until(self, deadline: float) -> None:
        self.terms.draining, self.terms.deadline = True, deadline
        crowded = self._accepted >= self.max_connections
        for connection in self._all_connections():
            connection.start_editing()
            if crowded and connection not in self.open_connections:
                connection.cut()  # it delays nothing, so it would hide the clients that queue behind it

    def stop_draining(self) -> None:
        self.terms.draining, self.terms.deadline = False, math.inf
        for connection in self._all_connections():
            connection.stay()

    def set_listening(self, allowed: bool) -> None:
        self._may_listen = allowed
        self._update_listeners()

    def cut_all(self) -> None:
        for connection in self._all_connections():
            connection.cut()

    # What the connections report.

    def note_accepted(self) -> None:
        self._accepted += 1
        if self._accepted == self.max_connections:
            self.note_limit("connections")
            self._update_listeners()

    def note_traffic(self, connection: Connection, client_spoke: bool) -> None:
        if self.terms.draining:
            if client_spoke:
                self.observer.client_arrived()
            if connection not in self.open_connections:
                self.observer.connection_opened(connection)
        self.open_connections.add(connection)
        self.has_relayed = True

    def note_pace(self, connection: Connection) -> None:
        if connection in self.open_connections:
            self.observer.pace_changed(connection)

    def note_closed(self, connection: Connection) -> None:
        self._accepted -= 1
        self._lingering.discard(connection)
        if self._accepted == self.max_connections - 1:
            self._update_listeners()
        if connection in self.open_connections:
            self.open_connections.remove(connection)
            if self.terms.draining:
                self.observer.connection_closed(connection, connection.closing)

    def look_again_later(self, connection: Connection) -> None:
        """Outside a drain, closing connections share one coarse timer: most are gone before it rings."""
        if not self._lingering:
            self._sweep.ring_by(self.loop.time() + _SWEEP_INTERVAL)
        self._lingering.add(connection)

    def note_limit(self, limit: str) -> None:
        self.limit_hits[limit] += 1
        if self.limit_hits[limit] == 1:
            log.warning("a limit was hit; further hits are only counted", limit=limit)

    def note_error(self, port_name: str) -> None:
        self.errors += 1
        if self.errors.bit_count() == 1:  # the 1st, 2nd, 4th, 8th: a fault on every connection must not flood
            log.exception("an internal error in one connection", port=port_name, errors=self.errors)

    def _look_at_lingering(self) -> None:
        lingering, self._lingering = self._lingering, set()
        for connection in lingering:
            connection.look_again()

    def _all_connections(self) -> list[Connection]:
        return [connection for port in self.ports.values() for connection in port.connections]

    def _update_listeners(self) -> None:
        for port in self.ports.values():
            port.listener.set_state(
                port.app_listens and self._may_listen, self._accepted < self.max_connections
            )
