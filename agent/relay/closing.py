"""The link between a client and the app, from accepting to closing. It has no I/O and no clock.

An event and the time go in, and actions come out. Each state has one deadline, and reaching it is the
event TIMEOUT. An event that a state has no rule for is ignored: sockets report things late, and twice.
The one exception is the client's FIN, which is remembered until a state has a use for it.
"""

import math
from enum import Flag, StrEnum, auto

HANDSHAKE_PATIENCE = 10.0
DIAL_PATIENCE = 130.0  # a little more than the kernel's own
# Closing with unread input sends a reset, which can destroy a response that the client has yet to read.
LINGER = 1.0
FLUSH_POLL = 0.02


class State(StrEnum):
    WAITING = auto()  # for the client's TLS handshake, or for the app while connections are held
    DIALLING = auto()
    OPEN = auto()
    HALF_OPEN_TO_CLIENT = auto()  # the client has sent its FIN, and the app may still answer
    HALF_OPEN_TO_APP = auto()  # the app has sent its FIN, and may still be reading
    LINGERING = auto()  # the client will be sent nothing more, and has a moment to close
    FLUSHING = auto()  # until the client has taken all that it was sent
    REFUSING = auto()  # there is no app, and the client's first bytes will show how to say so
    CLOSED = auto()


class Event(StrEnum):
    ADMITTED = auto()
    HELD = auto()
    CONNECTED = auto()
    UNREACHABLE = auto()
    RECOGNISED = auto()  # the client's protocol is known
    CLIENT_ENDED = auto()
    CLIENT_RESET = auto()
    CLIENT_DEAF = auto()  # a write to it has failed
    FINISHED = auto()  # by the app, or by a goodbye
    APP_HALF_CLOSED = auto()  # which only an unknown protocol can mean
    ABORTED = auto()  # finished, but a FIN would pass for a proper end
    FLUSHED = auto()
    TIMEOUT = auto()
    CUT = auto()


class Action(StrEnum):
    DIAL = auto()
    ABANDON_APP = auto()  # stop dialling, and drop what waits for it
    REFUSE = auto()
    SEND_APP_FIN = auto()
    SEND_CLIENT_FIN = auto()
    CHECK_FLUSHED = auto()
    CLOSE = auto()


class Outcome(Flag):
    """Marks are only ever added."""

    GRACEFUL = 0
    FORCED = auto()  # something was cut or refused
    BY_RESET = auto()  # and not by a FIN


S, E, A = State, Event, Action
_Rule = tuple[State, *tuple[Action, ...]]

_GONE: dict[Event, _Rule] = dict.fromkeys((E.CLIENT_RESET, E.CUT), (S.CLOSED, A.CLOSE))
_OVER: dict[Event, _Rule] = {
    E.FINISHED: (S.LINGERING, A.SEND_CLIENT_FIN),
    E.ABORTED: (S.FLUSHING, A.CHECK_FLUSHED),
}
_OVER_UNDIALLED: dict[Event, _Rule] = {
    event: (rule[0], A.ABANDON_APP, *rule[1:]) for event, rule in _OVER.items()
}
_REFUSED: _Rule = (S.LINGERING, A.REFUSE, A.SEND_CLIENT_FIN)
_BOTH_ENDED: _Rule = (S.FLUSHING, A.SEND_CLIENT_FIN, A.CHECK_FLUSHED)

_RULES: dict[State, dict[Event, _Rule]] = {
    S.WAITING: {
        **_GONE,
        **_OVER_UNDIALLED,
        E.ADMITTED: (S.DIALLING, A.DIAL),
        E.HELD: (S.WAITING,),
        E.UNREACHABLE: (S.REFUSING, A.ABANDON_APP),
        E.CLIENT_ENDED: (S.CLOSED, A.CLOSE),  # it has given up, so its request must never reach the app
        E.TIMEOUT: (S.CLOSED, A.CLOSE),
    },
    S.DIALLING: {
        **_GONE,
        **_OVER_UNDIALLED,
        E.CONNECTED: (S.OPEN,),
        E.HELD: (S.WAITING,),
        E.UNREACHABLE: (S.REFUSING, A.ABANDON_APP),
        E.TIMEOUT: (S.REFUSING, A.ABANDON_APP),
    },
    S.OPEN: {
        **_GONE,
        **_OVER,
        E.CLIENT_ENDED: (S.HALF_OPEN_TO_CLIENT, A.SEND_APP_FIN),
        E.CLIENT_DEAF: (S.LINGERING,),
        E.APP_HALF_CLOSED: (S.HALF_OPEN_TO_APP, A.SEND_CLIENT_FIN),
    },
    S.HALF_OPEN_TO_CLIENT: {
        **_GONE,
        **_OVER,
        E.CLIENT_DEAF: (S.CLOSED, A.CLOSE),
        E.FINISHED: _BOTH_ENDED,
        E.APP_HALF_CLOSED: _BOTH_ENDED,
    },
    S.HALF_OPEN_TO_APP: {
        **_GONE,
        E.CLIENT_ENDED: (S.FLUSHING, A.SEND_APP_FIN, A.CHECK_FLUSHED),
        E.CLIENT_DEAF: (S.LINGERING,),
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
        E.CLIENT_DEAF: (S.CLOSED, A.CLOSE),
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
_PATIENCE = dict.fromkeys(State, math.inf) | {
    S.WAITING: HANDSHAKE_PATIENCE,
    S.DIALLING: DIAL_PATIENCE,
    S.LINGERING: LINGER,
    S.FLUSHING: FLUSH_POLL,
    S.REFUSING: LINGER,
}
# The client has been sent all that it will get.
FINISHED = frozenset((S.HALF_OPEN_TO_APP, S.LINGERING, S.FLUSHING, S.CLOSED))

_CLIENT_ENDED, _ABORTED, _REFUSING, _FLUSHING = E.CLIENT_ENDED, E.ABORTED, S.REFUSING, S.FLUSHING


class Link:
    __slots__ = ("_client_ended", "deadline", "outcome", "state")

    def __init__(self, now: float) -> None:
        self.state = State.WAITING
        self.deadline = now + HANDSHAKE_PATIENCE
        self.outcome = Outcome.GRACEFUL
        self._client_ended = False

    def on(self, event: Event, now: float) -> tuple[Action, ...]:
        self._client_ended |= event is _CLIENT_ENDED
        if (rule := _RULES[self.state].get(event)) is None:
            return ()
        self.state = state = rule[0]
        self.deadline = now + _PATIENCE[state]
        if state is _REFUSING:
            self.outcome |= Outcome.FORCED
        elif event is _ABORTED and state is _FLUSHING:
            self.outcome |= Outcome.BY_RESET
        if self._client_ended and event is not _CLIENT_ENDED:
            return rule[1:] + self.on(_CLIENT_ENDED, now)
        return rule[1:]

    def wait_until(self, time: float) -> None:
        """Move the deadline of a state that has one."""
        if self.deadline < math.inf:
            self.deadline = time

    def worsen(self, marks: Outcome) -> None:
        self.outcome |= marks
