"""Judges from the order of messages alone whether a client may be waiting for an answer.

This is all that can be known of a socket with no known dialect. In a known dialect it judges the one-way
messages, which have no id, because an app may answer one of those with an event of its own.

Three things are evidence that the client is not waiting:

- It has sent nothing for a long time, or ever.
- The two sides take strict turns, and the last message has its answer. One message from the app that nobody
  asked for rules this out for good, since from then on any message may be news and not the answer.
- The client has sent many messages, over a long time, and the app has answered none.
"""

import math

STRICT_EXCHANGES = 3
MANY_MESSAGES = 10


class Turns:
    __slots__ = (
        "_answers",
        "_first_asked_at",
        "_is_orderly",
        "_questions",
        "_strict_exchanges",
        "answered_at",
        "asked_at",
        "client_spoke_last",
        "pause",
    )

    def __init__(self, now: float) -> None:
        self.asked_at = self._first_asked_at = -math.inf
        self.answered_at = now  # This is when the app last caught up with the client.
        self.pause = 0.0  # The client let this long pass between an answer and its latest message.
        self.client_spoke_last = False
        self._questions = self._answers = self._strict_exchanges = 0
        self._is_orderly = True

    @classmethod
    def after_confusion(cls, now: float) -> "Turns":
        """Start in the middle of a conversation, in which any number of calls may be open."""
        turns = cls(now)
        turns.asked_at, turns._is_orderly, turns._questions, turns._answers = now, False, 1, 2
        return turns

    def lose_order(self) -> None:
        """Note that from now on any of the app's messages may be news, as from a feed."""
        self._is_orderly, self._answers = False, self._answers + 2

    def client_sent(self, count: int, now: float) -> None:
        if not self._questions:
            # An app may greet its client once. More than that is a feed.
            self._is_orderly, self._answers, self._first_asked_at = self._answers <= 1, 0, now
        is_in_turn = count == 1 and self._questions == self._answers
        self._strict_exchanges = self._strict_exchanges + 1 if is_in_turn else 0
        self._questions += count
        self.asked_at, self.pause, self.client_spoke_last = now, now - self.answered_at, True

    def app_sent(self, count: int, now: float) -> None:
        self._answers += count
        self.client_spoke_last = False
        if self._answers > self._questions:
            self._is_orderly = False
        elif self._answers == self._questions:
            self.answered_at = now

    @property
    def are_strict(self) -> bool:
        return self._is_orderly and self._strict_exchanges >= STRICT_EXCHANGES

    def settled_at(self, long_time: float) -> float:
        """Return the time from which there is evidence, if nothing more is sent."""
        if self.are_strict and self._questions == self._answers:
            return -math.inf
        is_never_answered = not self._answers and self._questions >= MANY_MESSAGES
        # A burst of slow calls has no answers either, so the messages must be spread over some time.
        if is_never_answered and self.asked_at - self._first_asked_at >= long_time / 2:
            return -math.inf
        return self.asked_at + long_time
