"""Estimates when a client has what it was sent, since every wait for the client starts then.

The kernel says what the next hop has not acknowledged. But that hop may be a load balancer that buffers
megabytes for a slow client, and nothing shows that. So large sends are taken to travel at a slow
link's speed, for as long as the client gives no sign of having read them.
"""

import math

SLOW_LINK = 250_000  # This is 2 Mbit/s, in bytes a second.
_LONGEST_GUESS = 16.0  # That is 4 MB, the most that a Linux socket buffers by default.


class Delivery:
    sent_at = checked_at = _confirmed_at = _guess = -math.inf
    queued = False  # The kernel still had unacknowledged bytes at the latest check.

    def sent(self, count: int, now: float) -> None:
        self.sent_at = now
        self._guess = min(max(self._guess, now) + count / SLOW_LINK, now + _LONGEST_GUESS)

    def answered(self, at: float) -> None:
        """Note that the client sent a new request, which it would not do before it had read everything."""
        if at > self.sent_at:
            self._guess = min(self._guess, at)

    def checked(self, queued: bool, now: float) -> None:
        if queued or self.queued:
            self._confirmed_at = now
        self.queued, self.checked_at = queued, now

    def may_be_on_its_way(self, now: float) -> bool:
        """Return True if a large response may still be in a load balancer's buffer."""
        return self._guess > now + 1

    def done_at(self, drain_began_at: float, deadline: float, client_is_talking: bool) -> float:
        """Return the estimate. A silent client may have read it all, so it gets only half the time left."""
        start = max(self.sent_at, drain_began_at)
        latest = deadline if client_is_talking or deadline == math.inf else (start + deadline) / 2
        return max(self._confirmed_at, min(self._guess, latest))
