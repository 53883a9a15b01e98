"""What every dialect shares: the record of open calls.

A dialect reads each message and says what it does: it opens a call, ends one, or is a one-way message.
Heartbeats and subscriptions need no word. A dialect changes no byte, and keeps nothing of a message but its
id. When a message is not what it expects, it raises `LostTrack`, and the socket becomes unknown.

A call is named by its id and by the side that made it, since each side numbers its own calls.
"""

import math
from typing import ClassVar

from agent.protocols.tracker import LostTrack, Moment
from agent.protocols.websocket.turns import Turns

MAX_OPEN_CALLS = 1024
MAX_ID_LENGTH = 256
MAX_UNCERTAIN_CALLS = 8

CallName = tuple[bool, object]


class Dialect:
    __slots__ = (
        "_forgotten_at",
        "_misses_answers",
        "_moment",
        "_uncertain",
        "answered_at",
        "asked_at",
        "calls",
        "missed_start",
        "one_way",
        "pause",
    )
    name: ClassVar[str]  # This is how the log and `status` name the dialect.

    def __init__(self, moment: Moment) -> None:
        self.calls: dict[CallName, bool] = {}  # The value is False for a call that may have no end.
        self.one_way = Turns(moment.now)
        self.asked_at = self.answered_at = moment.now
        self.pause = 0.0  # This long passed between an answer and the latest call.
        self.missed_start = False  # If True, calls may have been made before the dialect could see them.
        self._uncertain: dict[CallName, float] = {}
        self._forgotten_at = -math.inf
        self._misses_answers = False
        self._moment = moment

    def read(self, message: bytes, from_client: bool, is_binary: bool) -> None:
        raise NotImplementedError

    def open_call(self, by_client: bool, call_id: object, *, must_end: bool = True) -> None:
        """Record a call. Pass `must_end=False` for one that may turn out to be an endless stream."""
        if self._misses_answers and must_end:
            self.open_uncertain_call(call_id)
            return
        name, calls = _name(by_client, call_id), self.calls
        if name in calls or len(calls) >= MAX_OPEN_CALLS:
            raise LostTrack
        calls[name] = must_end
        now = self.asked_at = self._moment.now
        self.pause = now - self.answered_at

    def open_uncertain_call(self, call_id: object) -> None:
        """Record a client's message that the app is free not to answer.

        Such messages pile up, so only the latest few are remembered by id, and the others by their time.
        """
        uncertain = self._uncertain
        now = self.asked_at = uncertain[_name(True, call_id)] = self._moment.now
        self.pause = now - self.answered_at
        if len(uncertain) > MAX_UNCERTAIN_CALLS:
            self._forgotten_at = max(self._forgotten_at, uncertain.pop(next(iter(uncertain))))

    def end_call(self, by_client: bool, call_id: object) -> None:
        """End a call if it is open. Subscriptions get answers too, so an unknown id is no surprise."""
        name = _name(by_client, call_id)
        record = self.calls if name in self.calls else self._uncertain
        if record.pop(name, None) is not None:
            self.answered_at = self._moment.now
            if not record:
                record.clear()  # This frees the dict's table, which an idle socket would otherwise keep.

    def miss_answers(self) -> None:
        """Go on with the client's messages alone. Any call may then have been answered, or not."""
        self._misses_answers = True
        self.one_way.lose_order()
        if any(self.calls.values()):
            self._forgotten_at = self._moment.now
            self.calls = {name: False for name, must_end in self.calls.items() if not must_end}

    def note_one_way(self, from_client: bool) -> None:
        if from_client:
            self.one_way.client_sent(1, self._moment.now)
        else:
            self.one_way.app_sent(1, self._moment.now)

    @property
    def last_uncertain_call_at(self) -> float:
        return max([self._forgotten_at, *self._uncertain.values()])


def _name(by_client: bool, call_id: object) -> CallName:
    if type(call_id) is int:
        if call_id.bit_length() <= MAX_ID_LENGTH:
            return by_client, call_id
    elif isinstance(call_id, (str, bytes)) and len(call_id) <= MAX_ID_LENGTH:
        return by_client, call_id
    raise LostTrack
