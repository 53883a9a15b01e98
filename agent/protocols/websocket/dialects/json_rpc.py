"""JSON-RPC 2.0, and tRPC, which has the same messages.

Either side may send a request, which has a `method` and an `id`. The answer has that `id` and no `method`.
A request with no `id` is a notification. A batch is an array of requests or of answers.
"""

import re

from agent.protocols.tracker import LostTrack
from agent.protocols.websocket.dialects.dialect import Dialect
from agent.protocols.websocket.dialects.json_text import Members, value_of

_TRPC_HEARTBEATS = (b"PING", b"PONG")
_NEEDS_NO_ANSWER = ("connectionParams", "ping", "pong", "heartbeat")
# Most libraries begin a message with a number as its id, and then say what it is. That needs no parser.
_match_usual_start = re.compile(
    rb'\{(?:"jsonrpc":"2\.0",|)"id":(\d{1,15}+),(?:"jsonrpc":"2\.0",|)'
    rb'"(?:(result|error)":|method":"(?!subscription))'
).match


def opens_json_rpc(message: bytes) -> bool:
    if message in _TRPC_HEARTBEATS:
        return True
    if b'"method"' not in message:  # This spares most other sockets the loading of the JSON parser.
        return False
    value = value_of(message, _says_what_it_is)
    if type(first := value[0] if type(value) is list else value) is not dict:
        return False
    method = first.get("method")
    return isinstance(method, str) and ("id" in first or "jsonrpc" in first or method == "connectionParams")


class JsonRpc(Dialect):
    __slots__ = ()
    name = "JSON-RPC"

    def read(self, message: bytes, from_client: bool, is_binary: bool) -> None:
        if not (start := _match_usual_start(message)):
            self._parse(message, from_client)
        elif start[2]:
            self.end_call(not from_client, int(start[1]))
        else:
            self.open_call(from_client, int(start[1]))

    def _parse(self, message: bytes, from_client: bool) -> None:
        if message in _TRPC_HEARTBEATS:
            return
        value = value_of(message, _says_what_it_is)
        for members in value if type(value) is list else (value,):
            if type(members) is not dict:
                raise LostTrack
            call_id, method = members.get("id"), members.get("method")
            if call_id is None:
                if from_client and method is None:
                    raise LostTrack
                if method not in _NEEDS_NO_ANSWER:
                    self.note_one_way(from_client)
            elif method is None:
                # Some servers leave out a result that is undefined.
                if not ("result" in members or "error" in members or members.keys() == {"jsonrpc", "id"}):
                    raise LostTrack
                self.end_call(not from_client, call_id)
            elif method == "subscription.stop":
                self.end_call(from_client, call_id)
            elif method != "subscription" or not _is_trpc(members):
                self.open_call(from_client, call_id)


def _says_what_it_is(members: Members) -> bool:
    if "id" in members:
        return members["id"] is not ... and ("method" in members or "result" in members or "error" in members)
    # The parameters are the only long member of a request, so an id would have been at one of the ends.
    return "params" in members and members.keys() <= {"jsonrpc", "method", "notification", "params"}


def _is_trpc(request: Members) -> bool:
    return isinstance(params := request.get("params"), dict) and "path" in params
