"""All traffic ports together, as the lifecycle, the health checks and the metrics see them."""

import math
from collections.abc import Callable, Collection
from itertools import product
from select import EPOLLIN

from agent.base.figures import TrafficFigures
from agent.base.logs import Logger
from agent.base.ports import Port
from agent.config.settings import Settings
from agent.lifecycle import interfaces
from agent.lifecycle.interfaces import Admission, Losses, Observer
from agent.protocols.table import PROTOCOLS
from agent.relay.connection import Connection
from agent.relay.port import TrafficPort
from agent.relay.shared import Shared

log = Logger(__name__)

_HANDSHAKE_SECONDS = 1.0  # For this long after connecting, a TLS client counts as a new one.


class Relay:
    observer: Observer
    on_app_doubt: Callable[[], None]  # It asks for a health check now, since a connect has failed.

    def __init__(self, settings: Settings, max_connections: int) -> None:
        self.max_connections = max_connections
        self._ports: dict[str, TrafficPort] = {}
        self._shared = Shared(settings, max_connections, self._update_ports)
        self._may_listen, self._closed = True, False
        self.note_limit = self._shared.note_limit

    def add_port(self, port: Port) -> None:
        self._shared.observer, self._shared.on_app_doubt = self.observer, self.on_app_doubt
        self._ports[port.name] = TrafficPort(port, self._shared)

    def close(self) -> None:
        if self._closed:
            return
        self._closed, self._may_listen = True, False
        for port in self._ports.values():
            port.close()
        self.cut_all()
        self._shared.poller.close()
        self._shared.pipe.close()

    # The health checks call these.

    def set_app_listens(self, port_name: str, listens: bool, host: str | None) -> str | None:
        """Make the port refuse connections while the app's does. Return why it cannot listen, if so."""
        if self._closed:
            return None
        self._shared.poller.now()
        self._ports[port_name].set_app_listens(listens, host)
        self._update_ports()
        return self._ports[port_name].problem

    def last_answer_at(self, port_name: str) -> float:
        return self._ports[port_name].last_answer_at

    # The lifecycle calls these. `interfaces.Traffic` says what each must do.

    @property
    def protocols(self) -> Collection[str]:
        return PROTOCOLS.keys()

    @property
    def port_names(self) -> Collection[str]:
        return self._ports.keys()

    @property
    def open_connections(self) -> Collection[interfaces.OpenConnection]:
        return self._shared.open_connections

    @property
    def has_relayed(self) -> bool:
        return self._shared.has_relayed

    @property
    def held(self) -> int:
        return sum(len(port.room) for port in self._ports.values())

    def drain_until(self, deadline: float) -> None:
        shared = self._shared
        shared.draining, shared.drain_began_at, shared.terms.deadline = True, shared.poller.now(), deadline
        shared.losses.begin_drain(shared.drain_began_at)
        shared.logs_events = log.shows_debug
        self._update_health_path()
        if shared.is_full:  # Close the silent connections, so that clients in the kernel's queue get in.
            for connection in self._all_connections():
                if connection not in shared.open_connections and not connection.is_held:
                    connection.cut()

    def shed_until(self, last_close_at: float) -> None:
        self._shared.terms.last_close_at = last_close_at

    def stop_draining(self) -> None:
        shared = self._shared
        shared.draining = shared.terms.draining = shared.logs_events = False
        shared.terms.deadline, shared.terms.last_close_at = math.inf, -math.inf
        shared.losses.end_drain()
        for connection in self._all_connections():
            connection.stay()

    def losses(self) -> Losses:
        if self._shared.is_full:
            self._shared.poller.now()
            self._shared.note_full()
        return self._shared.losses.summary()

    def set_admission(self, admission: Admission) -> None:
        if admission is not self._shared.admission:
            self._shared.admission = admission
            self._shared.poller.now()
            self._update_health_path()
            self._update_ports()

    def set_listening(self, allowed: bool) -> None:
        self._may_listen = allowed and not self._closed
        self._shared.poller.now()
        self._update_ports()

    def catch_up(self) -> None:
        shared = self._shared
        now = shared.poller.now()
        for port in self._ports.values():
            port.listener.accept_all()
        for connection in self._all_connections():
            if not connection.client_spoke:
                shared.poller.serve(connection.client, EPOLLIN)
        since = now - _HANDSHAKE_SECONDS
        if shared.draining and any(port.has_client_in_handshake(since) for port in self._ports.values()):
            self.observer.client_arrived()

    def cut_all(self) -> None:
        for connection in self._all_connections():
            connection.cut()

    # The metrics call this.

    def figures(self) -> TrafficFigures:
        shared = self._shared
        connections = dict.fromkeys(product(self._ports, PROTOCOLS), 0)
        in_flight = {key: 0 for key in connections if PROTOCOLS[key[1]].has_requests}
        for connection in self._all_connections():
            connections[key := (connection.port, connection.protocol)] += 1
            if key in in_flight:
                in_flight[key] += connection.tracker.requests_in_flight
        secured = {name: port.termination for name, port in self._ports.items() if port.termination}
        return TrafficFigures(
            connections=connections,
            requests={key: self._ports[key[0]].state.context.requests[key[1]] for key in in_flight},
            requests_in_flight=in_flight,
            max_connections=self.max_connections,
            limit_hits=shared.limit_hits,
            errors=shared.errors,
            buffered_bytes=shared.buffers.total,
            held=self.held,
            holds=shared.holds,
            certificate_expiry={name: tls.expires_at for name, tls in secured.items()},
            certificate_reload_failures={name: tls.reload_failures for name, tls in secured.items()},
            handshake_failures={name: tls.handshake_failures for name, tls in secured.items()},
        )

    def _update_health_path(self) -> None:
        """Fail the health path during a drain, but not during a hold, when the instance stays in service."""
        shared = self._shared
        shared.terms.draining = shared.draining and shared.admission is not Admission.HOLD
        if shared.terms.draining and shared.settings.health_path:
            for connection in self._all_connections():
                connection.intercept_health_path()

    def _all_connections(self) -> list[Connection]:
        return [connection for port in self._ports.values() for connection in port.state.connections]

    def _update_ports(self) -> None:
        for port in self._ports.values():
            port.update(self._may_listen)
