"""One traffic port. It takes each client through the TLS handshake, the hold and the dial, as they apply."""

import errno
import math
from functools import partial
from typing import Any

from agent.base.ports import Port
from agent.base.tls import ALPN_CHOICES
from agent.lifecycle.interfaces import Admission
from agent.protocols.proxy_header import proxy_header
from agent.protocols.tracker import Context
from agent.relay.app_tls import AlpnSurvey, session_for_app
from agent.relay.closing import HANDSHAKE_PATIENCE, Event, State
from agent.relay.connection import Connection
from agent.relay.dialer import Dialer
from agent.relay.handshake import ClientHandshake, Handshake, HandshakeQueue
from agent.relay.listener import Listener
from agent.relay.shared import Shared
from agent.relay.side import Side
from agent.relay.sockets import Socket
from agent.relay.termination import Termination, requested_name
from agent.relay.tls import Session, TlsSide, describe_failure
from agent.relay.waiting_room import MOST_HELD, WaitingRoom

_OWN_SHORTAGES = {errno.EMFILE: "descriptors", errno.ENFILE: "descriptors", errno.EADDRNOTAVAIL: "ports"}
_HOLD_RESULTS = {State.OPEN: "served", State.HALF_OPEN_TO_CLIENT: "served", State.CLOSED: "abandoned"}


