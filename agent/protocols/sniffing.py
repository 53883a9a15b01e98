"""Recognises a connection's protocol from its first bytes, behind an optional PROXY header."""

import re

from agent.protocols.http1.head import METHOD, REQUEST_LINE
from agent.protocols.http1.tracker import Http1
from agent.protocols.http2.frames import PREFACE
from agent.protocols.http2.tracker import Http2
from agent.protocols.tracker import MAX_HEAD_BYTES, Context, Opaque, Tracker, caught_up

_PROXY_V1, _PROXY_V1_MAX_BYTES = b"PROXY ", 107
_PROXY_V2, _PROXY_V2_FIXED_BYTES = b"\r\n\r\n\0\r\nQUIT\n", 16
_LONG_LINE = 1024
_EMPTY_SETTINGS = b"\0\0\0\4\0\0\0\0\0"

_match_settings = re.compile(rb"\x00..\x04\x00{5}", re.DOTALL).match
_match_first_line = re.compile(rb"[\r\n]{0,16}" + REQUEST_LINE).match
_find_gap = re.compile(rb"[\0- ]").search
_match_unfinished_line = re.compile(
    rb"[\r\n]{0,16}(?:%b(?: [^\0- ]*+(?: [HTP/1.0]{0,8}\r?)?)?)?" % METHOD
).fullmatch


class Sniffer(Tracker):
    __slots__ = ("_app_bytes", "_client_bytes", "_context", "_may_have_proxy_header")

    def __init__(self, context: Context) -> None:
        self._context = context
        self._client_bytes = self._app_bytes = b""
        self._may_have_proxy_header = True

    def from_client(self, data: bytes) -> Tracker | None:
        untouched = self._context.recognise and not self._client_bytes and not self._app_bytes
        if untouched and _match_first_line(data) and not data.startswith(_PROXY_V1):  # the usual start
            tracker = Http1(self._context)
            return tracker.from_client(data) or tracker
        found = self.identify(data)
        return caught_up(*found) if found else None

    def from_app(self, data: bytes) -> Tracker | None:
        seen = self._app_bytes = self._app_bytes + data
        may_be_http2 = _match_settings(seen + _EMPTY_SETTINGS[len(seen) :]) and len(seen) <= MAX_HEAD_BYTES
        return None if may_be_http2 and self._context.recognise else Opaque()

    def identify(self, data: bytes) -> tuple[Tracker, bytes] | None:
        """Once it is known: the right tracker, and the end of `data` that it has yet to see."""
        seen = self._client_bytes = self._client_bytes + data
        if self._may_have_proxy_header:
            if (header_size := _proxy_header_size(seen)) is None:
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
            return Opaque()
        if PREFACE.startswith(seen[: len(PREFACE)]):
            return Http2(self._context) if len(seen) >= len(PREFACE) else None
        if self._app_bytes:
            return Opaque()
        # Only a target can be this long. One that merely grows is not worth reading again from its start.
        if len(seen) - new_bytes < _LONG_LINE or _find_gap(seen, len(seen) - new_bytes - len(" HTTP/1.1\r")):
            if _match_first_line(seen):
                return Http1(self._context)
            if not _match_unfinished_line(seen):
                return Opaque()
        return Opaque("head_size") if len(seen) >= MAX_HEAD_BYTES else None


def _proxy_header_size(seen: bytes) -> int | None:
    """0 if there is no header, and None if that takes more bytes to tell."""
    if _PROXY_V1.startswith(seen[: len(_PROXY_V1)]):
        end = seen.find(b"\n", 0, _PROXY_V1_MAX_BYTES) + 1
        return end if end or len(seen) >= _PROXY_V1_MAX_BYTES else None
    if _PROXY_V2.startswith(seen[: len(_PROXY_V2)]):
        size = _PROXY_V2_FIXED_BYTES + int.from_bytes(seen[_PROXY_V2_FIXED_BYTES - 2 : _PROXY_V2_FIXED_BYTES])
        return size if len(seen) >= size else None
    return 0
