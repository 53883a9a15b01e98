"""Moves one connection's bytes between the client and the app, in one of two modes.

While *watching*, a side writes what it has read to the other side, and only then shows the bytes to the
protocol's tracker. Nothing is delayed or changed, and this is how all traffic passes outside a drain.
While *editing*, the bytes go to the protocol's goodbye first, which decides what is sent. The mode is
nothing more than the two functions, `forward` and `track`, that each side calls after a read.

`Connection` extends this class with opening and closing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from agent.base.pace import Pace, Turn
from agent.protocols.editor import Editor
from agent.protocols.opaque import has_long_call
from agent.protocols.table import PROTOCOLS, pace_of
from agent.protocols.tracker import Opaque, Tracker
from agent.relay.delivery import Delivery
from agent.relay.shared import Shared
from agent.relay.side import Side, ignore

_RECENT_SECONDS = 3.0


class Forwarder(ABC):
    __slots__ = ("_shared", "app", "client", "client_spoke", "delivery", "editor", "tracker")

    def __init__(self, shared: Shared, client: Side, app: Side, tracker: Tracker) -> None:
        self.client, self.app = client, app
        client.peer, app.peer = app, client
        self.tracker = tracker
        self.editor: Editor | None = None  # This is None while watching.
        self.delivery = Delivery()
        self.client_spoke = False  # The client has sent more than a health check.
        self._shared = shared
        self._set_mode()

    @abstractmethod
    def tracker_changed(self) -> None:
        """React to a new tracker, or to bytes that may be the first to count as traffic."""

    @abstractmethod
    def _after_edit(self, editor: Editor, sent_to_app: bool) -> None:
        """React to a turn of the editor, whose output has just been sent."""

    def _set_mode(self) -> None:
        client, app = self.client, self.app
        if self.editor:
            client.forward, app.forward = self._edit_from_client, self._edit_from_app
            client.track = app.track = ignore
        else:
            client.forward, app.forward = app.send, client.send
            client.track = self.tracker.from_client if self.client_spoke else self._track_first_bytes
            app.track = self.tracker.from_app

    # These say what the connection is doing, for the lifecycle.

    @property
    def protocol(self) -> str:
        return self.tracker.protocol

    @property
    def pace(self) -> Pace:
        return pace_of(self.tracker)

    @property
    def owes_reply(self) -> bool:
        return self.editor is not None and self.editor.out.awaits_reply

    @property
    def turn(self) -> Turn:
        return self.editor.out.turn if self.editor else Turn.TAKEN

    def is_left_to_app(self, last_chance: bool) -> bool:
        now = self._shared.poller.now()
        if not last_chance and has_long_call(self.tracker, now - self.client.heard_at):
            return False
        if self.editor:
            return self.editor.goodbye.is_left_to_app(now, last_chance)
        return self.pace is Pace.OPAQUE

    # The sides call these while watching.

    def switch_tracker(self, tracker: Tracker) -> None:
        self._set_tracker(tracker)
        self.tracker_changed()
        if self.client.sock:
            self._set_mode()

    def skippable(self, side: Side) -> int:
        return 0 if self.editor else self.tracker.skippable(side is self.client)

    def skipped(self, side: Side, count: int) -> None:
        self.tracker.skip(side is self.client, count)

    def note_large_read(self, side: Side, count: int) -> None:
        if side is self.app and not self.editor:
            self._note_sent(count)

    def _track_first_bytes(self, data: bytes) -> Tracker:
        """Always return a tracker, so that `tracker_changed` sees the first request that is no check."""
        return self.tracker.from_client(data) or self.tracker

    def _set_tracker(self, tracker: Tracker) -> None:
        if tracker is not self.tracker:
            self.tracker = tracker
            if isinstance(tracker, Opaque) and tracker.limit:
                self._shared.note_limit(tracker.limit)

    # These are for editing.

    def _start_editing(self) -> Editor:
        if not self.editor:
            self.editor = Editor(self.tracker, self._shared.terms)
            self.client.reset_read_size()
            self.app.reset_read_size()
            self._set_mode()
        return self.editor

    def _edit(self, step: Callable[[Editor, float], None]) -> None:
        """Give the editor one turn, and send what it has produced."""
        editor, now = self._start_editing(), self._shared.moment.now
        if now >= editor.goodbye.wake_at:  # A wait that ends now must know what the client has received.
            self._check_delivery()
        out = editor.out
        out.delivered_at = self._delivered_at
        step(editor, now)
        to_client, to_app = b"".join(out.to_client), b"".join(out.to_app)
        out.to_client.clear()
        out.to_app.clear()
        if to_client and self.client.writable:
            self._note_sent(len(to_client))
            self.client.send(to_client)
        if to_app:
            self.app.send(to_app)
        self._set_tracker(editor.goodbye.tracker)
        self._after_edit(editor, sent_to_app=bool(to_app))

    def _edit_from_client(self, data: bytes) -> None:
        self._edit(lambda editor, now: editor.from_client(data, now))

    def _edit_from_app(self, data: bytes) -> None:
        self._edit(lambda editor, now: editor.from_app(data, now))

    @property
    def _ends_properly(self) -> bool:
        """Return True if the client got whole messages, so that TLS may end with a close_notify."""
        if self.editor and self.editor.out.finished:
            return not self.editor.out.forced
        return self.app.sock is None or (self.app.ended_properly and not self.tracker.unfinished)

    # These estimate when the client has what it was sent. `delivery.py` has the reasoning.

    @property
    def _delivered_at(self) -> float:
        self._note_answer()
        shared = self._shared
        return self.delivery.done_at(shared.drain_began_at, shared.terms.deadline, self._client_is_talking)

    @property
    def _client_is_talking(self) -> bool:
        return self.client.heard_at > self._shared.moment.now - _RECENT_SECONDS

    @property
    def _delivery_is_unknown(self) -> bool:
        delivery = self.delivery
        return delivery.queued or max(self.app.heard_at, delivery.sent_at) >= delivery.checked_at

    def _check_delivery(self) -> None:
        if self._delivery_is_unknown:
            self.delivery.checked(self.client.has_unsent(), self._shared.moment.now)

    def _note_sent(self, count: int) -> None:
        self._note_answer()
        self.delivery.sent(count, self._shared.moment.now)

    def _note_answer(self) -> None:
        if PROTOCOLS[self.tracker.protocol].takes_turns:
            self.delivery.answered(self.client.heard_at)
