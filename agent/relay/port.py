"""One traffic port, which opens its clients' connections.

A new client goes through up to four steps, in the order of the methods below: its TLS handshake, a wait
for an app that is restarting, the connect to the app, and a TLS handshake with the app. Usually only the
connect applies, and on loopback that is over before `_accept` returns.
"""

import errno
import math
from functools import partial
from typing import Any

from agent.base.ports import Port
from agent.base.tls import ALPN_CHOICES
from agent.lifecycle.interfaces import Admission
from agent.protocols.proxy_header import proxy_header
from agent.protocols.tracker import Context
from agent.relay.app_tls import AlpnProbe, session_for_app
from agent.relay.closing import HANDSHAKE_TIMEOUT, Event, State
from agent.relay.connection import Connection, PortState
from agent.relay.connector import Connector
from agent.relay.handshake import ClientHandshake, HandshakeQueue, TlsHandshake
from agent.relay.listener import Listener
from agent.relay.shared import Shared
from agent.relay.side import Side
from agent.relay.sockets import Socket
from agent.relay.termination import Termination, requested_name
from agent.relay.tls import Session, TlsSide, describe_failure
from agent.relay.waiting_room import MAX_HELD, WaitingRoom

# These errors mean that the agent has run out of something, and say nothing about the app.
_LIMIT_BY_ERRNO = {errno.EMFILE: "descriptors", errno.ENFILE: "descriptors", errno.EADDRNOTAVAIL: "ports"}
# Reading an enum's member is as slow as a call in Python 3.11, and every connection needs these.
_DIRECT, _ADMITTED, _CONNECTED = Admission.DIRECT, Event.ADMITTED, Event.CONNECTED


