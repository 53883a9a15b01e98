"""Closes a WebSocket so that both sides see a whole closing handshake.

The client gets our Close, between two of the app's messages. Its answer goes on to the app, which takes it
for the start of a handshake. The app's own answer is dropped, as is all that it sends after our Close.

    WATCHING ──end──▶ WAITING ──the Close is due──▶ CLOSE_SENT ───┐
        ▲──────stay──────┘│                                       ├──▶ finished
                          └──a peer sends a Close──▶ PEER_CLOSING ┘

While it is WAITING, a `Timing` says when the Close is due. The last two stages finish when both peers have
sent a Close, or after `CLOSE_PATIENCE`, and cannot be taken back.
"""

import math
from enum import Enum, auto

from agent.base.pace import Turn
from agent.protocols.goodbye import Goodbye, Output, QuietMoment, Terms
from agent.protocols.websocket.frames import close_frame
from agent.protocols.websocket.timing import EvidenceWait, ReplyWait, Timing, evidence_at
from agent.protocols.websocket.tracker import WebSocket

CLOSE_PATIENCE = 2.0


class Stage(Enum):
    WATCHING = auto()
    WAITING = auto()
    CLOSE_SENT = auto()
    PEER_CLOSING = auto()


class WebSocketGoodbye(Goodbye[WebSocket]):
    _timing: Timing  # It is set on leaving WATCHING.

    def __init__(self, tracker: WebSocket, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._stage = Stage.WATCHING
        self._quiet = QuietMoment()
        self._handshake_began_at = self._give_up_at = math.inf

    @property
    def is_passive(self) -> bool:
        return self._stage is Stage.WATCHING

    def is_left_to_app(self, now: float, last_chance: bool) -> bool:
        settings, dialect = self.terms.settings, self.tracker.dialect
        if not settings.ws_handover or settings.ws_reply_wait != "auto" or self._stage is Stage.CLOSE_SENT:
            return False
        if last_chance or self._stage is Stage.PEER_CLOSING:
            return True
        # A call that is sure to be answered is waited for, since the stop signal might interrupt it.
        is_working = dialect is not None and any(dialect.calls.values())
        return not is_working and now < evidence_at(self.tracker, self.terms)

    def from_client(self, data: bytes, now: float) -> None:
        if self.out.finished:
            return
        self._quiet.last_byte_at = now
        before = self.tracker.client.messages
        self.tracker.from_client(data)
        self.out.to_app.append(data)
        if self._stage is Stage.CLOSE_SENT and self.tracker.client.messages != before:
            self._timing.note_late_message(self.out)

    def from_app(self, data: bytes, now: float) -> None:
        self._quiet.last_byte_at = now
        while data and self._stage is Stage.WAITING:
            end = self._timing.take_from_app(data, now)
            self.out.to_client.append(data[:end])
            data = data[end:]
            self.advance(now)
        before = self.tracker.app.messages
        self.tracker.from_app(data)
        if self._stage is Stage.CLOSE_SENT:
            self.out.undelivered += self.tracker.app.messages - before
        elif not self.out.finished:
            self.out.to_client.append(data)

    def end(self, now: float) -> None:
        self._begin_waiting(now)
        if self._stage is Stage.WAITING:
            self._timing.take_turn(self.out, now)

    def last_call(self, now: float) -> None:
        self._begin_waiting(now)
        self._timing.last_call(now)
        self.out.turn = Turn.TAKEN

    def stay(self) -> None:
        if self._stage in (Stage.WATCHING, Stage.WAITING):
            self._stage, self._quiet, self.out.turn = Stage.WATCHING, QuietMoment(), Turn.TAKEN

    def advance(self, now: float) -> None:
        self.wake_at = math.inf
        if self._stage is Stage.WAITING:
            self._wait_to_close(now)
        if self._stage in (Stage.CLOSE_SENT, Stage.PEER_CLOSING) and not self.out.finished:
            self._wait_for_handshake(now)

    def client_ended(self) -> None:
        if self._stage is Stage.CLOSE_SENT and not self.tracker.client.closed and not self.out.finished:
            self._give_up()

    def app_ended(self, cuts: bool) -> None:
        super().app_ended(cuts and self._stage is not Stage.CLOSE_SENT)

    def _begin_waiting(self, now: float) -> None:
        if self._stage is not Stage.WATCHING:
            return
        self._stage = Stage.WAITING
        reply_wait = self.terms.settings.ws_reply_wait
        if reply_wait == "auto":
            self._timing = EvidenceWait(self.tracker, self.terms, self._quiet, now)
        else:
            self._timing = ReplyWait(self.tracker, self.terms, self._quiet, now, reply_wait)

    def _wait_to_close(self, now: float) -> None:
        client, app = self.tracker.client, self.tracker.app
        if app.close_begun or client.close_begun:
            self._begin_handshake(Stage.PEER_CLOSING, now)
        elif now < (due_at := self._timing.due_at(now)):
            self.wake_at = due_at
        elif not self._timing.has_turn(now):
            self.out.turn = Turn.WANTED
        elif app.between_messages:
            self.out.to_client.append(close_frame(self.terms.settings.ws_close_code, masked=False))
            self._timing.note_close(self.out, now)
            self._begin_handshake(Stage.CLOSE_SENT, now)

    def _begin_handshake(self, stage: Stage, now: float) -> None:
        self._stage, self._handshake_began_at, self.out.turn = stage, now, Turn.TAKEN
        self._give_up_at = self.terms.after(now, CLOSE_PATIENCE)

    def _wait_for_handshake(self, now: float) -> None:
        client, app = self.tracker.client, self.tracker.app
        self.out.awaits_reply = self._stage is Stage.CLOSE_SENT and not client.closed
        if not client.closed:  # It cannot answer a Close that is still queued behind other messages.
            self._give_up_at = self.after_delivery(self._handshake_began_at, CLOSE_PATIENCE)
        if client.closed and app.closed:
            self.out.finished = True
        elif now >= self._give_up_at:
            self._give_up()
        else:
            self.wake_at = self._give_up_at

    def _give_up(self) -> None:
        client = self.tracker.client
        if client.between_frames and not client.close_begun:
            self.out.to_app.append(close_frame(self.terms.settings.ws_close_code, masked=True))
        self.out.forced |= not (
            client.closed and (self._stage is Stage.CLOSE_SENT or self.tracker.app.closed)
        )
        self.out.finished = True
