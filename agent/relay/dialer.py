"""Opens connections to the app."""

import asyncio
from collections.abc import Callable
from functools import partial

from agent.config.settings import Address
from agent.relay import untasked
from agent.relay.side import Side

_FULL_BACKLOG_RETRIES = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 1.0, 2.0)


class Dialer:
    def __init__(self, address: Address, on_failure: Callable[[Side, OSError], None]) -> None:
        self.host = address.host  # replaced by the IP address that answered, so no client waits for DNS
        self._address = address
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        self._attempts: set[asyncio.Task[None]] = set()

    def connect(self, side: Side) -> None:
        if self._address.path:
            attempt = self._loop.create_task(self._connect_unix(side, self._address.path))
            self._attempts.add(attempt)
            attempt.add_done_callback(self._attempts.discard)
        else:
            connecting = self._loop.create_connection(lambda: side, self.host, self._address.port)
            untasked.start(connecting, partial(self._on_failure, side))

    async def _connect_unix(self, side: Side, path: str) -> None:
        """A Unix socket whose backlog is full fails at once, where TCP would wait."""
        for delay in (*_FULL_BACKLOG_RETRIES, None):
            try:
                await self._loop.create_unix_connection(lambda: side, path)
                return
            except OSError as error:
                if delay is None or not isinstance(error, BlockingIOError):
                    self._on_failure(side, error)
                    return
                await asyncio.sleep(delay)
