"""The dialects, one row each. A new dialect needs a subclass of `Dialect` and a row here."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from agent.protocols.handshake import Handshake
from agent.protocols.tracker import LostTrack
from agent.protocols.websocket.dialects.dialect import Dialect
from agent.protocols.websocket.dialects.graphql import GraphQl
from agent.protocols.websocket.dialects.json_rpc import JsonRpc, opens_json_rpc
from agent.protocols.websocket.dialects.phoenix import Phoenix
from agent.protocols.websocket.dialects.signalr import SignalR, opens_signalr
from agent.protocols.websocket.dialects.socket_io import SocketIo


class Row(NamedTuple):
    """A dialect, and how a socket that speaks it is recognised."""

    dialect: type[Dialect]
    sub_protocols: tuple[bytes, ...] = ()  # The app chose one of these.
    query_parameter: bytes | None = None  # The request's query has a parameter of this name.
    first_message: Callable[[bytes], bool] | None = None  # The client's first message passes this test.


DIALECTS = (
    Row(GraphQl, sub_protocols=(b"graphql-transport-ws", b"graphql-ws")),
    Row(SocketIo, query_parameter=b"EIO"),
    Row(Phoenix, query_parameter=b"vsn"),
    Row(SignalR, first_message=opens_signalr),
    Row(JsonRpc, first_message=opens_json_rpc),
)

_find_sub_protocols = re.compile(rb"\n(?i:sec-websocket-protocol):[ \t]*(\S+)").findall
_find_parameter_names = re.compile(rb"[?&](\w+)=").findall


def dialect_of_handshake(handshake: Handshake) -> type[Dialect] | None:
    chosen = _find_sub_protocols(handshake.response_head)
    parameters = _find_parameter_names(handshake.request_head.partition(b"\n")[0])
    for row in DIALECTS:
        if row.query_parameter in parameters or any(name in row.sub_protocols for name in chosen):
            return row.dialect
    return None


def dialect_of_first_message(message: bytes) -> type[Dialect] | None:
    for row in DIALECTS:
        with suppress(LostTrack):
            if row.first_message and row.first_message(message):
                return row.dialect
    return None
