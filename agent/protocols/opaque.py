"""Raw TCP: connections whose protocol the agent does not know, and TLS that it only relays.

The agent has no goodbye for these, but the app may have one. So they are left to the app, which gets its
stop signal while they are still relayed. An app that dies at once on that signal would drop a query that it
is working on. So if the client had spoken last when shedding began, the signal first waits for the answer.
If nothing can signal the app in time, the agent sends a FIN in a quiet moment, which counts as forced.
"""

import math

from agent.base.doubt import Doubt
from agent.protocols.goodbye import QUIET_MOMENT, Goodbye, Output, QuietMoment, Successor, Terms
from agent.protocols.tracker import Opaque, Tracker

# A call that begins later is waited for too, once it has been open for this many seconds. Waiting for every
# call would never end on a busy connection, and would leave an app that stops gracefully too little time.
LONG_CALL = 3.0

_UNANSWERED = Doubt(
    "raw TCP or TLS that the app closed without answering what the client sent last",
    "make the app finish its calls on its stop signal, or set DRAIN_HANDOVER=off to stop it later; "
    "for TLS, give the agent DRAIN_TLS_CERT",
)
_RECORD_HEADER_BYTES = 5
_LONGEST_FINISHED_BYTES = 80  # a TLS 1.3 client's ChangeCipherSpec and Finished records
_ALERT, _TLS13_ALERT_BYTES = 0x15, 24


class Unidentified(Tracker):
    """A connection whose first bytes have not shown its protocol yet."""

    __slots__ = ()

    def identify(self, data: bytes) -> Successor | None:
        """Take the client's next bytes. Once the protocol is known, return its tracker and the rest."""
        raise NotImplementedError


class RelayedTls(Opaque):
    """Tells TLS's own messages from the app's by their sizes, to judge who really spoke last.

    In TLS 1.3 a client sends its first request right behind its Finished message. OpenSSL then sends two
    session tickets of equal size, which are no answer to it. A client's closing alert is no request either.
    """

    __slots__ = ("_app_bytes", "_client_bytes", "_client_turns", "_first_record_bytes")

    def __init__(self) -> None:
        super().__init__()
        self._client_turns = self._client_bytes = self._app_bytes = self._first_record_bytes = 0

    def from_client(self, data: bytes) -> None:
        if self._app_bytes or not self._client_turns:
            self._client_turns += 1
            self._client_bytes = self._app_bytes = self._first_record_bytes = 0
        self._client_bytes += len(data)
        is_alert = data[0] == _ALERT or len(data) == _TLS13_ALERT_BYTES
        self.client_spoke_last |= not is_alert

    def from_app(self, data: bytes) -> None:
        if not self._app_bytes:
            self._first_record_bytes = _RECORD_HEADER_BYTES + int.from_bytes(data[3:_RECORD_HEADER_BYTES])
        self._app_bytes += len(data)
        has_asked = self._client_turns == 2 and self._client_bytes > _LONGEST_FINISHED_BYTES
        self.client_spoke_last = has_asked and self._app_bytes == 2 * self._first_record_bytes


def opaque_tracker_for(first_bytes: bytes) -> Opaque:
    return RelayedTls() if first_bytes.startswith(b"\x16") else Opaque()


def has_open_call(tracker: Tracker) -> bool:
    """Return True for raw TCP on which the app may owe an answer. Only then does it need a goodbye."""
    return isinstance(tracker, Opaque) and tracker.client_spoke_last


def has_long_call(tracker: Tracker, client_silent_for: float) -> bool:
    return has_open_call(tracker) and client_silent_for >= LONG_CALL


class OpaqueGoodbye(Goodbye[Tracker]):
    def __init__(self, tracker: Tracker, terms: Terms, out: Output) -> None:
        super().__init__(tracker, terms, out)
        self._quiet = QuietMoment()
        self._had_open_call = False  # The client had spoken last when shedding began.
        self._client_has_left = False

    @property
    def is_passive(self) -> bool:
        return self._quiet.give_up_at is None

    def from_client(self, data: bytes, now: float) -> Successor | None:
        if self.out.finished:
            return None
        self._quiet.last_byte_at = now
        self._had_open_call &= has_open_call(self.tracker)  # A client that speaks again has had its answer.
        if not isinstance(self.tracker, Unidentified):
            return super().from_client(data, now)
        found = self.tracker.identify(data)
        self.out.to_app.append(data[: len(data) - len(found[1])] if found else data)
        return found

    def from_app(self, data: bytes, now: float) -> Successor | None:
        if self.out.finished:
            return None
        self._quiet.last_byte_at = now
        return super().from_app(data, now)

    def leave(self, now: float) -> None:
        self._had_open_call = has_open_call(self.tracker)

    def end(self, now: float) -> None:
        self._quiet.seek(now, self.terms)

    def stay(self) -> None:
        self._had_open_call = False
        if not self.out.finished:
            self._quiet = QuietMoment()

    def is_left_to_app(self, now: float, last_chance: bool) -> bool:
        # An answer may come in many parts, so it is over only once the app has gone quiet.
        is_answered = not has_open_call(self.tracker) and now >= self._quiet.last_byte_at + QUIET_MOMENT
        return self.is_passive and (last_chance or is_answered or not self._had_open_call)

    def client_ended(self) -> None:
        self._client_has_left = True

    def app_ended(self, cuts: bool) -> None:
        super().app_ended(cuts)
        if has_open_call(self.tracker) and not (self._client_has_left or self.out.finished):
            self.out.doubt = _UNANSWERED

    def advance(self, now: float) -> None:
        self.wake_at = self._quiet.due_at
        if now >= self.wake_at:
            self.out.finished = self.out.forced = True
            # If this was HTTP until parsing was given up, a FIN could pass for the end of a response.
            self.out.by_reset = isinstance(self.tracker, Opaque) and self.tracker.limit is not None
            self.wake_at = math.inf
