"""Recognises a connection's protocol from its first bytes, behind an optional PROXY header."""

from agent.protocols.opaque import Unidentified, opaque_tracker_for
from agent.protocols.proxy_header import proxy_header_size
from agent.protocols.table import PROTOCOLS
from agent.protocols.tracker import MAX_HEAD_BYTES, Context, Opaque, Tracker, caught_up


class Sniffer(Unidentified):
    __slots__ = ("_app_bytes", "_client_bytes", "_context", "_may_have_proxy_header")

    def __init__(self, context: Context) -> None:
        self._context = context
        self._client_bytes = self._app_bytes = b""
        self._may_have_proxy_header = True

    def from_client(self, data: bytes) -> Tracker | None:
        is_first = not self._client_bytes and not self._app_bytes
        if is_first and proxy_header_size(data) == 0 and (tracker := self._tracker_for(data, len(data))):
            return tracker.from_client(data) or tracker  # Usually the first read shows the protocol.
        found = self.identify(data)
        return caught_up(*found) if found else None

    def from_app(self, data: bytes) -> Tracker | None:
        seen = self._app_bytes = self._app_bytes + data
        expected = any(row.opening and row.opening.allows_greeting(seen) for row in PROTOCOLS.values())
        return None if expected and self._context.recognise and len(seen) <= MAX_HEAD_BYTES else Opaque()

    def identify(self, data: bytes) -> tuple[Tracker, bytes] | None:
        seen = self._client_bytes = self._client_bytes + data
        if self._may_have_proxy_header:
            if (header_size := proxy_header_size(seen)) is None:
                return None
            seen = self._client_bytes = seen[header_size:]
            self._may_have_proxy_header = False
        if not seen or not (tracker := self._tracker_for(seen, len(data))):
            return None
        earlier = seen[: -len(data)]
        return caught_up(tracker, earlier, self._app_bytes), seen[len(earlier) :]

    @property
    def screens_requests(self) -> bool:
        return self._context.health_path is not None

    @property
    def carries_traffic(self) -> bool:
        return bool(self._client_bytes) and not self._may_have_proxy_header

    @property
    def ends_by_close(self) -> bool:
        return True

    def _tracker_for(self, seen: bytes, new_bytes: int) -> Tracker | None:
        if not self._context.recognise:
            return opaque_tracker_for(seen)
        undecided = False
        for row in PROTOCOLS.values():
            if (opening := row.opening) and (not self._app_bytes or opening.allows_greeting(self._app_bytes)):
                if verdict := opening.matches(seen, new_bytes):
                    return opening.tracker(self._context)
                undecided |= verdict is None
        if not undecided:
            return opaque_tracker_for(seen)
        return Opaque("head_size") if len(seen) >= MAX_HEAD_BYTES else None
