"""Tells every connection to leave, and knows when they all have.

The listeners stay open, since a load balancer may be late to notice the withdrawal. A new client shows that
it is: closing more connections would only bring those back here too. So each new client pauses the paced
closes for DRAIN_QUIET. The drain is over once no connection has been open for that long.
"""

import math
from collections import Counter
from collections.abc import Callable

from agent.base.alarm import Clock, Timer
from agent.config.settings import Settings
from agent.lifecycle.interfaces import OpenConnection, Traffic
from agent.lifecycle.pacer import Pacer


class Shedding:
    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        traffic: Traffic,
        deadline: float,
        on_last_moment: Callable[[], None],
    ) -> None:
        self.arrivals = 0
        self._clock = clock
        self._quiet = settings.quiet
        self._traffic = traffic
        self._deadline = deadline
        self.arrivals_stop_at = -math.inf  # With no new client until then, the load balancer has moved on.
        self._last_traffic_at = clock.time()
        self._newcomers: dict[OpenConnection, Timer] = {}
        self.pacer = Pacer(clock, settings, deadline, on_last_moment)
        # The paced closes wait at first. HTTP clients are told to leave at once, so they reconnect first and
        # show whether a load balancer still routes here.
        self.pacer.pause_until(clock.time() + settings.quiet)

    def start(self) -> None:
        for connection in list(self._traffic.open_connections):
            self._tell(connection)

    def stop(self) -> None:
        self.pacer.stop()
        for timer in self._newcomers.values():
            timer.cancel()
        self._newcomers.clear()

    def client_arrived(self) -> None:
        self.arrivals += 1
        self._last_traffic_at = self._clock.time()
        self.arrivals_stop_at = self._last_traffic_at + self._quiet
        self.pacer.pause_until(self.arrivals_stop_at)

    def connection_opened(self, connection: OpenConnection) -> None:
        """Serve a new client for a while. With nowhere else to go, it would otherwise reconnect in a loop."""
        delay = min(self._quiet, self._deadline - self._clock.time()) / 2
        self._newcomers[connection] = self._clock.call_later(max(delay, 0), lambda: self._tell(connection))

    def pace_changed(self, connection: OpenConnection) -> None:
        if connection not in self._newcomers:
            self.pacer.add(connection)

    def connection_closed(self, connection: OpenConnection, last_traffic_at: float | None) -> None:
        self.pacer.discard(connection)
        if timer := self._newcomers.pop(connection, None):
            timer.cancel()
        if last_traffic_at is not None:
            self._last_traffic_at = max(self._last_traffic_at, last_traffic_at)

    @property
    def has_recent_arrival(self) -> bool:
        return self._clock.time() < self.arrivals_stop_at

    @property
    def quiet_at(self) -> float:
        """When the drain is over, if nothing else happens."""
        return math.inf if self._traffic.open_connections else self._last_traffic_at + self._quiet

    def waiting_for(self) -> str:
        if self.has_recent_arrival:
            return f"the load balancer to stop sending new connections ({self.arrivals} since shedding began)"
        counts = Counter(connection.protocol for connection in self._traffic.open_connections)
        if not counts:
            return f"{self._quiet:g}s without traffic (DRAIN_QUIET)"
        text = ", ".join(f"{count} {protocol}" for protocol, count in sorted(counts.items()))
        text += " connection to close" if counts.total() == 1 else " connections to close"
        streams_end_in = (self.pacer.streams_end_at or 0) - self._clock.time()
        if 0 < streams_end_in < math.inf:
            text += f"; streams are ended in {streams_end_in:.1f}s (DRAIN_STREAM_GRACE)"
        return text

    def _tell(self, connection: OpenConnection) -> None:
        self._newcomers.pop(connection, None)
        self.pacer.add(connection)
        connection.leave()
