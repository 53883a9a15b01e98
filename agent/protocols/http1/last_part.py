"""The rest of the event or message in progress when a stream is ended."""

from agent.protocols.http1.body import Body, ChunkedBody, chunk
from agent.protocols.streams.stream import Stream

_CHUNK_BYTES = 64 * 1024


class LastPart:
    """Takes over a body's content and frames it anew, because it may end inside one of the app's chunks.

    It holds less than one chunk, and cuts its chunks at places that do not depend on how reads were split.
    """

    def __init__(self, stream: Stream, body: Body) -> None:
        self.stream = stream
        self._chunks = body if isinstance(body, ChunkedBody) else None
        self._content = bytearray()
        body.sink = self._gather

    def take(self, *, everything: bool) -> bytes:
        size = len(self._content)
        if self._chunks and not (everything or self._chunks.between_chunks):
            size -= size % _CHUNK_BYTES
        ready = bytes(self._content[:size])
        del self._content[:size]
        return self._framed(ready)

    def proper_end(self, last_content: bytes) -> bytes:
        return self._framed(last_content) + (chunk(b"") if self._chunks else b"")

    def _gather(self, data: bytes, start: int, end: int) -> None:
        self._content += data[start : self.stream.feed_to_boundary(data, start, end)]

    def _framed(self, content: bytes) -> bytes:
        if not self._chunks:
            return content
        return b"".join(chunk(content[at : at + _CHUNK_BYTES]) for at in range(0, len(content), _CHUNK_BYTES))
