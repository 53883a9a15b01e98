"""How Consul can fail, and telling the operator once."""

import time
from enum import StrEnum

from agent.base.logs import Logger

REPEAT_AFTER = 60.0

log = Logger(__name__)


class Failure(StrEnum):
    """These are also the values of the metric's `result` label, beside "ok"."""

    UNREACHABLE = "unreachable"  # the request was never sent
    TIMEOUT = "timeout"
    ERROR = "error"  # a broken connection, a 5xx, a 429, or an answer that is not Consul's
    DENIED = "denied"
    REJECTED = "rejected"  # any other 4xx


class ConsulError(Exception):
    def __init__(self, failure: Failure, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.failure = failure
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Asking again soon will not help."""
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
    """One line when a fault begins and one when all is well again, however often it is met or flaps."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._current: dict[object, str] = {}
        self._announced: set[str] = set()
        self._logged_at: dict[str, float] = {}

    @property
    def current(self) -> str | None:
        return next(iter(self._current.values()), None)

    def report(self, source: object, headline: str | None, detail: str) -> None:
        """With no headline the fault shows in the status alone."""
        self._current[source] = detail
        if headline and headline not in self._announced and self.warn(headline, error=detail):
            self._announced.add(headline)

    def clear(self, source: object) -> None:
        self._current.pop(source, None)
        if self._announced and not self._current:
            self._announced.clear()
            log.info("Consul works again", consul=self._address)

    def warn(self, headline: str, **fields: object) -> bool:
        """Log it, unless it was logged lately."""
        now = time.monotonic()
        if headline in self._logged_at and now - self._logged_at[headline] < REPEAT_AFTER:
            return False
        self._logged_at[headline] = now
        log.warning(headline, consul=self._address, **fields)
        return True
