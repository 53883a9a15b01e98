"""Phoenix channels, which LiveView and Supabase Realtime use too.

Every push from the client has a `ref`, and a `phx_reply` with that `ref` answers it. A join is always
answered. Whether any other push is answered is up to the app, and nothing in the message says.

Version 2 sends `[join_ref, ref, topic, event, payload]`, or the same fields in a binary message.
Version 1 sends an object.
"""

import re

from agent.protocols.tracker import LostTrack
from agent.protocols.websocket.dialects.dialect import Dialect
from agent.protocols.websocket.dialects.json_text import Members, members_of

_BINARY_PUSH, _BINARY_REPLY, _BINARY_BROADCAST = range(3)
# A binary push or reply begins with one byte for its kind, and one for the length of each of four fields.
_BINARY_HEADER_BYTES = 5
_match_array = re.compile(
    rb'\[\s*+(?:null|"?[\w-]*+"?),\s*+(?:null|"?([\w-]++)"?),\s*+"((?:[^"\\]++|\\.)*+)",\s*+"((?:[^"\\]++|\\.)*+)",'
).match


class Phoenix(Dialect):
    __slots__ = ()
    name = "Phoenix"

    def read(self, message: bytes, from_client: bool, is_binary: bool) -> None:
        if is_binary:
            ref, topic, event = _binary_fields(message, from_client)
        elif array := _match_array(message):
            ref, topic, event = array.groups()
        else:
            ref, topic, event = _object_fields(message)
        if not ref or not (from_client or event == b"phx_reply"):
            self.note_one_way(from_client)
        elif not from_client:
            self.end_call(True, ref)
        elif event == b"phx_join":
            self.open_call(True, ref)
        elif event != b"phx_leave" and topic != b"phoenix":  # Heartbeats have that topic.
            self.open_uncertain_call(ref)


def _binary_fields(message: bytes, from_client: bool) -> tuple[bytes, bytes, bytes]:
    kind = message[0] if len(message) >= _BINARY_HEADER_BYTES else None
    if kind == (_BINARY_PUSH if from_client else _BINARY_REPLY):
        start = _BINARY_HEADER_BYTES + message[1]
        return message[start : start + message[2]], b"", b"" if from_client else b"phx_reply"
    if from_client or kind not in (_BINARY_PUSH, _BINARY_BROADCAST):
        raise LostTrack
    return b"", b"", b""


def _object_fields(message: bytes) -> tuple[bytes, bytes, bytes]:
    members = members_of(message, _has_fields)
    ref, topic, event = members.get("ref"), members.get("topic"), members.get("event")
    if not (isinstance(topic, str) and isinstance(event, str) and isinstance(ref, str | int | None)):
        raise LostTrack
    return b"" if ref is None else str(ref).encode(), topic.encode(), event.encode()


def _has_fields(members: Members) -> bool:
    return all(members.get(name, ...) is not ... for name in ("ref", "topic", "event"))
