"""HTTP/1.x heads: finding their end, reading what decides framing, and the one edit."""

import re

from agent.protocols.http1.body import Body, ChunkedBody, SizedBody
from agent.protocols.tracker import MAX_HEAD_BYTES, LostTrack

METHOD = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,64}"
REQUEST_LINE = rb"(%b) ([^\0- ]++) HTTP/1\.([01])\r?\n" % METHOD
match_request_line = re.compile(REQUEST_LINE).match
match_status_line = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)[ \r\n]").match

# The usual head, checked and measured in one match. Any other takes the general path, which must agree.
# A field's first letter stands alone because that rules out most fields in one step.
_OTHER_FIELDS = rb"(?:(?![cCtTuU](?i:ontent-length|ransfer-encoding|pgrade[: \t]))[!-~].*+\n)*"
_LENGTH = rb"(?i:content-length): (\d{1,18})\r\n" + _OTHER_FIELDS
match_plain_request = re.compile(
    rb"(?!CONNECT )([A-Z]{1,64}+) [!-~]++ HTTP/1\.[01]\r\n%b(?:\r\n|%b\r\n)" % (_OTHER_FIELDS, _LENGTH)
).match
_CHUNKED = rb"(?i:transfer-encoding): chunked\r\n" + _OTHER_FIELDS
match_plain_response = re.compile(
    rb"HTTP/1\.1 (?![23]04)[2-5]\d\d .*+\n%b(?:%b|%b)\r\n" % (_OTHER_FIELDS, _LENGTH, _CHUNKED)
).match

_find_head_end = re.compile(rb"\n\r?\n").search
_find_fields = re.compile(
    rb"\n(?:(content-(?:length|type|encoding)|transfer-encoding|upgrade)([ \t]*):([^\n]*)|[ \t])"
).findall
_CONNECTION_FIELD = re.compile(rb"(?<=\n)(connection|keep-alive):([^\n]*)\n", re.IGNORECASE)

Fields = dict[bytes, bytes]


class PartialHead(bytearray):
    """A head that did not come in one piece."""

    __slots__ = ()


def read_head(partial: PartialHead | None, data: bytes, pos: int) -> tuple[int, bytes | PartialHead]:
    """Consume up to the end of a head. Returns the new position, and the head so far."""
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
    """The few fields that matter here, in lower case, with repeats joined by commas."""
    fields: Fields = {}
    for name, gap, value in _find_fields(head.lower()):
        if gap or not name:  # servers disagree on a space before the colon, and on folded lines
            raise LostTrack
        fields[name] = b"%b,%b" % (fields[name], value.strip()) if name in fields else value.strip()
    return fields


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


def is_plain_event_stream(fields: Fields) -> bool:
    return (
        fields.get(b"content-type", b"").partition(b";")[0].strip() == b"text/event-stream"
        and b"content-length" not in fields
        and fields.get(b"content-encoding", b"identity") == b"identity"
        and fields.get(b"transfer-encoding", b"chunked") == b"chunked"
    )


def with_connection_close(head: bytes) -> bytes:
    """The same response head, saying `Connection: close` and no longer offering keep-alive."""
    options = [
        option.strip()
        for name, value in _CONNECTION_FIELD.findall(head)
        for option in value.split(b",")
        if name.lower() == b"connection" and option.strip().lower() not in (b"", b"keep-alive", b"close")
    ]
    newline = b"\r\n" if head.endswith(b"\r\n") else b"\n"
    others = _CONNECTION_FIELD.sub(b"", head).removesuffix(newline)
    return others + b"Connection: " + b", ".join([*options, b"close"]) + newline * 2
