"""Tracks a WebSocket: where its messages end, and whether its client may be waiting for an answer.

Frames are always followed. Messages are read only while the socket may speak a known dialect, which the
handshake or the client's first message decides. Any other socket is judged by its `Turns`, and so is one
whose dialect meets something that it does not expect.

The app's messages are the first to outgrow the budget for inflating, since feeds are long. The dialect then
goes on with the client's, which still show when the last call was made.
"""

import math
import re
import sys
from copy import copy

from agent.protocols.handshake import Handshake
from agent.protocols.tracker import Context, LostTrack, Opaque, Tracker
from agent.protocols.websocket.dialects.dialect import Dialect
from agent.protocols.websocket.dialects.table import dialect_of_first_message, dialect_of_handshake
from agent.protocols.websocket.frames import FrameReader
from agent.protocols.websocket.inflater import Inflater, PastBudget
from agent.protocols.websocket.messages import MessageReader
from agent.protocols.websocket.turns import Turns

LONGEST_ROUND_TRIP = 0.15

_find_extensions = re.compile(rb"\nsec-websocket-extensions:([^\n]*)").findall


class WebSocket(Tracker):
    __slots__ = (
        "_app_messages",
        "_app_messages_when_asked",
        "_client_messages",
        "_note_limit",
        "app",
        "asked_at",
        "client",
        "dialect",
        "moment",
        "opened_at",
        "round_trip",
        "turns",
    )
    protocol = "websocket"

    def __init__(self, context: Context, handshake: Handshake) -> None:
        moment = self.moment = context.moment
        self._note_limit = context.note_limit
        self.opened_at = moment.now
        self.round_trip = 0.0
        self.client = FrameReader()
        self.app = FrameReader()
        self.asked_at = -math.inf  # This is when the client last sent a message, or part of one.
        self._app_messages_when_asked = -1
        dialect = dialect_of_handshake(handshake)
        self.dialect: Dialect | None = dialect(moment) if dialect else None
        self.turns = self.dialect.one_way if self.dialect else Turns(moment.now)
        extensions = b",".join(_find_extensions(handshake.response_head.lower()))
        # Both readers are dropped once the socket is known to have no dialect.
        self._client_messages: MessageReader | None = _reader(extensions, from_client=True)
        self._app_messages: MessageReader | None = _reader(extensions, from_client=False)

    @classmethod
    def upgraded(cls, context: Context, handshake: Handshake) -> Tracker:
        return Opaque() if handshake.unsent_body else cls(context, handshake)

    def from_client(self, data: bytes) -> None:
        client = self.client
        before, was_in_message, whole = client.messages, client.in_message, 0
        if reader := self._client_messages:
            # Most clients send as soon as the handshake reaches them, so this measures the round trip.
            if not before:
                self.round_trip = min(self.moment.now - self.opened_at, LONGEST_ROUND_TRIP)
            try:
                whole = reader.feed(data, self.dialect.read if self.dialect else self._read_first_messages)
            except LostTrack as lost:
                self._stop_reading(lost, from_client=True)
        if whole:  # The reader has found where these messages end, so their frames need no second pass.
            client.messages += whole
        else:
            client.feed(data)
        if client.messages != before or was_in_message or client.in_message:
            self.asked_at, self._app_messages_when_asked = self.moment.now, self.app.messages
        if not self.dialect and client.messages != before:
            self.turns.client_sent(client.messages - before, self.moment.now)

    def from_app(self, data: bytes) -> None:
        app = self.app
        if (dialect := self.dialect) and (reader := self._app_messages):
            try:
                if whole := reader.feed(data, dialect.read):
                    app.messages += whole
                    return
            except LostTrack as lost:
                self._stop_reading(lost, from_client=False)
            app.feed(data)
            return
        before = app.messages
        app.feed(data)
        if app.messages != before:
            self.turns.app_sent(app.messages - before, self.moment.now)

    def from_app_until(self, data: bytes, stop_after: int) -> int:
        """Track `data` until the app has sent `stop_after` whole messages. Return how much was tracked."""
        end = len(data) if stop_after == sys.maxsize else copy(self.app).feed(data, stop_after)
        self.from_app(data[:end])
        return end

    def skippable(self, from_client: bool) -> int:
        if reader := self._reader_in_use(from_client):
            return reader.skippable
        return (self.client if from_client else self.app).remaining

    def skip(self, from_client: bool, count: int) -> None:
        if from_client and self.client.in_message:
            self.asked_at, self._app_messages_when_asked = self.moment.now, self.app.messages
        (self.client if from_client else self.app).skip(count)
        if reader := self._reader_in_use(from_client):
            reader.skip(count)

    @property
    def client_spoke_last(self) -> bool:
        """Only messages count. Pings and pongs neither ask nor answer anything."""
        return self.app.messages == self._app_messages_when_asked

    @property
    def unfinished(self) -> bool:
        return not (self.app.close_begun or self.client.close_begun)

    @property
    def waiting_for(self) -> str:
        if not (dialect := self.dialect):
            return "a WebSocket of no known dialect may be waiting for an answer"
        if count := len(dialect.calls):
            return f"{count} {dialect.name} {'call is' if count == 1 else 'calls are'} open"
        return f"a {dialect.name} client was active a moment ago, and may be waiting for an answer"

    def _reader_in_use(self, from_client: bool) -> MessageReader | None:
        if from_client:
            return self._client_messages
        return self._app_messages if self.dialect else None

    def _read_first_messages(self, message: bytes, from_client: bool, is_binary: bool) -> None:
        if not self.dialect:
            # The client's first message names the dialect. Until then the app's messages are skipped, which
            # saves CPU on a socket that only pushes. Reading them cannot begin in the middle of one.
            if not (self.app.between_messages and (dialect := dialect_of_first_message(message))):
                raise LostTrack
            self.dialect = dialect(self.moment)
            self.dialect.missed_start = self.app.messages > 0
            self.turns = self.dialect.one_way
        self.dialect.read(message, from_client, is_binary)

    def _stop_reading(self, lost: LostTrack, from_client: bool) -> None:
        if isinstance(lost, PastBudget):
            self._note_limit("compressed_websockets")
            if self.dialect and not from_client:
                self._app_messages = None
                self.dialect.miss_answers()
                return
        if self.dialect:
            self.turns = Turns.after_confusion(self.moment.now)
        self.dialect = self._client_messages = self._app_messages = None


def _reader(extensions: bytes, *, from_client: bool) -> MessageReader:
    inflater = None
    if b"permessage-deflate" in extensions:
        no_history = b"client_no_context_takeover" if from_client else b"server_no_context_takeover"
        inflater = Inflater(shares_history=no_history not in extensions)
    return MessageReader(inflater, from_client=from_client)
