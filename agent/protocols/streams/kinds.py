"""Recognises the responses that are streams, by their content type."""

from collections.abc import Callable
from functools import partial

from agent.protocols.streams.calls import ConnectStream, GrpcWebStream, GrpcWebTextStream
from agent.protocols.streams.compressed import CompressedEvents, UnreadableEvents
from agent.protocols.streams.events import EventStream
from agent.protocols.streams.stream import Events, Stream

_EVENTS = b"text/event-stream"
_EVENTS_BY_CODING: dict[bytes, Callable[[], Events]] = {
    b"identity": EventStream,
    b"gzip": partial(CompressedEvents, gzip=True),
    b"x-gzip": partial(CompressedEvents, gzip=True),
    b"deflate": partial(CompressedEvents, gzip=False),
}
# The media types are written without a suffix such as "+proto".
_CALLS: dict[bytes, Callable[[], Stream]] = {
    b"application/grpc-web": GrpcWebStream,
    b"application/grpc-web-text": GrpcWebTextStream,
    b"application/connect": ConnectStream,
}

MEDIA_TYPES = sorted([_EVENTS, *_CALLS])


def events_in(coding: bytes) -> Events:
    return _EVENTS_BY_CODING.get(coding, UnreadableEvents)()


def stream_for(method: bytes, content_type: bytes, content_encoding: bytes = b"") -> Stream | None:
    """Return a follower for a 200 response of unknown length, or None if the agent cannot end its kind.

    Events that answer a POST are one answer in parts, which no client would ask for again.
    """
    media_type = content_type.partition(b";")[0].partition(b"+")[0].strip().lower()
    coding = content_encoding.strip().lower() or b"identity"
    if method == b"GET" and media_type == _EVENTS:
        return events_in(coding)
    if method == b"POST" and media_type in _CALLS and coding == b"identity":
        return _CALLS[media_type]()
    return None
