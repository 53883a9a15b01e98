"""Notices what clients lost during a drain although the agent itself cut nothing.

Clients give up on single requests all the time, and that is no fault of a drain. But when a proxy in front
of the agent dies, all of its connections end in the same instant. So requests count as cut in front only if
several were abandoned together and no client was left on the port. The proxy often gets its stop signal a
moment before the agent does, so the last second before a drain is remembered too.
"""

import math
from collections import deque
from dataclasses import dataclass

from agent.lifecycle.interfaces import Limit, Losses

_SECONDS_BEFORE_DRAIN = 1.0
_SAME_INSTANT = 0.25
_FEWEST_REQUESTS = 3
_MOST_REMEMBERED = 4096


@dataclass(slots=True)
class Departure:
    """A client closed its end of a connection, without having been asked to."""

    at: float
    requests: int  # those that it never got an answer to
    was_last: bool  # no other client was left on its port


class LossRecord:
    def __init__(self) -> None:
        self.departures: deque[Departure] = deque(maxlen=_MOST_REMEMBERED)
        self._limit: Limit | None = None
        self._limit_at = -math.inf
        self._drain_began_at = math.inf

    def begin_drain(self, now: float) -> None:
        self._drain_began_at = min(self._drain_began_at, now)
        self._forget_old(now)

    def end_drain(self) -> None:
        self._drain_began_at = math.inf
        self.departures.clear()

    def note_departure(self, departure: Departure) -> None:
        self._forget_old(departure.at)
        if departure.requests or (departure.was_last and self.departures):
            self.departures.append(departure)

    def note_limit(self, limit: Limit, now: float) -> None:
        """Record that new clients could not be served until `now`, because of this limit."""
        self._limit, self._limit_at = limit, now

    def summary(self) -> Losses:
        return Losses(
            abandoned_requests=sum(each.requests for each in self.departures),
            cut_in_front=self._was_cut_in_front(),
            limit=self._limit if self._limit_at >= self._drain_began_at else None,
            limit_at=self._limit_at,
        )

    def _was_cut_in_front(self) -> bool:
        together: deque[Departure] = deque()
        requests = 0
        for departure in self.departures:
            together.append(departure)
            requests += departure.requests
            while together[0].at < departure.at - _SAME_INSTANT:
                requests -= together.popleft().requests
            if departure.was_last and requests >= _FEWEST_REQUESTS:
                return True
        return False

    def _forget_old(self, now: float) -> None:
        oldest = min(now, self._drain_began_at) - _SECONDS_BEFORE_DRAIN
        while self.departures and self.departures[0].at < oldest:
            self.departures.popleft()
