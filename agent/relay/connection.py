"""A client's socket and the app's, and how the end of one becomes the end of the other."""

import asyncio
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from agent.base.pace import Pace
from agent.lifecycle.interfaces import Closing
from agent.protocols.editor import Editor
from agent.protocols.http1.goodbye import UNAVAILABLE
from agent.protocols.proxy_header import proxy_header
from agent.protocols.sniffing import Sniffer
from agent.protocols.table import pace_of
from agent.protocols.tracker import Opaque, Tracker
from agent.relay.side import Side, ignore

if TYPE_CHECKING:
    from agent.relay.port import TrafficPort


# Closing with unread input sends a reset, which can destroy a response that the client has yet to read.
LINGER = 1.0
_FLUSH_POLL = 0.02
_TIMER_GRAIN = 0.001  # the loop's clock counts whole milliseconds


class Connection:
    __slots__ = (
        "_app",
        "_arrived",
        "_editor",
        "_finished_at",
        "_forced",
        "_linger_until",
        "_must_reset",
        "_pace",
        "_port",
        "_timer",
        "_timer_at",
        "client",
        "tracker",
    )

    def __init__(self, port: "TrafficPort") -> None:
        self._port = port
        self.client, self._app = Side(self), Side(self)
        self.client.peer, self._app.peer = self._app, self.client
        self.tracker: Tracker = Sniffer(port.context)
        self._editor = Editor(self.tracker, port.relay.terms) if port.relay.terms.draining else None
        self._arrived = self._forced = self._must_reset = False
        self._pace = Pace.NEVER
        self._finished_at: float | None = None  # when the client had been sent all that it will get
        self._linger_until = self._timer_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    # What the lifecycle and the relay ask of a connection.

    @property
    def port(self) -> str:
        return self._port.name

    @property
    def protocol(self) -> str:
        return self.tracker.protocol

    @property
    def pace(self) -> Pace:
        return pace_of(self.tracker)

    @property
    def closing(self) -> Closing:
        out = self.start_editing().out
        last_traffic_at = self._now if self._finished_at is None else self._finished_at
        return Closing(
            self._forced or out.forced, out.undelivered, last_traffic_at if self._arrived else None
        )

    def dial(self) -> None:
        self._port.dialer.connect(self._app)

    def start_editing(self) -> Editor:
        if not self._editor:
            self._editor = Editor(self.tracker, self._port.relay.terms)
            self._pace = self.pace
            self._route()
        return self._editor

    def leave(self) -> None:
        self._tell(Editor.leave)

    def end(self) -> None:
        self._tell(Editor.end)

    def stay(self) -> None:
        self._tell(Editor.stay)

    def look_again(self) -> None:
        if self._editor:
            self._tell(Editor.wake)
        else:
            self._settle()

    def cut(self) -> None:
        """Close now: by a reset, which no client takes for a proper end, unless all was said already."""
        if not (self.client.transport or self.client.closed):
            return  # it is only just being accepted
        in_use = self.tracker.carries_traffic or self.tracker.requests_in_flight
        if (in_use and self._finished_at is None) or self._must_reset or self.client.has_unsent():
            self._forced = True
            self.client.reset()
        self.client.close()
        self._app.reset()
        self._route()
        self._port.forget(self)

    # What the two sockets report.

    def side_connected(self, side: Side) -> None:
        if side is self.client and self._port.relay.sends_proxy_header and side.transport:
            info = side.transport.get_extra_info
            self._app.send(proxy_header(info("peername"), info("sockname")))
        self._route()
        if self.client.ended or self._app.closed:
            self._settle()

    def side_ended(self, side: Side, reset: bool) -> None:
        if not side.ended:
            side.ended = True
            if reset or self._editor:
                self._note_how_it_ended(side, reset)
        self._settle()

    def app_unreachable(self) -> None:
        app = self._app
        app.backlog, app.writable, app.closed = b"", False, True
        app.resume_writing()
        self._forced = True
        self._linger_until = self._now + LINGER  # time for the client to show which refusal it understands
        self._settle()

    def switch(self, successor: Tracker, client_spoke: bool = False) -> None:
        self._adopt(successor, client_spoke)
        self._route()
        if self._app.closed:
            self._settle()

    def failed(self) -> None:
        """A fault of ours. While bytes are only watched, the connection can go on without that."""
        self._port.relay.note_error(self.port)
        if self._editor:
            self.cut()
        else:
            self.switch(Opaque())

    # The paths that bytes take.

    def _route(self) -> None:
        client, app = self.client, self._app
        if self._editor:
            client.forward, app.forward = self._edit_from_client, self._edit_from_app
            client.track = app.track = ignore
        else:
            client.forward = app.writer if self._finished_at is None else self._forward_while_lingering
            client.track = self.tracker.from_client if self._arrived else self._track_until_arrival
            app.forward, app.track = client.writer, self.tracker.from_app

    def _track_until_arrival(self, data: bytes) -> None:
        self.switch(self.tracker.from_client(data) or self.tracker, client_spoke=True)

    def _forward_while_lingering(self, data: bytes) -> None:
        if data and self._app.writable:  # an upload that the app is still reading must not be cut
            self._linger_until = self._now + LINGER
        self._app.send(data)

    def _edit_from_client(self, data: bytes) -> None:
        assert self._editor
        self._editor.from_client(data, self._now)
        self._adopt(self._editor.tracker, client_spoke=True)
        self._settle()

    def _edit_from_app(self, data: bytes) -> None:
        assert self._editor
        self._editor.from_app(data, self._now)
        self._adopt(self._editor.tracker)
        self._settle()

    def _tell(self, order: Callable[[Editor, float], None]) -> None:
        """A fault here must not reach the lifecycle, which has other connections to tell."""
        try:
            order(self.start_editing(), self._now)
            self._settle()
        except Exception:
            self.failed()

    def _adopt(self, tracker: Tracker, client_spoke: bool = False) -> None:
        relay = self._port.relay
        if tracker is not self.tracker:
            self.tracker = tracker
            if isinstance(tracker, Opaque) and tracker.limit:
                relay.note_limit(tracker.limit)
        if not self._arrived and tracker.carries_traffic and self in self._port.connections:
            self._arrived = client_spoke
            relay.note_traffic(self, client_spoke)
        if self._editor and self._pace is not self.pace:
            self._pace = self.pace
            relay.note_pace(self)

    # Ending.

    def _note_how_it_ended(self, side: Side, reset: bool) -> None:
        if side is self.client:
            if self._editor:
                self._editor.client_ended()
            if reset and isinstance(self.tracker, Opaque) and self._app.transport:
                self._app.reset()
            return
        self._must_reset = reset and self.tracker.ends_by_close and self._finished_at is None
        if self._editor:
            # An app may well answer the client's FIN with its own, and then the client has given up.
            is_waiting = not self.client.ended or (reset and not self.client.closed)
            self._editor.app_ended((self._must_reset or self.tracker.unfinished) and is_waiting)

    def _refuse(self, now: float) -> None:
        if isinstance(self.tracker, Sniffer) and not self.client.ended and now < self._linger_until:
            return
        if self.protocol == "http1" and not self._said_goodbye:
            self.client.send(UNAVAILABLE)
        self._app.ended = True

    def _settle(self) -> None:
        """Send what the editor has ready, and take each step toward closing that is now due."""
        client, app, editor = self.client, self._app, self._editor
        if editor:
            self._flush(editor)
        if client.closed and app.closed:
            self._release()
            return
        if client.ended and app.ended and not editor and not self._must_reset:
            client.close()  # which sends what is buffered, and then the FIN
            app.close()
            return
        now = self._now
        if app.closed and not app.ended:
            self._refuse(now)
        if client.closed:
            app.close()
        elif app.ended or self._said_goodbye:
            self._finish(now)
        if client.ended and not app.ended:
            app.send_eof()
        if editor:
            self._set_timer(min(self._linger_until, editor.wake_at), now)
        else:
            self._route()
            if self._linger_until < math.inf:
                self._port.relay.look_again_later(self)

    def _flush(self, editor: Editor) -> None:
        out = editor.out
        to_client, to_app = b"".join(out.to_client), b"".join(out.to_app)
        out.to_client.clear()
        out.to_app.clear()
        self._must_reset |= out.by_reset
        self.client.send(to_client)
        if self._finished_at is None:
            self._app.send(to_app)
        else:
            self._forward_while_lingering(to_app)

    def _finish(self, now: float) -> None:
        """The client will be sent nothing more."""
        client, app = self.client, self._app
        if self._finished_at is None:
            self._finished_at, self._linger_until = now, now + LINGER
        if not self._must_reset:
            client.send_eof()
            if self.protocol == "tcp" and self._port.app_listens and not (self._said_goodbye or app.closed):
                # A true half-close, for all we know. A drain keeps looking, in case the app goes.
                self._linger_until = now + LINGER if self._editor else math.inf
            elif self._linger_until == math.inf:
                self._linger_until = now + LINGER
        if self._must_reset or client.ended or now >= self._linger_until:
            if client.has_unsent():
                self._finished_at = now
                self._linger_until = now + _FLUSH_POLL
            else:
                self._linger_until = math.inf
                client.reset() if self._must_reset else client.close()

    def _set_timer(self, due_at: float, now: float) -> None:
        if due_at < self._timer_at and not self.client.closed:  # one that fires early only looks again
            if self._timer:
                self._timer.cancel()
            self._timer_at = due_at
            self._timer = self._port.relay.loop.call_later(max(due_at - now, _TIMER_GRAIN), self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self.look_again()

    def _release(self) -> None:
        """Break the cycles, so that memory is freed now and not by the garbage collector."""
        self._port.forget(self)
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for side in (self.client, self._app):
            side.forward = side.track = ignore
            del side.connection, side.peer

    @property
    def _said_goodbye(self) -> bool:
        return self._editor is not None and self._editor.out.finished

    @property
    def _now(self) -> float:
        return self._port.relay.loop.time()
