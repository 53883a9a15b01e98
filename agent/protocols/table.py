"""The protocols, one row each. Nothing outside `protocols` names one."""

from dataclasses import dataclass
from typing import Any

from agent.base.pace import Pace
from agent.protocols.goodbye import Goodbye
from agent.protocols.http1.goodbye import UNAVAILABLE, Http1Goodbye
from agent.protocols.http2.goodbye import Http2Goodbye
from agent.protocols.opaque import OpaqueGoodbye
from agent.protocols.tracker import Tracker
from agent.protocols.websocket.goodbye import WebSocketGoodbye


@dataclass(frozen=True)
class Row:
    name: str
    goodbye: type[Goodbye[Any]]
    pace: Pace  # while its tracker says that it may never end
    has_requests: bool = False  # so they are counted, and the client can be told to make no more
    refusal: bytes = b""  # what the client is sent when the app cannot be reached


PROTOCOLS = {
    row.name: row
    for row in (
        Row("http1", Http1Goodbye, Pace.STREAM, has_requests=True, refusal=UNAVAILABLE),
        Row("http2", Http2Goodbye, Pace.STREAM, has_requests=True),
        Row("websocket", WebSocketGoodbye, Pace.SOCKET),
        Row("tcp", OpaqueGoodbye, Pace.OPAQUE),
    )
}


def pace_of(tracker: Tracker) -> Pace:
    return PROTOCOLS[tracker.protocol].pace if tracker.may_never_end else Pace.NEVER
