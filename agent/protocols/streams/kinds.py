"""Which kind of stream a response is."""

from collections.abc import Callable
from functools import partial

from agent.protocols.streams.calls import ConnectStream, GrpcWebStream, GrpcWebTextStream
from agent.protocols.streams.compressed import CompressedEvents
from agent.protocols.streams.events import EventStream
from agent.protocols.streams.stream import Stream

# By media type, without a suffix such as "+proto", and content coding.
_KINDS: dict[tuple[bytes, bytes], Callable[[], Stream]] = {
    (b"text/event-stream", b"identity"): EventStream,
    (b"text/event-stream", b"gzip"): partial(CompressedEvents, gzip=True),
    (b"text/event-stream", b"x-gzip"): partial(CompressedEvents, gzip=True),
    (b"text/event-stream", b"deflate"): partial(CompressedEvents, gzip=False),
    (b"application/grpc-web", b"identity"): GrpcWebStream,
    (b"application/grpc-web-text", b"identity"): GrpcWebTextStream,
    (b"application/connect", b"identity"): ConnectStream,
}

MEDIA_TYPES = sorted({media_type for media_type, _ in _KINDS})


def stream_for(method: bytes, content_type: bytes, content_encoding: bytes = b"") -> Stream | None:
    """What follows the content of a 200 response of unknown length, if it is of a kind that can be ended.

    Events that answer a POST are one answer in parts, which no client would ask for again.
    """
    media_type = content_type.partition(b";")[0].partition(b"+")[0].strip().lower()
    kind = _KINDS.get((media_type, content_encoding.strip().lower() or b"identity"))
    stream = kind() if kind else None
    return stream if stream and method == (b"POST" if stream.is_call else b"GET") else None
