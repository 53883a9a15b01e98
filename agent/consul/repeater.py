"""A step that repeats for as long as the agent runs."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable

from agent.base.logs import Logger

FIRST_BACKOFF = 0.1
MAX_BACKOFF = 2.0  # Several tries fit into the check's TTL.
WAKE_DELAY = 0.02  # This limits the rate when something keeps undoing a step's work.

log = Logger(__name__)


def backoff(failures: int) -> float:
    """Return the pause after so many failures in a row. Jitter keeps a fleet from retrying in step."""
    return min(FIRST_BACKOFF * 2.0 ** min(failures - 1, 16), MAX_BACKOFF / 1.5) * random.uniform(1, 1.5)


class Repeater:
    """Runs `step` again and again. Each run returns the pause before the next, or None to await `wake`."""

    def __init__(self, step: Callable[[], Awaitable[float | None]]) -> None:
        self._step = step
        self._woken = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._crashed = False

    def restart(self, after: float = 0) -> None:
        """Abandon the step that is under way, if any, and begin another."""
        self.cancel()
        task = asyncio.create_task(self._repeat(after))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def wake(self) -> None:
        """Cut the next pause short."""
        self._woken.set()

    def cancel(self) -> list[asyncio.Task[None]]:
        """Cancel the step, and return the tasks that have yet to end."""
        for task in self._tasks:
            task.cancel()
        return list(self._tasks)

    async def _repeat(self, delay: float) -> None:
        await asyncio.sleep(delay)
        while True:
            self._woken.clear()
            try:
                pause = await self._step()
            except Exception:
                # The loop must go on: without its heartbeat a healthy instance would drop out of Consul.
                if not self._crashed:
                    log.exception("unexpected error while talking to Consul; trying again")
                self._crashed, pause = True, MAX_BACKOFF
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._woken.wait()
                    await asyncio.sleep(WAKE_DELAY)
