"""One client's connection to the app, from the moment it is accepted until both sockets are closed.

Whatever happens to a socket, a timer or a goodbye is turned into an event and given to `handle`. The table
in `closing.py` answers with a new state and a list of actions, and the methods in `_ACTIONS` carry those out.
Reads and writes do not come this way: see `forwarder.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agent.base.address import join_host_port, plain_host
from agent.base.logs import Logger
from agent.base.pace import Pace, Turn
from agent.lifecycle.interfaces import Closing, Description
from agent.protocols.editor import Editor
from agent.protocols.opaque import has_open_call
from agent.protocols.sniffing import Sniffer
from agent.protocols.table import PROTOCOLS
from agent.protocols.tracker import Context, Opaque
from agent.relay.closing import FINISHED, LINGER, Action, Event, Link, Outcome, State
from agent.relay.connector import PendingConnect
from agent.relay.description import why_open
from agent.relay.forwarder import Forwarder
from agent.relay.handshake import TlsHandshake
from agent.relay.losses import Departure
from agent.relay.shared import Shared
from agent.relay.side import Side
from agent.relay.timers import UNSET
from agent.relay.waiting_room import WaitingRoom

log = Logger(__name__)

_DELIVERY_POLL = 0.25
_HOLD_RESULTS = {State.OPEN: "served", State.HALF_OPEN_TO_CLIENT: "served", State.CLOSED: "abandoned"}
# Reading an enum's member is as slow as a call in Python 3.11, and every connection needs these.
_WAITING, _REFUSING, _CLOSED, _GRACEFUL = State.WAITING, State.REFUSING, State.CLOSED, Outcome.GRACEFUL
_CLIENT_ENDED, _FINISHED, _FLUSHED, _OPAQUE = Event.CLIENT_ENDED, Event.FINISHED, Event.FLUSHED, Pace.OPAQUE


@dataclass(slots=True)
class PortState:
    """What a `TrafficPort` shares with its connections."""

    name: str
    context: Context
    room: "WaitingRoom[Connection]"
    connect: Callable[["Connection"], None]
    on_wait_expired: Callable[["Connection"], None]
    connections: set["Connection"] = field(default_factory=set)
    app_listens: bool = False
    last_answer_at: float = -math.inf  # This covers only the connections that have closed.


class Connection(Forwarder):
    __slots__ = (
        "_departure",
        "_finished_at",
        "_pace",
        "_port",
        "_told_to_leave",
        "attempt",
        "is_held",
        "link",
        "opened_at",
        "peer",
        "proxy_header",
        "tick",
    )

    def __init__(
        self, port: PortState, shared: Shared, peer: Any, client: type[Side], app: type[Side]
    ) -> None:
        Forwarder.__init__(
            self, shared, client(self, shared, False), app(self, shared, True), Sniffer(port.context)
        )
        self.peer = peer
        self.opened_at = shared.moment.now
        self.link = Link(self.opened_at)
        self.attempt: TlsHandshake | PendingConnect | None = None  # It owns a socket that no side has yet.
        self.proxy_header = b""  # A load balancer may send one before the client's TLS handshake.
        self.is_held = False  # It has waited for the app, and has been neither served nor refused.
        self.tick = UNSET
        self._port = port
        self._departure: Departure | None = None  # This is set if the client closed with requests open.
        self._told_to_leave = False
        self._pace: Pace | None = None  # This is the pace that the lifecycle last saw.
        # This is None while the client may still be sent more. After that, it is when bytes last moved.
        self._finished_at: float | None = None

    # The lifecycle and the server call these.

    @property
    def port(self) -> str:
        return self._port.name

    def describe(self) -> Description:
        method, path, began_at = self.tracker.oldest_request or (None, None, self.opened_at)
        why = (self.editor and self.editor.out.why_forced) or why_open(
            self.link, self.tracker, self.client.has_unsent(), bool(self.app.pending), self.owes_reply
        )
        return Description(
            self._peer_name, self.protocol, method, path, self._shared.poller.now() - began_at, why
        )

    def leave(self) -> None:
        self._told_to_leave, self._pace = True, self.pace
        self._log_event("told to leave")
        if self.editor or PROTOCOLS[self.protocol].has_requests or has_open_call(self.tracker):
            self._edit_safely(Editor.leave)

    def end(self) -> None:
        self._log_event("told to end")
        self._edit_safely(Editor.end)

    def last_call(self) -> None:
        self._log_event("has its last call")
        self._edit_safely(Editor.last_call)

    def hand_over(self) -> None:
        self._log_event("is handed over")
        if self.editor:
            self._edit_safely(Editor.hand_over)

    def stay(self) -> None:
        self._told_to_leave = False
        if self.editor:
            self._edit_safely(Editor.stay)

    def intercept_health_path(self) -> None:
        """During a drain the goodbye fails the app's health path, so it must see each request first."""
        if self._shared.terms.draining and self.tracker.screens_requests:
            self._start_editing()

    def cut(self) -> None:
        """Close now. If anything is unfinished, use a reset, which no client takes for a proper end."""
        tracker, is_finished = self.tracker, self.link.state in FINISHED
        in_use = tracker.carries_traffic or tracker.requests_in_flight
        still_reading = self._client_is_talking and self.delivery.may_be_on_its_way(self._shared.poller.now())
        if (in_use and (not is_finished or still_reading)) or self.client.has_unsent():
            is_idle = PROTOCOLS[self.protocol].has_requests and not (
                tracker.requests_in_flight or tracker.unfinished
            )
            # If the kernel has the whole answer it may still deliver it, which a reset would prevent.
            kernel_has_all = (is_idle or is_finished) and not self.client.pending
            self.link.worsen(Outcome.FORCED if kernel_has_all else Outcome.FORCED | Outcome.BY_RESET)
        self._shared.note_traffic_over(self, self._closing)  # The report needs the sockets still open.
        self.app.close(reset=True)
        self.handle(Event.CUT)

    def _edit_safely(self, step: Callable[[Editor, float], None]) -> None:
        """Keep an exception from reaching the lifecycle, which has other connections to tell."""
        if self.link.state is not _CLOSED:
            try:
                self._shared.poller.now()
                self._edit(step)
            except Exception:
                self.on_fault()

    # The sides and the forwarder call these.

    def side_ended(self, side: Side, reset: bool) -> None:
        if side is self.app:
            self._app_ended(reset)
            return
        if self.link.state not in FINISHED and (
            self.tracker.requests_in_flight or self._shared.losses.departures
        ):
            self._note_departure()
        if self.editor:
            self._edit(lambda editor, now: editor.goodbye.client_ended())
        if reset and isinstance(self.tracker, Opaque):
            self.app.close(reset=True)
        self.handle(Event.CLIENT_RESET if reset else _CLIENT_ENDED)

    def write_failed(self, side: Side) -> None:
        if side is self.client:
            self.handle(Event.CLIENT_WRITE_FAILED)
        elif side.ended:
            self.handle(Event.FINISHED)

    def tracker_failed(self) -> None:
        """The bytes have been forwarded already, so the connection can go on as raw TCP."""
        self._shared.note_error(self.port)
        self.switch_tracker(Opaque())

    def on_fault(self) -> None:
        self._shared.note_error(self.port)
        self.cut()

    def tracker_changed(self) -> None:
        state = self.link.state
        if not self.client_spoke and state is not _WAITING and self.tracker.carries_traffic:
            self.client_spoke = self.client.heard_at > -math.inf
            self._shared.note_traffic(self, self.client_spoke)
        if self._told_to_leave:
            if self._pace is not self.pace or self.turn is Turn.WANTED:
                self._pace = self.pace
                self._shared.note_pace(self)
            if not self.editor and PROTOCOLS[self.protocol].has_requests:
                self._edit(Editor.leave)
        if state is _REFUSING and not isinstance(self.tracker, Sniffer):
            self.handle(Event.RECOGNISED)

    def _after_edit(self, editor: Editor, sent_to_app: bool) -> None:
        if editor.out.forced:
            self.link.worsen(Outcome.FORCED)
        if sent_to_app and self.app.writable and self._finished_at is not None:
            self._finished_at = self._shared.moment.now
        if editor.out.finished:
            self.handle(Event.ABORTED if editor.out.by_reset else Event.FINISHED)
        elif not self._shared.draining and editor.is_passive:
            self.editor = None
            self._set_mode()
        if self.link.state is not _CLOSED:
            self.tracker_changed()
            self._set_timer()

    def _app_ended(self, reset: bool) -> None:
        tracker, client = self.tracker, self.client
        # Where only the close ends a message, a FIN would hide that the app has cut it short.
        aborted = reset and tracker.ends_by_close and self.link.state not in FINISHED
        # If the client closed first, it has given up, and the app's FIN is only a reply to that.
        cuts = (aborted or tracker.unfinished) and (not client.ended or reset) and not client.broken
        if self.editor or (self._told_to_leave and has_open_call(self.tracker) and not client.ended):
            self._edit(lambda editor, now: editor.goodbye.app_ended(cuts))
        elif cuts:
            # Mark the cut even outside a drain. A drain that begins before the client closes then counts it,
            # as when a wrapped app crashes.
            self.link.worsen(Outcome.FORCED)
        if aborted:
            self.handle(Event.ABORTED)
        elif PROTOCOLS[tracker.protocol].pace is _OPAQUE and self._port.app_listens and not self.app.broken:
            self.handle(Event.APP_HALF_CLOSED)
        else:
            self.handle(_FINISHED)

    def _note_departure(self) -> None:
        shared = self._shared
        if self._departure or self not in shared.open_connections:
            return
        requests = self.tracker.requests_in_flight if self.pace is Pace.NEVER else 0
        others = (each for each in self._port.connections if each is not self and each.client_spoke)
        self._departure = Departure(shared.moment.now, requests, all(each.client.ended for each in others))
        shared.losses.note_departure(self._departure)

    # Events go in here, and the link's actions follow.

    def handle(self, event: Event) -> None:
        link, shared = self.link, self._shared
        before = link.state
        actions = link.on(event, shared.moment.now)
        if (state := link.state) is not before:
            if self._finished_at is None and state in FINISHED:
                self._finished_at = shared.moment.now
            if shared.logs_events:
                self._log_event(event.replace("_", " "))
            if self.is_held and state is not _WAITING:
                self._leave_waiting_room(state)
        for action in actions:
            _ACTIONS[action](self)
            if link.state is not state:  # The action caused another event, which has taken over.
                return
        if link.deadline < math.inf:
            self._set_timer()

    def wait_for_app(self, until: float) -> None:
        """Join the waiting room. A drain does not wait for the connections that are in there."""
        self.handle(Event.HELD)
        if self.link.state is _WAITING:
            self.link.wait_until(until)
            self._set_timer()
            self._shared.note_traffic_over(self, partial(Closing, False, 0, None))
            self.client_spoke = self._told_to_leave = False
            self.client.watch_for_hang_up(True)
            self._port.room.add(self)

    def _leave_waiting_room(self, state: State) -> None:
        self._port.room.discard(self)
        if state not in (State.CONNECTING, State.OPEN):
            self.client.watch_for_hang_up(False)
        if state is not State.CONNECTING:
            self.is_held = False
            if self.client.heard_at > -math.inf or state is not _CLOSED:  # TCP checks are not counted.
                self._shared.holds[_HOLD_RESULTS.get(state, "refused")] += 1

    def _abandon_app(self) -> None:
        if self.attempt:
            self.attempt.cancel()
            self.attempt = None
        self.app.stop_writing()
        self.tracker_changed()

    def _refuse(self) -> None:
        if refusal := PROTOCOLS[self.protocol].refusal:
            self.client.send(refusal)

    def _send_client_fin(self) -> None:
        self.client.send_eof(self._ends_properly if self.client.is_encrypted else True)

    def _check_flushed(self) -> None:
        client, now = self.client, self._shared.moment.now
        # Outside a drain the kernel can be left to deliver the rest, unless a reset would destroy it.
        kernel_finishes = client.ended and self.link.outcome is _GRACEFUL and not self._shared.draining
        if not (client.pending if kernel_finishes else client.has_unsent()):
            self.handle(_FLUSHED)
            return
        if self.delivery.queued:  # Bytes were queued at the last check too, so check less often.
            self.link.wait_until(now + _DELIVERY_POLL)
        self.delivery.checked(True, now)
        self._finished_at = now

    def _close(self) -> None:
        shared, port, client, app = self._shared, self._port, self.client, self.app
        if self._departure and not self.tracker.requests_in_flight and client.is_still_reading:
            self._departure.requests = 0
        shared.note_traffic_over(self, self._closing)
        shared.timers.cancel(self)
        if self.attempt:
            self.attempt.cancel()
            self.attempt = None
        outcome = self.link.outcome
        client.close(reset=outcome is not _GRACEFUL and Outcome.BY_RESET in outcome)
        app.close()
        client.release()
        app.release()
        port.connections.remove(self)
        if app.heard_at > port.last_answer_at:
            port.last_answer_at = app.heard_at
        shared.note_closed()

    # One timer serves both the link's deadline and the goodbye's waits.

    def wake(self) -> None:
        link, now = self.link, self._shared.poller.now()
        try:
            if link.state is not State.FLUSHING:
                self._check_delivery()
            if self.editor:
                self._edit(Editor.wake)
            if link.state is State.LINGERING:
                self._extend_linger(now)
            if now < link.deadline:
                self._set_timer()
            elif link.state is _WAITING:
                self._port.on_wait_expired(self)
            else:
                self.handle(Event.TIMEOUT)
        except Exception:
            self.on_fault()

    def _extend_linger(self, now: float) -> None:
        """Count the linger from when the client has its data, and let an upload that the app reads finish."""
        since = self._finished_at or now
        if self.delivery.queued or (self.app.pending and not self.client.broken):
            since = now
        elif self.app.writable and not self.editor:
            since = max(since, self.client.heard_at)
        self._finished_at = since
        self.link.wait_until(max(since, self._delivered_at) + LINGER)

    def _set_timer(self) -> None:
        link, shared = self.link, self._shared
        due_at = min(link.deadline, self.editor.goodbye.wake_at) if self.editor else link.deadline
        if due_at == math.inf or link.state is _CLOSED:
            return
        if shared.draining and link.state is not _WAITING:
            # The wait depends on when the client has its data. No event reports that, so it is polled.
            due_at = min(
                due_at, shared.moment.now + (_DELIVERY_POLL if self._delivery_is_unknown else LINGER)
            )
        shared.timers.wake_by(self, due_at)

    # These feed the report and the debug log.

    def _closing(self) -> Closing:
        forced = Outcome.FORCED in self.link.outcome
        self._log_event("is counted", outcome="forced" if forced else "graceful")
        undelivered, doubt = (
            (self.editor.out.undelivered, self.editor.out.doubt) if self.editor else (0, None)
        )
        last_traffic_at = self._finished_at or self._shared.moment.now
        return Closing(forced, undelivered, last_traffic_at if self.client_spoke else None, doubt)

    @property
    def _peer_name(self) -> str:
        return join_host_port(plain_host(self.peer[0]), self.peer[1])

    def _log_event(self, event: str, **fields: object) -> None:
        if self._shared.logs_events:
            mode = "editing" if self.editor else "watching"
            states = {"protocol": self.protocol, "link": self.link.state, "mode": mode}
            log.debug("connection", event=event, peer=self._peer_name, port=self.port, **states, **fields)


_ACTIONS: dict[Action, Callable[[Connection], None]] = {
    Action.CONNECT: lambda connection: connection._port.connect(connection),
    Action.ABANDON_APP: Connection._abandon_app,
    Action.REFUSE: Connection._refuse,
    Action.SEND_APP_FIN: lambda connection: connection.app.send_eof(connection.client.ended_properly),
    Action.SEND_CLIENT_FIN: Connection._send_client_fin,
    Action.CHECK_FLUSHED: Connection._check_flushed,
    Action.CLOSE: Connection._close,
}
