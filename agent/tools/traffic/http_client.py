"""Keep-alive requests, and the event streams that some of them turn out to be."""

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from agent.tools.traffic.causes import Cause, Failure, bad_status
from agent.tools.traffic.client import Client
from agent.tools.traffic.events import EventCounter
from agent.tools.traffic.session import open_session

EVENT_STREAM = "text/event-stream"
BODY_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)


class HttpClient(Client):
    _answered = False

    async def converse(self) -> None:
        self._answered = False
        async with open_session(self, self._on_connected) as session:
            while await self._request(session):
                await self.turn()

    def _on_connected(self) -> None:
        self.connected()
        if self._answered:  # The server closed the last connection between requests.
            self.tally.now.moves += 1

    async def _request(self, session: aiohttp.ClientSession) -> bool:
        """Send one request, and return True if the session is good for another."""
        began = self.tally.elapsed()
        async with self.awaiting_answer():
            response = await session.request(
                self.options.method,
                self.target.url,
                headers=self._headers(),
                data=self.options.body,
                allow_redirects=False,
            )
            is_stream = response.status == 200 and response.content_type == EVENT_STREAM
            is_stream = is_stream and self.options.method != "HEAD"
            if not is_stream:
                await _discard_body(response)
        if is_stream:
            await self._follow(response)
            if self.options.method == "GET":
                # Use a new connection: a FIN may follow the end of a stream, and a request must not cross it.
                self.tally.now.moves += 1
                return False
        elif not (200 <= response.status < 300 or response.status in self.options.expected):
            # The connection stays: leaving it would hide an instance that fails all its keep-alive clients.
            self.tally.failed(bad_status(response.status))
        elif self.target.kind == "event-stream":
            raise Failure(Cause.WRONG_PROTOCOL, f"HTTP {response.status}, but no event stream")
        else:
            self.tally.answered(self.tally.elapsed() - began)
        self._answered = True
        return True

    def _headers(self) -> list[tuple[str, str]]:
        """Return the request's headers. For an sse:// URL they include those that an EventSource sends."""
        is_stream = self.target.kind == "event-stream"
        usual = {"Accept": EVENT_STREAM, "Cache-Control": "no-cache"} if is_stream else {"Accept": "*/*"}
        missing = [(name, value) for name, value in usual.items() if not self.target.has_header(name.lower())]
        return [*self.target.headers, *missing]

    async def _follow(self, response: aiohttp.ClientResponse) -> None:
        """Read an event stream to its end. It may be silent for as long as it likes."""
        self.tally.kind = "event-stream"
        self.tally.now.ok += 1
        counter, protocol = EventCounter(), _protocol(response)
        async with response:
            try:
                async for data in response.content.iter_any():
                    self.tally.now.ok += counter.feed(data)
            except BODY_ERRORS:
                raise Failure(Cause.STREAM_CUT, "closed with no end of body") from None
        if _ended_by_reset(response, protocol):
            raise Failure(Cause.STREAM_CUT, "ended by a reset")
        if counter.inside_event:
            raise Failure(Cause.STREAM_CUT, "ended inside an event")


async def _discard_body(response: aiohttp.ClientResponse) -> None:
    protocol = _protocol(response)
    async with response:
        try:
            while await response.content.readany():
                pass
        except BODY_ERRORS:
            raise Failure(Cause.RESPONSE_CUT, "closed before the end of the body") from None
    if _ended_by_reset(response, protocol):
        raise Failure(Cause.RESPONSE_CUT, "ended by a reset")


def _protocol(response: aiohttp.ClientResponse) -> ResponseHandler | None:
    return response.connection.protocol if response.connection else None


def _ended_by_reset(response: aiohttp.ClientResponse, protocol: ResponseHandler | None) -> bool:
    """Return True if a reset ended a body of no stated length. aiohttp takes that for a proper end."""
    if "Content-Length" in response.headers or "Transfer-Encoding" in response.headers:
        return False
    return protocol is not None and isinstance(protocol.exception(), aiohttp.ClientOSError)
