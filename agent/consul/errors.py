"""The ways in which a call to Consul can fail, and a log that reports each of them once."""

import time
from enum import StrEnum

from agent.base.logs import Logger

REPEAT_AFTER = 60.0

log = Logger(__name__)


class Failure(StrEnum):
    """These are also the values of the metric's `result` label, beside "ok"."""

    UNREACHABLE = "unreachable"  # The request was never sent.
    TIMEOUT = "timeout"
    ERROR = "error"  # The connection broke, or the answer was a 5xx, a 429 or not Consul's.
    DENIED = "denied"
    REJECTED = "rejected"  # The answer was a 4xx that is not covered above.


class ConsulError(Exception):
    def __init__(self, failure: Failure, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.failure = failure
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Return True if Consul has refused, so that asking again soon will not help."""
        return self.failure in (Failure.DENIED, Failure.REJECTED)

    @property
    def may_still_apply(self) -> bool:
        return self.failure in (Failure.TIMEOUT, Failure.ERROR)

    @property
    def headline(self) -> str:
        if self.failure is Failure.DENIED:
            return "Consul denies access: the token needs service:write and node:read"
        if self.failure is Failure.REJECTED:
            return "Consul rejects a request"
        return "Consul is unavailable; traffic and drains go on without it"


class FaultLog:
    """Logs one line when a fault begins and one when all is well again, however often it recurs."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._current: dict[object, str] = {}
        self._announced: set[str] = set()
        self._logged_at: dict[str, float] = {}

    @property
    def current(self) -> str | None:
        return next(iter(self._current.values()), None)

    def report(self, source: object, headline: str | None, detail: str) -> None:
        """Record a fault. With no headline it is not logged, and shows only in /status."""
        self._current[source] = detail
        if headline and headline not in self._announced and self.warn(headline, error=detail):
            self._announced.add(headline)

    def clear(self, source: object) -> None:
        self._current.pop(source, None)
        if self._announced and not self._current:
            self._announced.clear()
            log.info("Consul works again", consul=self._address)

    def warn(self, headline: str, **fields: object) -> bool:
        """Log a warning and return True, unless the same one was logged in the last minute."""
        now = time.monotonic()
        if headline in self._logged_at and now - self._logged_at[headline] < REPEAT_AFTER:
            return False
        self._logged_at[headline] = now
        log.warning(headline, consul=self._address, **fields)
        return True
