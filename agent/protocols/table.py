"""The table of protocols. The relay, the report and the metrics know a protocol only by its row here.

A new protocol needs one file with a tracker and a goodbye, and a row with its name, its goodbye and either
an `opening` or an `upgrade`. `tests/protocols/toy.py` is a whole example.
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

    # This is given all that the client has sent, and how many of those bytes are new. It returns None if it
    # needs more bytes to decide.
    matches: Callable[[bytes, int], bool | None]
    tracker: Callable[[Context], Tracker]
    # This says whether the app may send these bytes before the client has spoken. By default it may not.
    allows_greeting: Callable[[bytes], bool] = lambda _: False


@dataclass(frozen=True)
class Upgrade:
    """How a protocol is reached by HTTP/1's `101 Switching Protocols`."""

    token: bytes  # the value of the response's Upgrade field, in lower case
    tracker: Callable[[Context, Handshake], Tracker]


@dataclass(frozen=True)
class Row:
    name: str  # It must equal the tracker's `protocol`. Reports and metrics show it.
    goodbye: type[Goodbye[Any]]
    opening: Opening | None = None
    upgrade: Upgrade | None = None
    # The defaults of the other fields suit a simple protocol of requests and answers.
    pace: Pace = Pace.NEVER  # With any other value, the goodbye also gets `end` and `last_call`.
    has_requests: bool = True  # Requests are counted in the metrics, and the goodbye gets `leave`.
    takes_turns: bool = False  # A client that sends again is known to have read all that it was sent.
    refusal: bytes = b""  # The client is sent these bytes if the app cannot be reached.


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
            pace=Pace.STREAM,
            takes_turns=True,
            refusal=UNAVAILABLE,
            opening=Opening(opens_with_request_line, lambda context: Http1(context, _upgraded)),
        ),
        Row(
            "http2",
            Http2Goodbye,
            pace=Pace.STREAM,
            opening=Opening(opens_with_preface, Http2, allows_greeting=may_be_settings),
            upgrade=Upgrade(
                b"h2c", lambda context, handshake: Http2.upgraded(context, handshake.unsent_body)
            ),
        ),
        Row(
            "websocket",
            WebSocketGoodbye,
            pace=Pace.SOCKET,
            has_requests=False,
            upgrade=Upgrade(b"websocket", WebSocket.upgraded),
        ),
        Row("tcp", OpaqueGoodbye, pace=Pace.OPAQUE, has_requests=False),
    )
}


def pace_of(tracker: Tracker) -> Pace:
    return PROTOCOLS[tracker.protocol].pace if tracker.may_never_end else Pace.NEVER