class TrafficPort:
    def __init__(self, port: Port, shared: Shared) -> None:
        settings = shared.settings
        context = Context(
            health_path=settings.health_path.encode() if settings.health_path else None,
            long_poll_paths=tuple(path.encode() for path in settings.long_poll_paths),
            recognise=port.protocol == "auto",
            moment=shared.moment,
            note_limit=shared.note_limit,
        )
        self.room: WaitingRoom[Connection] = WaitingRoom(shared.loop, self._let_in)
        self.state = PortState(port.name, context, self.room, self._connect, self._wait_expired)
        self.listener = Listener(
            port.listen, settings.transparent, shared.poller, self._accept, self._note_failure
        )
        self.termination: Termination | None = None
        self._shared = shared
        self._hold_seconds = settings.hold or 0
        self._client_side = TlsSide if port.tls else Side
        self._app_side = TlsSide if port.app_tls else Side
        self._connector = Connector(port.app_address, settings, shared.poller, shared.timers)
        self._alpn_probe: AlpnProbe | None = None
        if port.tls:
            self.termination = tls = Termination(
                port.name, port.tls, port.tls_alpn or ALPN_CHOICES[-1:], port.app_tls
            )
            on_limit = partial(shared.note_limit, "handshakes")
            self._handshakes = HandshakeQueue(shared.poller, shared.timers, tls.new_session, on_limit)
            if port.app_tls and not port.tls_alpn:
                self._alpn_probe = AlpnProbe(
                    self._connector, shared.poller, settings.send_proxy_protocol, tls.offer
                )

    # The server calls these.

    def set_app_listens(self, listens: bool, host: str | None) -> None:
        listened, self.state.app_listens = self.state.app_listens, listens
        if host:
            self._connector.set_host(host)
        if self._alpn_probe and listens and (not listened or self._alpn_probe.problem):
            self._alpn_probe.start()
        if listened and not listens:
            for connection in [c for c in self.state.connections if c.link.state is State.HALF_OPEN_TO_APP]:
                connection.handle(Event.FINISHED)  # The app has gone, so its FIN was not a half-close.

    def update(self, may_listen: bool) -> None:
        admission, app_listens = self._shared.admission, self.state.app_listens
        listening = may_listen and (app_listens or admission is not Admission.DIRECT)
        self.listener.set_state(listening and not self._alpn_problem, accepting=not self._shared.is_full)
        self.room.set_open(app_listens and admission is not Admission.HOLD)
        if admission is Admission.DIRECT:
            for connection in self.room.take_all():
                self._stop_holding(connection)

    @property
    def problem(self) -> str | None:
        """Say why the port is not listening although it should be."""
        return self.listener.problem or (self._alpn_problem if self.state.app_listens else None)

    @property
    def last_answer_at(self) -> float:
        return max((self.state.last_answer_at, *(c.app.heard_at for c in self.state.connections)))

    def has_client_in_handshake(self, since: float) -> bool:
        """Return True if a new client is in its TLS handshake, or has only just finished it.

        It has sent no request yet, but it shows that the load balancer still routes here.
        """
        return any(
            c.attempt.begun if isinstance(c.attempt, ClientHandshake) else c.client.heard_at == -math.inf
            for c in (self.state.connections if self.termination else ())
            if c.opened_at > since
        )

    def close(self) -> None:
        self.listener.close()
        if self.termination:
            self.termination.close()
        if self._alpn_probe:
            self._alpn_probe.close()

    # A new client goes through these.

    def _accept(self, sock: Socket, peer: Any) -> None:
        shared = self._shared
        connection = Connection(self.state, shared, peer, self._client_side, self._app_side)
        self.state.connections.add(connection)
        shared.note_accepted()
        try:
            if self.termination:
                done, failed = (
                    partial(self._client_secured, connection),
                    partial(self._client_failed, connection),
                )
                connection.attempt = ClientHandshake(self._handshakes, sock, done, failed)
                shared.timers.wake_by(connection, connection.link.deadline)
            else:
                connection.client.attach(sock)
                self._admit(connection)
        except Exception:
            connection.on_fault()

    def _client_secured(self, connection: Connection, sock: Socket, session: Session) -> None:
        assert isinstance(connection.client, TlsSide) and isinstance(connection.attempt, ClientHandshake)
        connection.proxy_header, connection.attempt = connection.attempt.proxy_header, None
        connection.client.secure(sock, session)
        self._admit(connection)

    def _client_failed(self, connection: Connection, error: OSError) -> None:
        handshake, connection.attempt = connection.attempt, None
        if self.termination and isinstance(handshake, ClientHandshake) and handshake.begun:
            self.termination.note_failure(describe_failure(error))
        connection.handle(Event.CLIENT_RESET)

    def _admit(self, connection: Connection) -> None:
        admission = self._shared.admission
        if self._shared.draining:
            connection.intercept_health_path()
        if admission is _DIRECT or not (
            admission is Admission.HOLD or self.room or not self.state.app_listens
        ):
            connection.handle(_ADMITTED)  # The link answers by calling `_connect`.
        else:
            self._hold(connection)

    def _hold(self, connection: Connection) -> None:
        connection.is_held = True
        if len(self.room) < MAX_HELD:
            connection.wait_for_app(until=connection.opened_at + self._hold_seconds)
        else:
            self._shared.note_limit("held")
            connection.handle(Event.UNREACHABLE)

    def _wait_expired(self, connection: Connection) -> None:
        if not isinstance(handshake := connection.attempt, ClientHandshake):
            self._stop_holding(connection)
        elif (left := HANDSHAKE_TIMEOUT - handshake.seconds_waited) > 0:
            # The agent itself caused part of the delay, so the client gets the rest of its time.
            connection.link.wait_until(self._shared.moment.now + left)
            self._shared.timers.wake_by(connection, connection.link.deadline)
        else:
            handshake.fail(TimeoutError("it took too long"))

    def _stop_holding(self, connection: Connection) -> None:
        """Try an app that listens even if it is not healthy, as that is better than a refusal."""
        if self.state.app_listens:
            self._let_in(connection)
        else:
            connection.handle(Event.UNREACHABLE)

    def _let_in(self, connection: Connection) -> None:
        self._shared.poller.now()
        connection.handle(Event.CLIENT_ENDED if connection.client.has_left else Event.ADMITTED)

    def _connect(self, connection: Connection) -> None:
        client, peer = connection.client.sock, connection.peer
        if pending := self._connector.connect(connection, self._connected, self._unreachable, client, peer):
            connection.attempt = pending

    def _connected(self, connection: Connection, sock: Socket) -> None:
        connection.attempt = None
        client, headers = connection.client, connection.proxy_header
        try:
            if self._shared.settings.send_proxy_protocol and client.sock:
                headers = proxy_header(connection.peer, client.sock.getsockname()) + headers
            if headers:
                sock.send(headers)
        except OSError as error:
            sock.close()
            self._unreachable(connection, error)
            return
        if self._app_side is Side:
            self._open(connection, sock)
            return
        name, protocol = None, None
        if isinstance(client, TlsSide):
            name, protocol = requested_name(client.session), client.session.ssl.selected_alpn_protocol()
        session = session_for_app(name, (protocol,) if protocol else ())
        done, failed = partial(self._open, connection), partial(self._unreachable, connection)
        connection.attempt = TlsHandshake(self._shared.poller, sock, session, done, failed)

    def _open(self, connection: Connection, sock: Socket, session: Session | None = None) -> None:
        connection.attempt = None
        if session and isinstance(connection.app, TlsSide):
            connection.app.secure(sock, session)
        else:
            connection.app.attach(sock)
        connection.handle(_CONNECTED)
        if connection.client.heard_at > -math.inf and connection.link.state is not State.CLOSED:
            connection.tracker_changed()  # What the client sent while it waited counts as traffic only now.

    def _unreachable(self, connection: Connection, error: OSError) -> None:
        connection.attempt = None
        shared = self._shared
        has_time = shared.moment.now < connection.opened_at + self._hold_seconds
        if shared.admission is not Admission.DIRECT and has_time and error.errno not in _LIMIT_BY_ERRNO:
            self._hold(connection)
        else:
            connection.handle(Event.UNREACHABLE)
        self._note_failure(error)

    def _note_failure(self, error: OSError) -> None:
        if limit := _LIMIT_BY_ERRNO.get(error.errno or 0):
            self._shared.note_limit(limit)
        else:
            self._shared.on_app_doubt()

    @property
    def _alpn_problem(self) -> str | None:
        return self._alpn_probe.problem if self._alpn_probe else None
