"""The path that a connection's bytes take, in one of two modes.

*Watching*: a side writes to its peer, and then shows the bytes to the tracker. This is the cheap one.
*Editing*: the bytes go through the protocol's goodbye, which says what to send.
"""

from collections.abc import Callable
from typing import Protocol

from agent.protocols.editor import Editor
from agent.protocols.table import PROTOCOLS
from agent.protocols.tracker import Opaque, Tracker
from agent.relay.delivery import Delivery
from agent.relay.shared import Shared
from agent.relay.side import Side, ignore

_TALKING_SECONDS = 3.0


class Link(Protocol):
    """The connection, as its flow sees it."""

    def tracker_changed(self) -> None:
        """It is another tracker, or the first bytes that count as traffic may have passed."""

    def edited(self, sent_to_app: bool) -> None:
        """The editor has had a turn, and what it had ready was sent."""

    def note_error(self) -> None: ...


class Flow:
    __slots__ = ("_link", "_shared", "app", "client", "delivery", "editor", "has_arrived", "tracker")

    def __init__(self, link: Link, shared: Shared, client: Side, app: Side, tracker: Tracker) -> None:
        self.client, self.app = client, app
        self.tracker = tracker
        self.editor: Editor | None = None  # None while watching
        self.delivery = Delivery()
        self.has_arrived = False  # the client has sent more than a health check
        self._link = link
        self._shared = shared
        client.flow = app.flow = self
        self.route()

    def route(self) -> None:
        client, app = self.client, self.app
        if self.editor:
            client.forward, app.forward = self._edit_from_client, self._edit_from_app
            client.track = app.track = ignore
        else:
            client.forward, app.forward = app.send, client.send
            client.track = self.tracker.from_client if self.has_arrived else self._track_until_arrival
            app.track = self.tracker.from_app

    def release(self) -> None:
        del self._link
        self.client.release()
        self.app.release()

    # Watching.

    def switch(self, successor: Tracker) -> None:
        self._adopt(successor)
        self._link.tracker_changed()
        if self.client.sock:
            self.route()

    def tracker_failed(self) -> None:
        """The bytes have been forwarded, so the connection can go on without a tracker."""
        self._link.note_error()
        self.switch(Opaque())

    def skippable(self, side: Side) -> int:
        return 0 if self.editor else self.tracker.skippable(side is self.client)

    def skipped(self, side: Side, count: int) -> None:
        self.tracker.skip(side is self.client, count)

    def passed_much(self, side: Side, count: int) -> None:
        if side is self.app and not self.editor:
            self._note_sent(count)

    def _track_until_arrival(self, data: bytes) -> Tracker:
        return self.tracker.from_client(data) or self.tracker

    # Editing.

    def start_editing(self) -> Editor:
        if not self.editor:
            self.editor = Editor(self.tracker, self._shared.terms)
            self.client.read_cautiously()
            self.app.read_cautiously()
            self.route()
        return self.editor

    def tell(self, order: Callable[[Editor, float], None]) -> None:
        editor, now = self.start_editing(), self._shared.poller.moment.now
        if now >= editor.wake_at:  # a wait may end now, and must not end on old news
            self.check_delivery()
        editor.out.delivered_at = self.delivered_at
        order(editor, now)
        self._send_output(editor)

    def stop_editing(self) -> None:
        self.editor = None
        self.route()

    def _edit_from_client(self, data: bytes) -> None:
        self.tell(lambda editor, now: editor.from_client(data, now))

    def _edit_from_app(self, data: bytes) -> None:
        self.tell(lambda editor, now: editor.from_app(data, now))

    def _send_output(self, editor: Editor) -> None:
        out = editor.out
        to_client, to_app = b"".join(out.to_client), b"".join(out.to_app)
        out.to_client.clear()
        out.to_app.clear()
        if to_client and self.client.writable:
            self._note_sent(len(to_client))
            self.client.send(to_client)
        if to_app:
            self.app.send(to_app)
        self._adopt(editor.tracker)
        self._link.edited(sent_to_app=bool(to_app))

    # Both.

    @property
    def delivered_at(self) -> float:
        self._note_answer()
        shared = self._shared
        return self.delivery.done_at(shared.drain_began_at, shared.terms.deadline, self.client_is_talking)

    @property
    def client_is_talking(self) -> bool:
        return self.client.heard_at > self._shared.poller.moment.now - _TALKING_SECONDS

    @property
    def delivery_is_unknown(self) -> bool:
        delivery = self.delivery
        return delivery.queued or max(self.app.heard_at, delivery.sent_at) >= delivery.checked_at

    def check_delivery(self) -> None:
        if self.delivery_is_unknown:
            self.delivery.checked(self.client.has_unsent(), self._shared.poller.moment.now)

    def _note_sent(self, count: int) -> None:
        self._note_answer()
        self.delivery.sent(count, self._shared.poller.moment.now)

    def _note_answer(self) -> None:
        if PROTOCOLS[self.tracker.protocol].takes_turns:
            self.delivery.answered(self.client.heard_at)

    def _adopt(self, tracker: Tracker) -> None:
        if tracker is not self.tracker:
            self.tracker = tracker
            if isinstance(tracker, Opaque) and tracker.limit:
                self._shared.note_limit(tracker.limit)
