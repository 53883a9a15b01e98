"""A client's socket and the app's. It turns what they report into the link's events, and does its actions.

A connection has three states, which change separately: its `link` (see `closing`), the mode of its
`flow` (watching or editing), and the link's outcome.
"""

import math
import socket
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from agent.base.address import join_host_port, plain_host
from agent.base.logs import Logger
from agent.base.pace import Pace
from agent.lifecycle.interfaces import Closing, Description
from agent.protocols.editor import Editor
from agent.protocols.sniffing import Sniffer
from agent.protocols.table import PROTOCOLS, pace_of
from agent.protocols.tracker import Context, Opaque
from agent.relay.closing import FINISHED, LINGER, Action, Event, Link, Outcome, State
from agent.relay.description import why_open
from agent.relay.flow import Flow
from agent.relay.losses import Departure
from agent.relay.shared import Shared
from agent.relay.side import Side
from agent.relay.timers import UNSET

log = Logger(__name__)

_DELIVERY_POLL = 0.25


class Attempt(Protocol):
    """A dial or a handshake that is under way."""

    def cancel(self) -> None: ...


class Port(Protocol):
    """The traffic port, as its connections see it."""

    name: str
    context: Context
    connections: "set[Connection]"
    app_listens: bool

    def new_sides(self, connection: "Connection") -> tuple[Side, Side]: ...

    def dial(self, connection: "Connection") -> None: ...

    def waited_too_long(self, connection: "Connection") -> None: ...

    def held_one_moved(self, connection: "Connection") -> None: ...

    def forget(self, connection: "Connection") -> None: ...


