"""Closes a WebSocket so that both sides see a whole handshake.

The client gets our Close. Its answer goes on to the app, which takes it for the start of a
handshake, and whose own answer is swallowed.
"""

import math

from agent.protocols.goodbye import Goodbye, Lull, Output, Terms
from agent.protocols.websocket.tracker import WebSocket, close_frame

CLOSE_PATIENCE = 2.0


class WebSocketGoodbye(Goodbye[WebSocket]):
    def __init__(self, tracker: WebSocket, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._lull = Lull()
        self._close_sent = False
        self._give_up_at: float | None = None  # set once a handshake is under way

    def from_client(self, data: bytes, now: float) -> None:
        if not self.out.finished:
            self._lull.last_byte_at = now
            self.tracker.client.feed(data)
            self.out.to_app.append(data)

    def from_app(self, data: bytes, now: float) -> None:
        app = self.tracker.app
        self._lull.last_byte_at = now
        if not self._close_sent:
            overdue = now >= self._lull.due_at and not self._closing_by_itself
            end = app.feed(data, to_boundary=overdue)
            self._pass_on(data[:end], now)
            data = data[end:]
        if self._close_sent:
            delivered = app.messages
            app.feed(data)
            self.out.undelivered += app.messages - delivered
        elif data:  # the message ended in the app's own Close
            app.feed(data)
            self._pass_on(data, now)

    def end(self, now: float, begun_by: float) -> None:
        self._lull.seek(now, self.terms)

    def stay(self) -> None:
        if self._give_up_at is None:
            self._lull = Lull()

    def advance(self, now: float) -> None:
        client, app = self.tracker.client, self.tracker.app
        self.wake_at = math.inf
        if self.out.finished or self._lull.give_up_at is None:
            return
        if self._give_up_at is None:
            if not self._closing_by_itself:
                if now < self._lull.due_at:
                    self.wake_at = self._lull.due_at
                if now < self._lull.due_at or not app.between_messages:
                    return
                self.out.to_client.append(close_frame(self.terms.close_code, masked=False))
                self._close_sent = True
            self._give_up_at = self.terms.after(now, CLOSE_PATIENCE)
        if client.closed and app.closed:
            self.out.finished = True
        elif now >= self._give_up_at:
            self._give_up()
        else:
            self.wake_at = self._give_up_at

    def client_ended(self) -> None:
        if self._close_sent and not self.tracker.client.closed and not self.out.finished:
            self._give_up()

    def app_ended(self, cuts: bool) -> None:
        super().app_ended(cuts and not self._close_sent)

    @property
    def _closing_by_itself(self) -> bool:
        return self.tracker.app.close_begun or self.tracker.client.close_begun

    def _pass_on(self, data: bytes, now: float) -> None:
        if not self.out.finished:
            self.out.to_client.append(data)
            self.advance(now)

    def _give_up(self) -> None:
        client = self.tracker.client
        if client.between_frames and not client.close_begun:
            self.out.to_app.append(close_frame(self.terms.close_code, masked=True))
        self.out.forced |= not (client.closed and (self._close_sent or self.tracker.app.closed))
        self.out.finished = True
