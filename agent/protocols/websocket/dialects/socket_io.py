"""socket.io, which runs inside Engine.IO.

A message begins with Engine.IO's packet type, which is 4 for all that socket.io sends. Then come socket.io's
own type, a count of binary attachments, a namespace, an id and the JSON, as in `451-/chat,7["upload",…]`.
An event with an id is a call, which the other side ends with an acknowledgement that has the same id.
"""

import re

from agent.protocols.tracker import LostTrack, Moment
from agent.protocols.websocket.dialects.dialect import Dialect

_DISCONNECT, _EVENT, _ACK, _BINARY_EVENT, _BINARY_ACK = b"12356"
# Awaited attachments count as an open call, so that no Close comes between a packet and its attachments.
_ATTACHMENTS = b"attachments"
_match_packet = re.compile(
    rb'4(?:[0-4]|[56](\d{1,6})-)(/[^,]{0,200}+(?:,|\Z)|)(\d{0,20}+)(?:[\[{"]|\Z)'
).match
_match_transport_packet = re.compile(rb"0\{|[12356]\Z|[23]probe\Z").match


class SocketIo(Dialect):
    __slots__ = ("_attachments_due",)
    name = "socket.io"

    def __init__(self, moment: Moment) -> None:
        super().__init__(moment)
        self._attachments_due = [0, 0]  # The first is the app's count, and the second is the client's.

    def read(self, message: bytes, from_client: bool, is_binary: bool) -> None:
        if is_binary:
            self._read_attachment(from_client)
        elif packet := _match_packet(message):
            attachments, namespace, number = packet.groups()
            self._read_packet(message[1], namespace, number, from_client)
            if attachments and int(attachments):
                self._attachments_due[from_client] = int(attachments)
                self.open_call(from_client, _ATTACHMENTS)
        elif not _match_transport_packet(message):
            raise LostTrack
        elif message == b"2probe":
            self.missed_start = True  # The client has been using HTTP polling, and is now upgrading.

    def _read_packet(self, kind: int, namespace: bytes, number: bytes, from_client: bool) -> None:
        if kind in (_EVENT, _BINARY_EVENT):
            if number:
                self.open_call(from_client, namespace + number)
            else:
                self.note_one_way(from_client)
        elif kind in (_ACK, _BINARY_ACK):
            self.end_call(not from_client, namespace + number)
        elif kind == _DISCONNECT:
            for by_client, call_id in list(self.calls):
                if isinstance(call_id, bytes) and call_id.rstrip(b"0123456789") == namespace:
                    self.end_call(by_client, call_id)

    def _read_attachment(self, from_client: bool) -> None:
        if not self._attachments_due[from_client]:
            raise LostTrack  # Another parser is in use, such as MessagePack.
        self._attachments_due[from_client] -= 1
        if not self._attachments_due[from_client]:
            self.end_call(from_client, _ATTACHMENTS)
