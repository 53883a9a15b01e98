"""Connections with no protocol to say goodbye in."""

import math

from agent.protocols.goodbye import Goodbye, Handover, Lull, Output, Terms
from agent.protocols.tracker import Opaque, Tracker


class OpaqueGoodbye(Goodbye[Tracker]):
    """A FIN in a lull. That may still split a message, so it counts as forced."""

    def __init__(self, tracker: Tracker, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._lull = Lull()

    @property
    def is_passive(self) -> bool:
        return self._lull.give_up_at is None

    def from_client(self, data: bytes, now: float) -> Handover | None:
        if self.out.finished:
            return None
        self._lull.last_byte_at = now
        found = self.tracker.identify(data)
        self.out.to_app.append(data[: len(data) - len(found[1])] if found else data)
        return found

    def from_app(self, data: bytes, now: float) -> Handover | None:
        if self.out.finished:
            return None
        self._lull.last_byte_at = now
        self.out.to_client.append(data)
        successor = self.tracker.from_app(data)
        return (successor, b"") if successor else None

    def end(self, now: float, begun_by: float) -> None:
        self._lull.seek(now, self.terms)

    def stay(self) -> None:
        if not self.out.finished:
            self._lull = Lull()

    def advance(self, now: float) -> None:
        self.wake_at = self._lull.due_at
        if now >= self.wake_at:
            self.out.finished = self.out.forced = True
            # This was HTTP until we lost track of it, and a FIN could pass for the end of a response.
            self.out.by_reset = isinstance(self.tracker, Opaque) and self.tracker.limit is not None
            self.wake_at = math.inf
