"""SignalR's JSON hub protocol.

A message holds one or more records, each a JSON object followed by the byte 0x1E. Either side may invoke a
method, and an invocation with an `invocationId` is ended by a completion with that id. A stream is ended
the same way, but may never be. The client does not start a stream again when it reconnects.
"""

from agent.protocols.tracker import LostTrack
from agent.protocols.websocket.dialects.dialect import Dialect
from agent.protocols.websocket.dialects.json_text import Members, members_of
from agent.protocols.websocket.messages import Excerpt

_RECORD_END = b"\x1e"
_INVOCATION, _STREAM_ITEM, _COMPLETION, _STREAM_INVOCATION, _CANCEL, _PING, _CLOSE, _ACK, _SEQUENCE = range(
    1, 10
)
_HANDSHAKE = b"handshake"  # No invocation can have this id, since theirs are not bytes.


def opens_signalr(message: bytes) -> bool:
    record, end, _ = message.partition(_RECORD_END)
    return bool(end) and members_of(record, _is_result).get("protocol") == "json"


class SignalR(Dialect):
    __slots__ = ()
    name = "SignalR"

    def read(self, message: bytes, from_client: bool, is_binary: bool) -> None:
        *records, rest = message.split(_RECORD_END)
        # The middle of a long message may hold more records.
        if rest or not records or type(message) is Excerpt:
            raise LostTrack
        for record in records:
            self._read_record(members_of(record, _is_result), from_client)

    def _read_record(self, record: Members, from_client: bool) -> None:
        kind, call_id = record.get("type"), record.get("invocationId")
        if kind in (_INVOCATION, _STREAM_INVOCATION):
            if call_id is None:
                self.note_one_way(from_client)
            else:
                self.open_call(from_client, call_id, must_end=kind == _INVOCATION)
            if uploads := record.get("streamIds"):
                self._open_uploads(uploads, from_client)
        elif kind == _COMPLETION:
            self.end_call(not from_client, call_id)
        elif kind == _CANCEL:
            self.end_call(from_client, call_id)
        elif kind is None and from_client and "protocol" in record:
            self.open_call(True, _HANDSHAKE)
        elif kind is None and not from_client and (True, _HANDSHAKE) in self.calls:
            self.end_call(True, _HANDSHAKE)
        elif kind not in (_STREAM_ITEM, _PING, _CLOSE, _ACK, _SEQUENCE):
            raise LostTrack

    def _open_uploads(self, stream_ids: object, from_client: bool) -> None:
        """A caller completes its own uploads, so each is recorded as a call by the other side."""
        if not isinstance(stream_ids, list):
            raise LostTrack
        for stream_id in stream_ids:
            self.open_call(not from_client, stream_id, must_end=False)


def _is_result(record: Members) -> bool:
    return record.get("type") in (_STREAM_ITEM, _COMPLETION) and isinstance(record.get("invocationId"), str)