class Connection:
    __slots__ = (
        "_departure",
        "_finished_at",
        "_pace",
        "_port",
        "_shared",
        "_told",
        "attempt",
        "flow",
        "is_held",
        "link",
        "opened_at",
        "peer",
        "proxy_header",
        "tick",
    )

    def __init__(self, port: Port, shared: Shared, peer: Any) -> None:
        self._port = port
        self._shared = shared
        self.peer = peer
        self.opened_at = shared.poller.moment.now
        self.link = Link(self.opened_at)
        client, app = port.new_sides(self)
        client.peer, app.peer = app, client
        self.flow = Flow(self, shared, client, app, Sniffer(port.context))
        self.attempt: Attempt | None = None
        self.proxy_header = b""  # one that came before the client's TLS handshake
        self.is_held = False  # it has waited for the app, and has been neither served nor refused
        self.tick = UNSET
        self._departure: Departure | None = None  # set if the client closed its end with requests open
        self._told = False
        self._pace: Pace | None = None  # as the lifecycle last heard it
        self._finished_at: float | None = None  # when traffic last moved, once the client is sent no more

    # What the lifecycle asks. A fault here must not reach it, since it has other connections to tell.

    @property
    def port(self) -> str:
        return self._port.name

    @property
    def protocol(self) -> str:
        return self.flow.tracker.protocol

    @property
    def pace(self) -> Pace:
        return pace_of(self.flow.tracker)

    @property
    def owes_reply(self) -> bool:
        return self.flow.editor is not None and self.flow.editor.out.awaits_reply

    def is_left_to_app(self, last_chance: bool) -> bool:
        if editor := self.flow.editor:
            return editor.is_left_to_app(self._shared.poller.now(), last_chance)
        return self.pace is Pace.OPAQUE

    def describe(self) -> Description:
        flow = self.flow
        method, path, began_at = flow.tracker.oldest_request or (None, None, self.opened_at)
        why = why_open(self.link, flow.tracker, flow.client.has_unsent(), bool(flow.app.pending))
        age = self._shared.poller.now() - began_at
        return Description(self._peer_name, self.protocol, method, path, age, why)

    def leave(self) -> None:
        self._told, self._pace = True, self.pace
        self._story("told to leave")
        if self.flow.editor or PROTOCOLS[self.protocol].has_requests or self._has_raw_call:
            self._order(Editor.leave)

    def end(self) -> None:
        self._story("told to end")
        self._order(Editor.end)

    def last_call(self) -> None:
        self._story("has its last call")
        self._order(Editor.last_call)

    # What the server asks.

    def screen(self) -> None:
        """Let the goodbye see each request first, if it has to answer the health path."""
        if self._shared.terms.draining and self.flow.tracker.screens_requests:
            self.flow.start_editing()

    def stay(self) -> None:
        self._told = False
        if self.flow.editor:
            self._order(Editor.stay)

    def cut(self) -> None:
        """Close now: by a reset, which no client takes for a proper end, unless all was said already."""
        flow, link = self.flow, self.link
        in_use = flow.tracker.carries_traffic or flow.tracker.requests_in_flight
        still_reading = flow.client_is_talking and flow.delivery.may_be_on_its_way(self._shared.poller.now())
        if (in_use and (link.state not in FINISHED or still_reading)) or flow.client.has_unsent():
            # A reset would destroy what the kernel can still deliver. Nobody sees whether it does.
            link.worsen(Outcome.FORCED if self._kernel_has_all else Outcome.FORCED | Outcome.BY_RESET)
        self._shared.note_traffic_over(self, self._closing)  # while it can still be described
        flow.app.close(reset=True)
        self.happen(Event.CUT)

    def wake(self) -> None:
        try:
            self._look_again(self._shared.poller.now())
        except Exception:
            self.on_fault()

    # What the sides and the flow report.

    def side_ended(self, side: Side, reset: bool) -> None:
        flow = self.flow
        if side is flow.app:
            self._app_ended(reset)
            return
        if flow.tracker.requests_in_flight or self._shared.losses.departures:
            self._note_departure()
        if flow.editor:
            flow.tell(lambda editor, now: editor.client_ended())
        if reset and isinstance(flow.tracker, Opaque):
            flow.app.close(reset=True)
        self.happen(Event.CLIENT_RESET if reset else Event.CLIENT_ENDED)

    def side_broke(self, side: Side) -> None:
        if side is self.flow.client:
            self.happen(Event.CLIENT_DEAF)
        elif side.ended:
            self.happen(Event.FINISHED)

    def tracker_changed(self) -> None:
        flow, state = self.flow, self.link.state
        if not flow.has_arrived and state is not State.WAITING and flow.tracker.carries_traffic:
            flow.has_arrived = flow.client.heard_at > -math.inf
            self._shared.note_traffic(self, flow.has_arrived)
        if self._told:
            if self._pace is not self.pace:
                self._pace = self.pace
                self._shared.note_pace(self)
            if not flow.editor and PROTOCOLS[self.protocol].has_requests:
                flow.tell(Editor.leave)
        if state is State.REFUSING and not isinstance(flow.tracker, Sniffer):
            self.happen(Event.RECOGNISED)

    def edited(self, sent_to_app: bool) -> None:
        flow, editor = self.flow, self.flow.editor
        assert editor
        if editor.out.forced:
            self.link.worsen(Outcome.FORCED)
        if sent_to_app and flow.app.writable and self._finished_at is not None:
            self._finished_at = self._shared.poller.moment.now
        if editor.out.finished:
            self.happen(Event.ABORTED if editor.out.by_reset else Event.FINISHED)
        elif not self._shared.draining and editor.is_passive:
            flow.stop_editing()
        if self.link.state is not State.CLOSED:
            self.tracker_changed()
            self._set_timer()

    def note_error(self) -> None:
        self._shared.note_error(self.port)

    def on_fault(self) -> None:
        self.note_error()
        self.cut()

    def _note_departure(self) -> None:
        shared = self._shared
        if self._departure or self.link.state in FINISHED or self not in shared.open_connections:
            return
        requests = self.flow.tracker.requests_in_flight if self.pace is Pace.NEVER else 0
        others = (each for each in self._port.connections if each is not self and each.flow.has_arrived)
        was_last = all(each.flow.client.ended for each in others)
        self._departure = Departure(shared.poller.moment.now, requests, was_last)
        shared.losses.note_departure(self._departure)

    def _was_answered_after_its_fin(self) -> bool:
        """Return True if the client had only half-closed. One that has gone meets an answer with a reset."""
        client = self.flow.client
        if self.flow.tracker.requests_in_flight or client.broken or not client.sock:
            return False
        return not client.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    def _app_ended(self, reset: bool) -> None:
        flow = self.flow
        tracker, client = flow.tracker, flow.client
        # Where only the close ends a message, a FIN would hide that the app has cut it short.
        aborted = reset and tracker.ends_by_close and self.link.state not in FINISHED
        # An app may well answer the client's FIN with its own, and then the client has given up.
        cuts = (aborted or tracker.unfinished) and (not client.ended or reset) and not client.broken
        if flow.editor or (self._told and self._has_raw_call and not client.ended):
            flow.tell(lambda editor, now: editor.app_ended(cuts))
        elif cuts:  # it counts if a drain begins before the client has closed, as when a wrapped app crashes
            self.link.worsen(Outcome.FORCED)
        if aborted:
            self.happen(Event.ABORTED)
        elif (
            PROTOCOLS[tracker.protocol].pace is Pace.OPAQUE and self._port.app_listens and not flow.app.broken
        ):
            self.happen(Event.APP_HALF_CLOSED)
        else:
            self.happen(Event.FINISHED)

    # The link.

    def happen(self, event: Event) -> None:
        link, now = self.link, self._shared.poller.moment.now
        before = link.state
        actions = link.on(event, now)
        if link.state is not before:
            if self._finished_at is None and link.state in FINISHED:
                self._finished_at = now
            if self._shared.tells_stories:
                self._story(event.replace("_", " "))
            if self.is_held:
                self._port.held_one_moved(self)
        state = link.state
        for action in actions:
            _DO[action](self)
            if link.state is not state:  # the action led to another event, which has taken over
                return
        if link.deadline < math.inf:
            self._set_timer()

    def hold(self, until: float) -> None:
        """While it waits for the app, a drain does not wait for it."""
        self.happen(Event.HELD)
        if self.link.state is State.WAITING:
            self.link.wait_until(until)
            self._set_timer()
            self._shared.note_traffic_over(self, partial(Closing, False, 0, None))
            self.flow.has_arrived = self._told = False

    def _dial(self) -> None:
        self._port.dial(self)

    def _abandon_app(self) -> None:
        if self.attempt:
            self.attempt.cancel()
            self.attempt = None
        self.flow.app.give_up()
        self.tracker_changed()

    def _refuse(self) -> None:
        if refusal := PROTOCOLS[self.protocol].refusal:
            self.flow.client.send(refusal)

    def _send_app_fin(self) -> None:
        self.flow.app.send_eof(self.flow.client.ended_properly)

    def _send_client_fin(self) -> None:
        flow = self.flow
        flow.client.send_eof(self._ends_properly if flow.client.is_encrypted else True)

    def _check_flushed(self) -> None:
        client, now = self.flow.client, self._shared.poller.moment.now
        # Outside a drain the kernel can be left to deliver the rest, unless a reset would destroy it.
        kernel_finishes = client.ended and self.link.outcome is Outcome.GRACEFUL and not self._shared.draining
        if not (client.pending if kernel_finishes else client.has_unsent()):
            self.happen(Event.FLUSHED)
            return
        if self.flow.delivery.queued:  # also at the last look, so this reader is slow
            self.link.wait_until(now + _DELIVERY_POLL)
        self.flow.delivery.checked(True, now)
        self._finished_at = now

    def _close(self) -> None:
        if self._departure and self._was_answered_after_its_fin():
            self._departure.requests = 0
        self._shared.note_traffic_over(self, self._closing)
        self._shared.timers.cancel(self)
        if self.attempt:
            self.attempt.cancel()
        flow, outcome = self.flow, self.link.outcome
        flow.client.close(reset=outcome is not Outcome.GRACEFUL and Outcome.BY_RESET in outcome)
        flow.app.close()
        flow.release()
        self._port.forget(self)

    # Time.

    def _order(self, order: Callable[[Editor, float], None]) -> None:
        if self.link.state is not State.CLOSED:
            try:
                self._shared.poller.now()
                self.flow.tell(order)
            except Exception:
                self.on_fault()

    def _look_again(self, now: float) -> None:
        flow, link = self.flow, self.link
        if link.state is not State.FLUSHING:
            flow.check_delivery()
        if flow.editor:
            flow.tell(Editor.wake)
        if link.state is State.LINGERING:
            self._extend_linger(now)
        if now < link.deadline:
            self._set_timer()
        elif link.state is State.WAITING:
            self._port.waited_too_long(self)
        else:
            self.happen(Event.TIMEOUT)

    def _extend_linger(self, now: float) -> None:
        """It runs from when the client has its data, and an upload that the app is reading is not cut."""
        flow, since = self.flow, self._finished_at or now
        if flow.delivery.queued or (flow.app.pending and not flow.client.broken):
            since = now
        elif flow.app.writable and not flow.editor:
            since = max(since, flow.client.heard_at)
        self._finished_at = since
        self.link.wait_until(max(since, flow.delivered_at) + LINGER)

    def _set_timer(self) -> None:
        flow, now = self.flow, self._shared.poller.moment.now
        due_at = min(self.link.deadline, flow.editor.wake_at) if flow.editor else self.link.deadline
        if due_at == math.inf or self.link.state is State.CLOSED:
            return
        if self._shared.draining and self.link.state is not State.WAITING:
            # The wait depends on when the client has its data, and nothing reports that.
            due_at = min(due_at, now + (_DELIVERY_POLL if flow.delivery_is_unknown else LINGER))
        self._shared.timers.wake_by(self, due_at)

    # What others are told.

    @property
    def _has_raw_call(self) -> bool:
        """Whether this is raw TCP on which the app may owe an answer. Only then does it need a goodbye."""
        return isinstance(self.flow.tracker, Opaque) and self.flow.tracker.client_spoke_last

    @property
    def _kernel_has_all(self) -> bool:
        tracker = self.flow.tracker
        is_idle = PROTOCOLS[self.protocol].has_requests and not (
            tracker.requests_in_flight or tracker.unfinished
        )
        return (is_idle or self.link.state in FINISHED) and not self.flow.client.pending

    @property
    def _ends_properly(self) -> bool:
        flow = self.flow
        if flow.editor and flow.editor.out.finished:
            return not flow.editor.out.forced
        return flow.app.sock is None or (flow.app.ended_properly and not flow.tracker.unfinished)

    def _closing(self) -> Closing:
        flow = self.flow
        last_traffic_at = self._finished_at or self._shared.poller.moment.now
        forced = Outcome.FORCED in self.link.outcome
        self._story("is counted", outcome="forced" if forced else "graceful")
        undelivered, doubt = (
            (flow.editor.out.undelivered, flow.editor.out.doubt) if flow.editor else (0, None)
        )
        return Closing(forced, undelivered, last_traffic_at if flow.has_arrived else None, doubt)

    @property
    def _peer_name(self) -> str:
        return join_host_port(plain_host(self.peer[0]), self.peer[1])

    def _story(self, event: str, **fields: object) -> None:
        if self._shared.tells_stories:
            mode = "editing" if self.flow.editor else "watching"
            states = {"protocol": self.protocol, "link": self.link.state, "mode": mode}
            log.debug("connection", event=event, peer=self._peer_name, port=self.port, **states, **fields)


_DO: dict[Action, Callable[[Connection], None]] = {
    Action.DIAL: Connection._dial,
    Action.ABANDON_APP: Connection._abandon_app,
    Action.REFUSE: Connection._refuse,
    Action.SEND_APP_FIN: Connection._send_app_fin,
    Action.SEND_CLIENT_FIN: Connection._send_client_fin,
    Action.CHECK_FLUSHED: Connection._check_flushed,
    Action.CLOSE: Connection._close,
}
