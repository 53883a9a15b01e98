"""Reads the heads of HTTP/1.x messages, as far as they decide where a message ends, and adds one header."""

import re

from agent.protocols.checkers import CHECKER_AGENTS
from agent.protocols.http1.body import Body, ChunkedBody, SizedBody
from agent.protocols.streams.kinds import MEDIA_TYPES, stream_for
from agent.protocols.streams.stream import Stream
from agent.protocols.streams.subscription import Reader, reader_of
from agent.protocols.tracker import MAX_HEAD_BYTES, LostTrack

MAX_PATH_BYTES = 512  # Only this much of a request's path is remembered.
_LONG_LINE = 1024

METHOD = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,64}"
REQUEST_LINE = rb"(%b) ([^\0- ]++) HTTP/1\.([01])\r?\n" % METHOD
match_request_line = re.compile(REQUEST_LINE).match
match_status_line = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)[ \r\n]").match

# The fast path. One match validates an ordinary head and finds the length of its body. A head that does not
# match is parsed by the functions below, and tests check that both ways agree. A header's first letter is
# tested by itself, because that rules out most headers without a case-insensitive comparison.
_OTHER_FIELDS = rb"(?:(?![cCtTuU](?i:ontent-length|ransfer-encoding|pgrade[: \t]))[!-~].*+\n)*"
_LENGTH = rb"(?i:content-length): (\d{1,18})\r\n"
# A request that accepts an event stream takes the general path, which notes what kind of reader sent it.
_REQUEST_FIELDS = _OTHER_FIELDS.replace(b"(?!", rb"(?![aA](?i:ccept:.*event-stream)|")
match_plain_request = re.compile(
    rb"(?!CONNECT )([A-Z]{1,64}+) ([!->@-~]{1,%d}+)[!-~]*+ HTTP/1\.[01]\r\n%b(?:\r\n|%b%b\r\n)"
    % (MAX_PATH_BYTES, _REQUEST_FIELDS, _LENGTH, _REQUEST_FIELDS)
).match
_CHUNKED = rb"(?i:transfer-encoding): chunked\r\n"
match_plain_response = re.compile(
    rb"HTTP/1\.1 (?![23]04)[2-5]\d\d .*+\n%b(?:%b|%b)%b\r\n"
    % (_OTHER_FIELDS, _LENGTH, _CHUNKED, _OTHER_FIELDS)
).match

find_checker = re.compile(
    rb"\n(?i:user-agent):[ \t]*(?:%b)" % b"|".join(map(re.escape, CHECKER_AGENTS))
).search
find_stream_type = re.compile(rb"\ncontent-type:\s*(?:%b)" % b"|".join(map(re.escape, MEDIA_TYPES))).search

_match_first_line = re.compile(rb"[\r\n]{0,16}" + REQUEST_LINE).match
_match_unfinished_line = re.compile(
    rb"[\r\n]{0,16}(?:%b(?: [^\0- ]*+(?: [HTP/1.0]{0,8}\r?)?)?)?" % METHOD
).fullmatch
_find_gap = re.compile(rb"[\0- ]").search
_find_head_end = re.compile(rb"\n\r?\n").search
_find_fields = re.compile(
    rb"\n(?:(content-(?:length|type|encoding)|transfer-encoding|upgrade)([ \t]*):([^\n]*)|[ \t])"
).findall
_find_reader_fields = re.compile(rb"\n(accept|cache-control):([^\n]*)").findall
_CONNECTION_FIELD = re.compile(rb"(?<=\n)(connection|keep-alive):([^\n]*)\n", re.IGNORECASE)

Fields = dict[bytes, bytes]


class PartialHead(bytearray):
    """The start of a head whose end has not been read yet."""

    __slots__ = ()


def opens_with_request_line(seen: bytes, new_bytes: int) -> bool | None:
    # A line this long is in the middle of its URL. Until a space ends the URL, matching it again from the
    # start on every read would take quadratic time.
    known = len(seen) - new_bytes
    if known >= _LONG_LINE and not _find_gap(seen, known - len(" HTTP/1.1\r")):
        return None
    if _match_first_line(seen):
        return True
    return None if _match_unfinished_line(seen) else False


def read_head(partial: PartialHead | None, data: bytes, pos: int) -> tuple[int, bytes | PartialHead]:
    """Consume bytes up to the end of a head. Return the new position, and the head so far."""
    if partial is None and (found := _find_head_end(data, pos, pos + MAX_HEAD_BYTES)):
        return found.end(), data[pos : found.end()]
    partial = partial or PartialHead()
    known = len(partial)
    partial += data[pos : pos + MAX_HEAD_BYTES - known]
    if found := _find_head_end(partial, max(0, known - 2)):
        return pos + found.end() - known, bytes(partial[: found.end()])
    if len(partial) >= MAX_HEAD_BYTES:
        raise LostTrack("head_size")
    return len(data), partial


def read_fields(head: bytes) -> Fields:
    """Return the headers that decide the framing, in lower case. Repeats are joined by commas."""
    fields: Fields = {}
    for name, gap, value in _find_fields(head.lower()):
        if gap or not name:  # Servers disagree on what a space before the colon or a folded line means.
            raise LostTrack
        fields[name] = b"%b,%b" % (fields[name], value.strip()) if name in fields else value.strip()
    return fields


def reader_behind(request_head: bytes) -> Reader:
    """Return the kind of client that would read the response, should that be an event stream."""
    fields = {name: value.strip() for name, value in _find_reader_fields(request_head.lower())}
    return reader_of(fields.get(b"accept", b""), fields.get(b"cache-control", b""))


def framed_body(fields: Fields, minor_version: bytes, *, is_response: bool) -> Body | None:
    length, coding = fields.get(b"content-length"), fields.get(b"transfer-encoding")
    if coding is not None:
        chunked = coding.rpartition(b",")[2].strip() == b"chunked"
        if length is not None or minor_version == b"0" or not (chunked or is_response):
            raise LostTrack
        return ChunkedBody() if chunked else Body()
    if length is None:
        return Body() if is_response else None
    length, *others = {value.strip() for value in length.split(b",")}
    if others or not length.isdigit() or len(length) > 18:
        raise LostTrack
    return SizedBody(int(length)) if int(length) else None


def stream_in(method: bytes, fields: Fields) -> Stream | None:
    """Return a follower for a 200 response's body, or None if a goodbye could not end that response."""
    if b"content-length" in fields or fields.get(b"transfer-encoding", b"chunked") != b"chunked":
        return None
    return stream_for(method, fields.get(b"content-type", b""), fields.get(b"content-encoding", b""))


def without_origin(path: bytes) -> bytes:
    """Return only the path. A request to a proxy names a whole URL, which may hold a password."""
    if path.startswith(b"/") or b"://" not in path:
        return path
    return b"/" + path.partition(b"://")[2].partition(b"/")[2]


def with_connection_close(head: bytes) -> bytes:
    """Return the same response head, saying `Connection: close` and no longer offering keep-alive."""
    options = [
        option.strip()
        for name, value in _CONNECTION_FIELD.findall(head)
        for option in value.split(b",")
        if name.lower() == b"connection" and option.strip().lower() not in (b"", b"keep-alive", b"close")
    ]
    newline = b"\r\n" if head.endswith(b"\r\n") else b"\n"
    others = _CONNECTION_FIELD.sub(b"", head).removesuffix(newline)
    return others + b"Connection: " + b", ".join([*options, b"close"]) + newline * 2
