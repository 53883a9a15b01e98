"""What the clients of every protocol share: the pace, the time limit and the counting."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

from agent.tools.traffic.causes import Cause, Failure
from agent.tools.traffic.tally import TargetTally

PAUSE_AFTER_FAILURE = 0.1


class Client(ABC):
    """Holds one connection at a time. Whatever fails is counted, and is never sent again."""

    def __init__(self, tally: TargetTally) -> None:
        self.tally = tally
        self.target = tally.target
        self.options = tally.target.options
        self.interval = self.options.connections / self.options.rate
        self.connecting = False
        self.reused = False
        self._has_connected = False
        self._due = 0.0

    @abstractmethod
    async def converse(self) -> None:
        """Connect, and send until that connection is of no more use. Raises Failure."""

    async def run(self, first_turn: float) -> None:
        self._due = first_turn
        while True:
            await self.turn()
            try:
                await self.converse()
            except Failure as failure:
                self.tally.failed(failure)
                self._due = max(self._due, self.tally.elapsed() + PAUSE_AFTER_FAILURE)

    async def turn(self) -> None:
        """Wait until it is time to send. Turns that were missed are dropped, never made up in a burst."""
        await asyncio.sleep(max(0, self._due - self.tally.elapsed()))
        self._due = max(self._due + self.interval, self.tally.elapsed())

    def is_connecting(self) -> bool:
        return self.connecting

    def connected(self) -> None:
        if self._has_connected:
            self.tally.now.reconnects += 1
        else:
            self.tally.clients_connected += 1
        self._has_connected = True
        self.connecting = False

    @contextlib.asynccontextmanager
    async def awaiting_answer(self) -> AsyncIterator[None]:
        self.tally.waiting_since[self] = self.tally.elapsed()
        try:
            async with asyncio.timeout(self.options.timeout):
                yield
        except TimeoutError:
            cause = Cause.UNREACHABLE if self.is_connecting() else Cause.TIMEOUT
            raise Failure(cause, f"gave up after {self.options.timeout:g} s") from None
        finally:
            del self.tally.waiting_since[self]
