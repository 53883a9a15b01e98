"""The states of a connection, from accepting to closing, as a table. It has no I/O and no clock.

The usual life is WAITING, CONNECTING, OPEN, LINGERING, FLUSHING, CLOSED. Closing takes two states because
a socket that is closed with unread input sends a reset, which can destroy a response that the client has
yet to read. So the agent sends a FIN, lingers until the client's own, and waits for its last bytes to go.

An event and the time go in, and actions come out. Each state has one deadline, and reaching it is the
event TIMEOUT. An event that a state has no rule for is ignored: sockets report things late, and twice.
The one exception is the client's FIN, which is remembered until a state has a use for it.
"""

import math
from enum import Flag, StrEnum, auto

HANDSHAKE_TIMEOUT = 10.0
CONNECT_TIMEOUT = 130.0  # This is a little more than the kernel's own limit.
LINGER = 1.0
FLUSH_POLL = 0.02


class State(StrEnum):
    WAITING = auto()  # The client is in its TLS handshake, or is held until the app is back.
    CONNECTING = auto()
    OPEN = auto()
    HALF_OPEN_TO_CLIENT = auto()  # The client has sent its FIN, and the app may still answer.
    HALF_OPEN_TO_APP = auto()  # The app has sent its FIN, and may still be reading.
    LINGERING = auto()  # The client will be sent nothing more, and has a moment to close.
    FLUSHING = auto()  # The client has not yet taken all that it was sent.
    REFUSING = auto()  # There is no app. The client's first bytes will show whether it understands a 503.
    CLOSED = auto()


class Event(StrEnum):
    ADMITTED = auto()
    HELD = auto()
    CONNECTED = auto()
    UNREACHABLE = auto()
    RECOGNISED = auto()  # The client's protocol is now known.
    CLIENT_ENDED = auto()
    CLIENT_RESET = auto()
    CLIENT_WRITE_FAILED = auto()
    FINISHED = auto()  # The app or a goodbye has nothing more for the client.
    APP_HALF_CLOSED = auto()  # The app sent a FIN on raw TCP, where it may still want to read.
    ABORTED = auto()  # A message was cut short, and a FIN would make it look whole.
    FLUSHED = auto()
    TIMEOUT = auto()
    CUT = auto()


class Action(StrEnum):
    CONNECT = auto()
    ABANDON_APP = auto()  # Stop connecting, and drop the bytes that wait for the app.
    REFUSE = auto()
    SEND_APP_FIN = auto()
    SEND_CLIENT_FIN = auto()
    CHECK_FLUSHED = auto()
    CLOSE = auto()


class Outcome(Flag):
    """How the connection ends. Flags are only ever added."""

    GRACEFUL = 0
    FORCED = auto()  # Something was cut or refused.
    BY_RESET = auto()  # The client gets a reset instead of a FIN.


S, E, A = State, Event, Action
_Rule = tuple[State, *tuple[Action, ...]]  # A rule gives the next state, and then the actions.

_GONE: dict[Event, _Rule] = dict.fromkeys((E.CLIENT_RESET, E.CUT), (S.CLOSED, A.CLOSE))
_OVER: dict[Event, _Rule] = {
    E.FINISHED: (S.LINGERING, A.SEND_CLIENT_FIN),
    E.ABORTED: (S.FLUSHING, A.CHECK_FLUSHED),
}
_OVER_UNCONNECTED: dict[Event, _Rule] = {
    event: (rule[0], A.ABANDON_APP, *rule[1:]) for event, rule in _OVER.items()
}
_REFUSED: _Rule = (S.LINGERING, A.REFUSE, A.SEND_CLIENT_FIN)
_BOTH_ENDED: _Rule = (S.FLUSHING, A.SEND_CLIENT_FIN, A.CHECK_FLUSHED)

