"""Decides when a drain ends a stream, and how. HTTP/1 and HTTP/2 share these rules.

By default a stream runs until the last call, unless it is a feed that will be resumed. The evidence is
that an `EventSource` reads it, that the app has never finished a stream on its path, and that it has event
ids or a stream on that path has outlasted DRAIN_TIMEOUT.

At the last call, a reader that would take a proper end for a whole answer gets an error instead, as it would
if the app were killed. An operator who sets DRAIN_STREAM_GRACE to a time, or sets DRAIN_STREAM_END, has said
that the readers come back, and is believed.
"""

from typing import NamedTuple

from agent.base.doubt import Doubt
from agent.config.settings import Settings
from agent.protocols.goodbye import Terms
from agent.protocols.streams.stream import Stream
from agent.protocols.streams.subscription import Reader, Subscription

# The last call comes 2 s before the deadline. An answer that would be lost may use most of that to finish.
_EXTRA_TIME, _DROP_TIME = 1.5, 0.5
_LAST_HANDOVER = 1.0  # seconds before the deadline

_UNKNOWN_READER = Doubt(
    "an event stream whose reader may not reconnect after an error",
    "if it does, set DRAIN_STREAM_END=abrupt; if the stream is one long answer, raise DRAIN_TIMEOUT",
)
_UNKNOWN_STREAM = Doubt(
    "an event stream with no event ids, which may have been one long answer",
    "if its readers reconnect, set DRAIN_STREAM_GRACE to a time; if not, raise DRAIN_TIMEOUT",
)
_SESSION = Doubt(
    "an MCP stream, whose session cannot move to another instance",
    "no setting can move it: use MCP's Streamable HTTP transport without sessions",
)


class Ending(NamedTuple):
    is_abrupt: bool = False  # The reader gets an error, and not the proper end of the response.
    is_forced: bool = False
    doubt: Doubt | None = None


def may_end_early(stream: Stream | None, age: float, settings: Settings) -> bool:
    """Return True if the order to `end` applies to a stream, or with None to a long poll.

    `age` is how old it was when shedding began. With a time in DRAIN_STREAM_GRACE the order applies to every
    stream, even one that begins later, so the goodbyes do not ask.
    """
    if settings.stream_grace == "auto":
        is_final = isinstance(stream, Subscription) and stream.reader is not Reader.EVENT_SOURCE
        return age >= settings.timeout and not (is_final and settings.stream_end == "auto")
    if settings.stream_grace == "off" or not isinstance(stream, Subscription):
        return False
    return _resumes(stream, settings) and not stream.history.has_ended


def ending_of(stream: Stream | None, settings: Settings) -> Ending:
    if not isinstance(stream, Subscription):
        return Ending()  # An RPC ends with a status that tells its caller to try again.
    must_drop = settings.stream_end == "abrupt" or not stream.events.may_end
    if stream.events.opens_session:
        return Ending(must_drop, doubt=_SESSION)
    if settings.stream_grace_time is not None or settings.stream_end != "auto":
        survives = not must_drop or settings.stream_end == "abrupt" or stream.reader is Reader.EVENT_SOURCE
        return Ending(must_drop, doubt=None if survives else _UNKNOWN_READER)
    if stream.reader is Reader.EVENT_SOURCE:
        return Ending(must_drop, doubt=None if _resumes(stream, settings) else _UNKNOWN_STREAM)
    if stream.reader is Reader.LIBRARY:
        return Ending(is_abrupt=True, doubt=_UNKNOWN_READER)
    return Ending(is_abrupt=True, is_forced=True)


def last_moment(stream: Stream | None, last_call_at: float, terms: Terms) -> float:
    """Return when to end a stream that had its last call at this time. A fixed delay keeps the pace."""
    if not ending_of(stream, terms.settings).is_forced:
        return last_call_at
    return min(last_call_at + _EXTRA_TIME, max(last_call_at, terms.deadline - _DROP_TIME))


def is_endless_response(is_get: bool, began_at: float, now: float, last_chance: bool, terms: Terms) -> bool:
    """Return True if a response of no known kind has run so long that it is left to the app's own shutdown.

    An app that dies at once on its signal cuts such a response. So that happens early only to a GET that
    was older than DRAIN_TIMEOUT when the drain began, such as a watch, and only if DRAIN_HANDOVER is a time.
    Any other gets nearly all of the drain's time.
    """
    timeout = terms.settings.timeout
    if now >= terms.deadline - min(_LAST_HANDOVER, timeout / 8):
        return now - began_at > timeout
    drain_began_at = terms.deadline - timeout
    may_be_early = last_chance or terms.settings.handover != "auto"
    return may_be_early and is_get and drain_began_at - began_at > timeout


def _resumes(stream: Subscription, settings: Settings) -> bool:
    if stream.reader is not Reader.EVENT_SOURCE or stream.events.opens_session:
        return False
    stream.note_age()
    is_endless = stream.history.longest >= settings.timeout and not stream.history.has_ended
    return stream.events.has_ids or is_endless
