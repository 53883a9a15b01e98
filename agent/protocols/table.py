"""The protocols, one row each. Nothing outside `protocols` names one.

A new protocol needs a tracker, a goodbye and a row that says how a connection comes to speak it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agent.base.pace import Pace
from agent.protocols.goodbye import Goodbye
from agent.protocols.handshake import Handshake
from agent.protocols.http1.goodbye import UNAVAILABLE, Http1Goodbye
from agent.protocols.http1.head import opens_with_request_line
from agent.protocols.http1.tracker import Http1
from agent.protocols.http2.goodbye import Http2Goodbye
from agent.protocols.http2.opening import may_be_settings, opens_with_preface
from agent.protocols.http2.tracker import Http2
from agent.protocols.opaque import OpaqueGoodbye
from agent.protocols.tracker import Context, Tracker
from agent.protocols.websocket.goodbye import WebSocketGoodbye
from agent.protocols.websocket.tracker import WebSocket


@dataclass(frozen=True)
class Opening:
    """How a protocol is recognised from the first bytes of a connection."""

    # Given all that the client has sent and how many of those bytes are new. None asks for more.
    matches: Callable[[bytes, int], bool | None]
    tracker: Callable[[Context], Tracker]
    # Whether the app may have sent these bytes before the client's. Without this, the client speaks first.
    allows_greeting: Callable[[bytes], bool] = lambda _: False


@dataclass(frozen=True)
class Upgrade:
    """How a protocol is reached by HTTP/1's `101 Switching Protocols`."""

    token: bytes  # the value of the response's Upgrade field, in lower case
    tracker: Callable[[Context, Handshake], Tracker]


@dataclass(frozen=True)
class Row:
    name: str  # as its tracker's `protocol` says, and as reports and metrics show it
    goodbye: type[Goodbye[Any]]
    pace: Pace = Pace.NEVER  # while its tracker says that it may never end
    has_requests: bool = True  # so they are counted, and the client can be told to make no more
    takes_turns: bool = False  # a client that speaks again has read all that it was sent
    refusal: bytes = b""  # what the client is sent when the app cannot be reached
    opening: Opening | None = None
    upgrade: Upgrade | None = None


def _upgraded(token: bytes, context: Context, handshake: Handshake) -> Tracker | None:
    for row in PROTOCOLS.values():
        if row.upgrade and row.upgrade.token == token:
            return row.upgrade.tracker(context, handshake)
    return None


PROTOCOLS: dict[str, Row] = {
    row.name: row
    for row in (
        Row(
            "http1",
            Http1Goodbye,
            Pace.STREAM,
            takes_turns=True,
            refusal=UNAVAILABLE,
            opening=Opening(opens_with_request_line, lambda context: Http1(context, _upgraded)),
        ),
        Row(
            "http2",
            Http2Goodbye,
            Pace.STREAM,
            opening=Opening(opens_with_preface, Http2, allows_greeting=may_be_settings),
            upgrade=Upgrade(
                b"h2c", lambda context, handshake: Http2.upgraded(context, handshake.unsent_body)
            ),
        ),
        Row(
            "websocket",
            WebSocketGoodbye,
            Pace.SOCKET,
            has_requests=False,
            upgrade=Upgrade(b"websocket", WebSocket.upgraded),
        ),
        Row("tcp", OpaqueGoodbye, Pace.OPAQUE, has_requests=False),
    )
}


def pace_of(tracker: Tracker) -> Pace:
    return PROTOCOLS[tracker.protocol].pace if tracker.may_never_end else Pace.NEVER