_RULES: dict[State, dict[Event, _Rule]] = {
    S.WAITING: {
        **_GONE,
        **_OVER_UNCONNECTED,
        E.ADMITTED: (S.CONNECTING, A.CONNECT),
        E.HELD: (S.WAITING,),
        E.UNREACHABLE: (S.REFUSING, A.ABANDON_APP),
        E.CLIENT_ENDED: (S.CLOSED, A.CLOSE),  # It gave up, so its request must never reach the app.
        E.TIMEOUT: (S.CLOSED, A.CLOSE),
    },
    S.CONNECTING: {
        **_GONE,
        **_OVER_UNCONNECTED,
        E.CONNECTED: (S.OPEN,),
        E.HELD: (S.WAITING,),
        E.UNREACHABLE: (S.REFUSING, A.ABANDON_APP),
        E.TIMEOUT: (S.REFUSING, A.ABANDON_APP),
    },
    S.OPEN: {
        **_GONE,
        **_OVER,
        E.CLIENT_ENDED: (S.HALF_OPEN_TO_CLIENT, A.SEND_APP_FIN),
        E.CLIENT_WRITE_FAILED: (S.LINGERING,),
        E.APP_HALF_CLOSED: (S.HALF_OPEN_TO_APP, A.SEND_CLIENT_FIN),
    },
    S.HALF_OPEN_TO_CLIENT: {
        **_GONE,
        **_OVER,
        E.CLIENT_WRITE_FAILED: (S.CLOSED, A.CLOSE),
        E.FINISHED: _BOTH_ENDED,
        E.APP_HALF_CLOSED: _BOTH_ENDED,
    },
    S.HALF_OPEN_TO_APP: {
        **_GONE,
        E.CLIENT_ENDED: (S.FLUSHING, A.SEND_APP_FIN, A.CHECK_FLUSHED),
        E.CLIENT_WRITE_FAILED: (S.LINGERING,),
        E.FINISHED: (S.LINGERING,),
        E.ABORTED: (S.LINGERING,),
    },
    S.LINGERING: {
        **_GONE,
        E.CLIENT_ENDED: (S.FLUSHING, A.CHECK_FLUSHED),
        E.TIMEOUT: (S.FLUSHING, A.CHECK_FLUSHED),
    },
    S.FLUSHING: {
        **_GONE,
        E.FLUSHED: (S.CLOSED, A.CLOSE),
        E.CLIENT_WRITE_FAILED: (S.CLOSED, A.CLOSE),
        E.TIMEOUT: (S.FLUSHING, A.CHECK_FLUSHED),
    },
    S.REFUSING: {
        **_GONE,
        **_OVER,
        E.RECOGNISED: _REFUSED,
        E.TIMEOUT: _REFUSED,
        E.CLIENT_ENDED: (S.FLUSHING, A.REFUSE, A.SEND_CLIENT_FIN, A.CHECK_FLUSHED),
    },
    S.CLOSED: {},
}
_TIMEOUTS = dict.fromkeys(State, math.inf) | {
    S.WAITING: HANDSHAKE_TIMEOUT,
    S.CONNECTING: CONNECT_TIMEOUT,
    S.LINGERING: LINGER,
    S.FLUSHING: FLUSH_POLL,
    S.REFUSING: LINGER,
}
# In these states the client has been sent all that it will get.
FINISHED = frozenset((S.HALF_OPEN_TO_APP, S.LINGERING, S.FLUSHING, S.CLOSED))

# Every connection takes five steps through the table, so all that a step needs is worked out beforehand.
_Step = tuple[State, float, Outcome | None, tuple[Action, ...]]
_CLIENT_ENDED, _WAITING, _GRACEFUL = E.CLIENT_ENDED, S.WAITING, Outcome.GRACEFUL


def _step(event: Event, state: State, *actions: Action) -> _Step:
    by_reset = Outcome.BY_RESET if event is E.ABORTED and state is S.FLUSHING else None
    return state, _TIMEOUTS[state], Outcome.FORCED if state is S.REFUSING else by_reset, actions


_STEPS = {state: {e: _step(e, *rule) for e, rule in rules.items()} for state, rules in _RULES.items()}


class Link:
    """Holds one connection's place in the table."""

    __slots__ = ("_client_ended", "deadline", "outcome", "state")

    def __init__(self, now: float) -> None:
        self.state = _WAITING
        self.deadline = now + HANDSHAKE_TIMEOUT
        self.outcome = _GRACEFUL
        self._client_ended = False

    def on(self, event: Event, now: float) -> tuple[Action, ...]:
        if event is _CLIENT_ENDED:
            self._client_ended = True
        if (step := _STEPS[self.state].get(event)) is None:
            return ()
        self.state, timeout, marks, actions = step
        self.deadline = now + timeout
        if marks is not None:
            self.outcome |= marks
        if self._client_ended and event is not _CLIENT_ENDED and _CLIENT_ENDED in _STEPS[self.state]:
            return actions + self.on(_CLIENT_ENDED, now)
        return actions

    def wait_until(self, time: float) -> None:
        """Move the deadline of a state that has one."""
        if self.deadline < math.inf:
            self.deadline = time

    def worsen(self, marks: Outcome) -> None:
        self.outcome |= marks