class TrafficPort:
    def __init__(self, port: Port, shared: Shared) -> None:
        settings = shared.settings
        self.name = port.name
        self.context = Context(
            health_path=settings.health_path.encode() if settings.health_path else None,
            long_poll_paths=tuple(path.encode() for path in settings.long_poll_paths),
            recognise=port.protocol == "auto",
            moment=shared.poller.moment,
        )
        self.connections: set[Connection] = set()
        self.app_listens = False
        self.room: WaitingRoom[Connection] = WaitingRoom(shared.loop, self._let_in)
        self._shared = shared
        self._app_tls = port.app_tls
        self._last_answer_at = -math.inf  # on the connections that have closed
        self._handshakes: dict[Connection, ClientHandshake] = {}
        self._dialer = Dialer(port.app_address, settings, shared.poller, shared.timers)
        transparent = settings.transparent
        self.listener = Listener(port.listen, transparent, shared.poller, self._accept, self._note_failure)
        self.termination: Termination | None = None
        self._survey: AlpnSurvey | None = None
        if port.tls:
            self.termination = Termination(
                port.name, port.tls, port.tls_alpn or ALPN_CHOICES[-1:], port.app_tls
            )
            on_limit = partial(shared.note_limit, "handshakes")
            self._queue = HandshakeQueue(shared.poller, shared.timers, self.termination.new_session, on_limit)
            if port.app_tls and not port.tls_alpn:
                self._survey = AlpnSurvey(
                    self._dialer, shared.poller, settings.send_proxy_protocol, self.termination.offer
                )

    # What the server asks.

    def set_app_listens(self, listens: bool, host: str | None) -> None:
        came_up, went_down = listens and not self.app_listens, self.app_listens and not listens
        self.app_listens = listens
        if host:
            self._dialer.set_host(host)
        if self._survey and listens and (came_up or self._survey.problem):
            self._survey.start()
        if went_down:
            for connection in [c for c in self.connections if c.link.state is State.HALF_OPEN_TO_APP]:
                connection.happen(Event.FINISHED)  # so that FIN was no half-close

    def update(self, may_listen: bool) -> None:
        admission = self._shared.admission
        listening = may_listen and (self.app_listens or admission is not Admission.DIRECT)
        self.listener.set_state(listening and not self._survey_problem, accepting=not self._shared.is_full)
        self.room.set_open(self.app_listens and admission is not Admission.HOLD)
        if admission is Admission.DIRECT:
            for connection in self.room.take_all():
                self._stop_holding(connection)

    @property
    def problem(self) -> str | None:
        """Why it is not listening though it should be."""
        return self.listener.problem or (self._survey_problem if self.app_listens else None)

    @property
    def last_answer_at(self) -> float:
        return max((self._last_answer_at, *(c.flow.app.heard_at for c in self.connections)))

    def has_client_in_handshake(self, since: float) -> bool:
        """Such a client has arrived, but cannot say so yet."""
        return any(
            self._handshakes[c].begun if c in self._handshakes else c.flow.client.heard_at == -math.inf
            for c in (self.connections if self.termination else ())
            if c.opened_at > since
        )

    def close(self) -> None:
        self.listener.close()
        if self.termination:
            self.termination.close()
        if self._survey:
            self._survey.close()

    # What the connections ask.

    def new_sides(self, connection: Connection) -> tuple[Side, Side]:
        plumbing = self._shared.plumbing
        client = (TlsSide if self.termination else Side)(connection, plumbing)
        return client, (TlsSide if self._app_tls else Side)(connection, plumbing)

    def dial(self, connection: Connection) -> None:
        on_connected, on_failure = (
            partial(self._connected, connection),
            partial(self._unreachable, connection),
        )
        if dial := self._dialer.dial(connection.flow.client.sock, connection.peer, on_connected, on_failure):
            connection.attempt = dial

    def waited_too_long(self, connection: Connection) -> None:
        if connection.is_held:
            self._stop_holding(connection)
            return
        if handshake := self._handshakes.get(connection):
            if (left := HANDSHAKE_PATIENCE - handshake.seconds_waited) > 0:  # The delay was the agent's own.
                connection.link.wait_until(self._shared.poller.moment.now + left)
                self._shared.timers.wake_by(connection, connection.link.deadline)
            else:
                handshake.fail(TimeoutError("it took too long"))
        else:
            connection.happen(Event.TIMEOUT)

    def held_one_moved(self, connection: Connection) -> None:
        state, client = connection.link.state, connection.flow.client
        if state is State.WAITING:
            return
        self.room.discard(connection)
        if state not in (State.DIALLING, State.OPEN):
            client.watch_for_hang_up(False)
        if state is not State.DIALLING:
            connection.is_held = False
            if client.heard_at > -math.inf or state is not State.CLOSED:  # else it was only a TCP check
                self._shared.holds[_HOLD_RESULTS.get(state, "refused")] += 1

    def forget(self, connection: Connection) -> None:
        self.connections.remove(connection)
        self._handshakes.pop(connection, None)
        if connection.flow.app.heard_at > self._last_answer_at:
            self._last_answer_at = connection.flow.app.heard_at
        self._shared.note_closed()

    # A client's way in.

    def _accept(self, sock: Socket, peer: Any) -> None:
        connection = Connection(self, self._shared, peer)
        self.connections.add(connection)
        self._shared.note_accepted()
        try:
            if self.termination:
                self._shake_hands(connection, sock, self.termination)
            else:
                connection.flow.client.attach(sock)
                self._admit(connection)
        except Exception:
            connection.on_fault()

    def _shake_hands(self, connection: Connection, sock: Socket, termination: Termination) -> None:
        def failed(error: OSError) -> None:
            if self._handshakes[connection].begun:
                termination.note_failure(describe_failure(error))
            connection.attempt = None
            connection.happen(Event.CLIENT_RESET)

        handshake = ClientHandshake(self._queue, sock, partial(self._client_secured, connection), failed)
        connection.attempt = self._handshakes[connection] = handshake
        self._shared.timers.wake_by(connection, connection.link.deadline)

    def _client_secured(self, connection: Connection, sock: Socket, session: Session) -> None:
        handshake = self._handshakes.pop(connection)
        client = connection.flow.client
        assert isinstance(client, TlsSide)
        connection.attempt, connection.proxy_header = None, handshake.proxy_header
        client.secure(sock, session)
        self._admit(connection)

    def _admit(self, connection: Connection) -> None:
        admission = self._shared.admission
        if self._shared.draining:
            connection.screen()
        if admission is Admission.DIRECT or not (
            admission is Admission.HOLD or self.room or not self.app_listens
        ):
            connection.happen(Event.ADMITTED)
        else:
            self._hold(connection)

    def _hold(self, connection: Connection) -> None:
        connection.is_held = True
        if len(self.room) >= MOST_HELD:
            self._shared.note_limit("held")
            connection.happen(Event.UNREACHABLE)
            return
        connection.hold(until=connection.opened_at + (self._shared.settings.hold or 0))
        if connection.link.state is State.WAITING:
            connection.flow.client.watch_for_hang_up(True)
            self.room.add(connection)

    def _let_in(self, connection: Connection) -> None:
        self._shared.poller.now()
        connection.happen(Event.CLIENT_ENDED if connection.flow.client.has_left else Event.ADMITTED)

    def _stop_holding(self, connection: Connection) -> None:
        """An app that listens is a better chance than none, even if it is not healthy."""
        if self.app_listens:
            self._let_in(connection)
        else:
            connection.happen(Event.UNREACHABLE)

    def _connected(self, connection: Connection, sock: Socket) -> None:
        connection.attempt = None
        client, headers = connection.flow.client, connection.proxy_header
        try:
            if self._shared.settings.send_proxy_protocol and client.sock:
                headers = proxy_header(connection.peer, client.sock.getsockname()) + headers
            if headers:
                sock.send(headers)
        except OSError as error:
            sock.close()
            self._unreachable(connection, error)
            return
        if self._app_tls:
            self._shake_hands_with_app(connection, sock)
        else:
            connection.flow.app.attach(sock)
            self._opened(connection)

    def _shake_hands_with_app(self, connection: Connection, sock: Socket) -> None:
        def secured(sock: Socket, session: Session) -> None:
            assert isinstance(connection.flow.app, TlsSide)
            connection.attempt = None
            connection.flow.app.secure(sock, session)
            self._opened(connection)

        client, name, protocol = connection.flow.client, None, None
        if isinstance(client, TlsSide):
            name, protocol = requested_name(client.session), client.session.ssl.selected_alpn_protocol()
        session = session_for_app(name, (protocol,) if protocol else ())
        connection.attempt = Handshake(
            self._shared.poller, sock, session, secured, partial(self._unreachable, connection)
        )

    def _opened(self, connection: Connection) -> None:
        connection.happen(Event.CONNECTED)
        if connection.flow.client.heard_at > -math.inf and connection.link.state is not State.CLOSED:
            connection.tracker_changed()  # what it said while it was held has not been counted yet

    def _unreachable(self, connection: Connection, error: OSError) -> None:
        connection.attempt = None
        shared = self._shared
        has_time = shared.poller.moment.now < connection.opened_at + (shared.settings.hold or 0)
        if shared.admission is not Admission.DIRECT and has_time and error.errno not in _OWN_SHORTAGES:
            self._hold(connection)
        else:
            connection.happen(Event.UNREACHABLE)
        self._note_failure(error)

    def _note_failure(self, error: OSError) -> None:
        if limit := _OWN_SHORTAGES.get(error.errno or 0):
            self._shared.note_limit(limit)
        else:
            self._shared.on_app_doubt()

    @property
    def _survey_problem(self) -> str | None:
        return self._survey.problem if self._survey else None
