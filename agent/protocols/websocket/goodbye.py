"""Closes a WebSocket so that both sides see a whole handshake.

The client gets our Close. Its answer goes on to the app, which takes it for the start of a
handshake, and whose own answer is swallowed.
"""

import math
import sys

from agent.base.doubt import Doubt
from agent.protocols.goodbye import QUIET_MOMENT, Goodbye, Output, QuietMoment, Terms
from agent.protocols.websocket.tracker import WebSocket, close_frame

CLOSE_PATIENCE = 2.0
# A slow answer often comes as several messages, such as a result and then "complete".
REST_OF_ANSWER_PATIENCE = 0.25


class WebSocketGoodbye(Goodbye[WebSocket]):
    def __init__(self, tracker: WebSocket, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._lull = QuietMoment()
        self._ordered_at: float | None = None
        self._waited_for_rest = False
        self._close_sent = False
        self._handshake_began_at: float | None = None
        self._give_up_at = math.inf

    @property
    def is_passive(self) -> bool:
        return self._ordered_at is None

    def from_client(self, data: bytes, now: float) -> None:
        if not self.out.finished:
            self._lull.last_byte_at = now
            self.tracker.from_client(data)
            self.out.to_app.append(data)

    def from_app(self, data: bytes, now: float) -> None:
        app = self.tracker.app
        self._lull.last_byte_at = now
        while data and not self._close_sent:
            awaited = now < self._answer_due_at
            if awaited:
                stop_after = app.messages + 1
            else:
                stop_after = 0 if now >= self._lull.due_at and not self._closing_by_itself else sys.maxsize
            end = app.feed(data, stop_after)
            if awaited and not self.tracker.client_spoke_last:
                self._allow_for_rest_of_answer(now)
            self._pass_on(data[:end], now)
            data = data[end:]
        if self._close_sent:
            delivered = app.messages
            app.feed(data)
            self.out.undelivered += app.messages - delivered

    def end(self, now: float) -> None:
        if self._ordered_at is None:
            self._ordered_at = now
            self._lull.seek(now, self.terms)

    def stay(self) -> None:
        if self._handshake_began_at is None:
            self._lull, self._ordered_at, self._waited_for_rest = QuietMoment(), None, False

    def advance(self, now: float) -> None:
        client, app = self.tracker.client, self.tracker.app
        self.wake_at = math.inf
        if self.out.finished or self._ordered_at is None:
            return
        if self._handshake_began_at is None:
            if not (self._closing_by_itself or self._send_close_if_due(now)):
                return
            self._handshake_began_at = now
            self._give_up_at = self.terms.after(now, CLOSE_PATIENCE)
        if not client.closed:  # it cannot answer a Close that is still queued behind other messages
            self._give_up_at = self.after_delivery(self._handshake_began_at, CLOSE_PATIENCE)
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

    @property
    def _answer_due_at(self) -> float:
        """Until when the app may be working on an answer. Talking on gains a client no more time."""
        if self._ordered_at is None or not self.tracker.client_spoke_last:
            return -math.inf
        wait = 5.0 if self.terms.settings.ws_reply_wait == "auto" else self.terms.settings.ws_reply_wait
        return min(self.tracker.asked_at + wait, self.terms.after(self._ordered_at, wait))

    def _allow_for_rest_of_answer(self, now: float) -> None:
        """Waiting for an answer may have used up the time to find a lull, so give a little more, once."""
        until = self.terms.after(now, REST_OF_ANSWER_PATIENCE)
        was_slow = now - self.tracker.asked_at >= QUIET_MOMENT
        if was_slow and not self._waited_for_rest and until > (self._lull.give_up_at or 0):
            self._lull.give_up_at, self._waited_for_rest = until, True

    def _send_close_if_due(self, now: float) -> bool:
        due_at = max(self._lull.due_at, self._answer_due_at)
        if now < due_at:
            self.wake_at = due_at
        elif self.tracker.app.between_messages:
            self.out.to_client.append(close_frame(self.terms.settings.ws_close_code, masked=False))
            self._close_sent = True
            if self._answer_due_at > (self._ordered_at or 0):
                self.out.doubt = Doubt(
                    "a WebSocket whose last message had no answer", "raise DRAIN_WS_REPLY_WAIT"
                )
        return self._close_sent

    def _pass_on(self, data: bytes, now: float) -> None:
        if not self.out.finished:
            self.out.to_client.append(data)
            self.advance(now)

    def _give_up(self) -> None:
        client = self.tracker.client
        if client.between_frames and not client.close_begun:
            self.out.to_app.append(close_frame(self.terms.settings.ws_close_code, masked=True))
        self.out.forced |= not (client.closed and (self._close_sent or self.tracker.app.closed))
        self.out.finished = True
