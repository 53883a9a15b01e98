"""Why a connection is still open, in an operator's words."""

from agent.base.pace import Pace
from agent.protocols.table import pace_of
from agent.protocols.tracker import Tracker
from agent.relay.closing import FINISHED, Link, Outcome, State

_BY_PACE = {
    Pace.SOCKET: "it has not had its turn to be closed, or has not answered the goodbye",
    Pace.STREAM: "it is a stream or a long poll, and DRAIN_STREAM_GRACE sets when those begin to end",
    Pace.OPAQUE: "the agent cannot see where its messages end",
}


def why_open(
    link: Link, tracker: Tracker, client_is_behind: bool, app_is_behind: bool, owes_reply: bool
) -> str:
    if link.state in (State.WAITING, State.CONNECTING, State.REFUSING):
        return "the app has not taken the connection"
    if client_is_behind:
        return "the client has not read all that it was sent"
    if app_is_behind:
        return "the app has not read all that it was sent"
    if owes_reply:
        return "the client has not answered the Close; it must read its socket, and no setting replaces that"
    if link.state in FINISHED:
        was_dropped = tracker.unfinished and Outcome.FORCED in link.outcome
        return "it ended before the app had finished" if was_dropped else "the client has not closed its end"
    if reason := tracker.waiting_for or _BY_PACE.get(pace_of(tracker)):
        return reason
    return "the app has not finished its answer" if tracker.requests_in_flight else "the client has not left"
