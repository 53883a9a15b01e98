"""What a drain will do and when, with these settings."""

import math
import os
from collections.abc import Iterator

from agent.config.settings import Settings
from agent.lifecycle import timing

NOMAD_MAX_KILL_TIMEOUT = 30  # This is the default of a Nomad client's max_kill_timeout.


def timeline(settings: Settings) -> Iterator[str]:
    yield "A drain, from the signal:"
    for seconds, event in sorted(_events(settings), key=lambda event: event[0]):
        if seconds < settings.timeout:
            yield f"{seconds:>7g}s  {event}"
    yield f"{settings.timeout:>7g}s  deadline: whatever is still open is cut"
    if settings.hold is not None:
        yield ""
        yield "When the app alone restarts or crashes:"
        yield f"{0:>7g}s  it stays in service; open connections are told to leave, and new ones wait"
        yield f"{'':>8}  they are let in once the app is healthy again"
        yield f"{settings.hold:>7g}s  the hold runs out: the instance is withdrawn, and they are refused"


def _events(settings: Settings) -> Iterator[tuple[float, str]]:
    shedding, deadline, grace = settings.min_delay, settings.timeout, settings.stream_grace_time
    last_close = timing.last_close_at(shedding, deadline)
    first_close = min(shedding + settings.quiet, last_close)
    withdrawal, lag = "readiness fails", ""
    if settings.effective_consul_mode != "off":
        withdrawal += " and Consul is told"
        lag = f" (up to {timing.confirmation_due_at(shedding, deadline) - shedding:g}s later if Consul lags)"
    yield 0, f"withdrawing: {withdrawal}; traffic is served as usual"
    yield shedding, f"shedding: connections are told to leave{lag}"
    yield shedding + settings.quiet, "drained, at the earliest: the drain ends once nothing is left"
    sockets = "WebSockets with no call open" if settings.ws_reply_wait == "auto" else "WebSockets"
    yield first_close, f"{sockets} start to be closed, if new connections have stopped"
    yield shedding + settings.idle_grace, "idle HTTP/1.x connections are closed"
    listeners_close = max(shedding, deadline - timing.last_stretch(settings))
    yield listeners_close, "the listeners close, if new connections still arrive"
    ended = "streams and raw TCP connections"
    if (handover := timing.handover_at(settings, shedding, deadline)) < deadline:
        yield handover, "hand-over: if only raw TCP or endless responses are left, the app is told to stop"
        ended = "streams, and raw TCP connections that were not handed over,"
    if settings.stream_grace == "auto":
        yield first_close, f"streams older than {settings.timeout:g}s start to be ended"
    if settings.stream_grace is None:
        yield first_close, "event streams that an EventSource will resume start to be ended"
    if grace is not None and shedding + grace < last_close:
        yield max(first_close, shedding + grace), f"{ended} start to be ended"
    yield last_close, f"the last {ended} are ended"
    if settings.ws_reply_wait == "auto":
        yield last_close, "the last WebSockets are closed, though they may have a call open"


def kill_timeout(settings: Settings) -> Iterator[str]:
    """Advise for the platform that the environment shows, or for each if it shows none."""
    seconds = math.ceil(settings.kill_timeout)
    on_nomad = bool(settings.nomad_alloc_id)
    on_kubernetes = not on_nomad and bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    yield f"The kill timeout must be at least {seconds}s:"
    if not on_kubernetes:
        yield f'  Nomad       kill_timeout = "{seconds}s" on the agent\'s task; inject sets this for you'
    if not on_kubernetes and seconds > NOMAD_MAX_KILL_TIMEOUT:
        yield f"              raise the clients' max_kill_timeout ({NOMAD_MAX_KILL_TIMEOUT}s by default)"
    if not on_nomad:
        yield f"  Kubernetes  terminationGracePeriodSeconds: {seconds}, plus the app's own shutdown time;"
        yield "              inject and the controller set this for you"
    if not on_kubernetes:
        yield f"  Wrapper     {seconds}s, plus the app's own shutdown time; likewise under the launcher"
    yield ""
