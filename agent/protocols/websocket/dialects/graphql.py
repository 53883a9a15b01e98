"""GraphQL, under the sub-protocols `graphql-transport-ws` and the older `graphql-ws`.

Queries, mutations and subscriptions all begin with the same message and end with `complete` or `error`. Only
the GraphQL document tells them apart. A client starts its subscriptions again when it reconnects.
"""

import re

from agent.protocols.tracker import LostTrack
from agent.protocols.websocket.dialects.dialect import Dialect
from agent.protocols.websocket.dialects.json_text import Members, members_of
from agent.protocols.websocket.messages import Excerpt

_GREETING = b"connection_init"  # No operation can have this id, since theirs are not bytes.
_NOT_CALLS = ("next", "data", "ping", "pong", "ka", "connection_terminate")
_match_result = re.compile(rb'\{(?:"id":"[^"\\]*+",)?"type":"(?:next|data)"').match
_find_tokens = re.compile(
    r'"""(?:\\"""|.)*?(?:"""|\Z)|"(?:\\.|[^"\\])*+"?|#[^\r\n]*|[{}()]|@?\w+', re.DOTALL
).findall


class GraphQl(Dialect):
    __slots__ = ()
    name = "GraphQL"

    def read(self, message: bytes, from_client: bool, is_binary: bool) -> None:
        if not from_client and _match_result(message):
            return
        needs_document = from_client and type(message) is not Excerpt
        members = members_of(message, _never if needs_document else _has_type_and_id)
        kind = members.get("type")
        if kind in ("subscribe", "start") and from_client:
            self._start(members.get("id"), members.get("payload"))
        elif kind in ("complete", "error", "stop"):
            self.end_call(True, members.get("id"))
        elif kind == "connection_init":
            self.open_call(True, _GREETING)
        elif kind in ("connection_ack", "connection_error"):
            self.end_call(True, _GREETING)
        elif kind not in _NOT_CALLS:
            raise LostTrack

    def _start(self, call_id: object, payload: object) -> None:
        if not isinstance(payload, dict) or not isinstance(document := payload.get("query"), str):
            # A persisted operation is sent as a hash, which does not say whether it is a subscription.
            self.open_call(True, call_id, must_end=False)
        elif not _is_subscription(document, payload.get("operationName")):
            self.open_call(True, call_id, must_end="@live" not in document)


def _never(members: Members) -> bool:
    return False


def _has_type_and_id(members: Members) -> bool:
    return isinstance(members.get("type"), str) and isinstance(members.get("id"), str | int)


def _is_subscription(document: str, operation_name: object) -> bool:
    """Return True if the operation that the client chose from this document is a subscription."""
    if "subscription" not in document:
        return False
    depth = 0
    words: list[str] = []  # These stand before the body of a definition, such as `query Name`.
    for token in _find_tokens(document):
        if token == "{" and not depth:
            if words[:1] != ["fragment"] and (not operation_name or words[1:2] == [operation_name]):
                return words[:1] == ["subscription"]
            words = []
        if token in "{}()":
            depth += 1 if token in "{(" else -1
        elif not depth and token[0] not in '"#':
            words.append(token)
    return False
