"""Fits a drain's steps to its one deadline. With the default settings they come at these times:

     0 s   The instance is withdrawn.
     5 s   Shedding begins: every connection is told to leave.
    15 s   The last stretch begins. If clients still arrive, the listeners close. Raw TCP is handed over.
    18 s   The last of the paced closes is ordered.
    20 s   The deadline cuts what is left.

With a short DRAIN_TIMEOUT, each margin shrinks to a share of the time that is left.
"""

import math
from dataclasses import replace

from agent.config.settings import Settings

CONFIRMATION_PATIENCE = 2.0  # how long after the minimum delay Consul may still confirm the withdrawal
LAST_CLOSE_MARGIN = 2.0
LONGEST_LAST_STRETCH = 5.0
# A platform that restarts every task signals the launcher and the agent together, in either order. A drain
# under DRAIN_HOLD lasts at least this long, so that the agent's own signal can still make it an ordinary one.
HELD_QUIET = 0.5
HELD_SPREAD = 1.0


def last_close_at(shedding_at: float, deadline: float) -> float:
    """Return when the paced closes must be done. They get at least half of the time that shedding has."""
    return deadline - min(LAST_CLOSE_MARGIN, (deadline - shedding_at) / 2)


def last_stretch(settings: Settings) -> float:
    """Return how long before the deadline the listeners may close and the app may be handed the rest."""
    return min(LONGEST_LAST_STRETCH, settings.timeout / 4)


def confirmation_due_at(min_delay_ends_at: float, deadline: float) -> float:
    """Return when to stop waiting for Consul. Shedding keeps at least half of the time that is left."""
    return min_delay_ends_at + min(CONFIRMATION_PATIENCE, (deadline - min_delay_ends_at) / 2)


def stream_grace_ends_at(settings: Settings, shedding_at: float) -> float:
    return math.inf if settings.stream_grace_time is None else shedding_at + settings.stream_grace_time


def handover_at(settings: Settings, shedding_at: float, deadline: float) -> float:
    """Return the earliest time for a hand-over."""
    if settings.handover is None:
        return math.inf
    if settings.handover != "auto":
        return min(shedding_at + settings.handover, deadline - min(LAST_CLOSE_MARGIN, last_stretch(settings)))
    # The end of the stream grace would cut raw TCP connections, so the app gets its chance by then.
    return max(
        shedding_at, min(deadline - last_stretch(settings), stream_grace_ends_at(settings, shedding_at))
    )


def while_held(settings: Settings) -> Settings:
    """Return the settings for a drain under DRAIN_HOLD. New clients wait for all of it, so it hurries."""
    assert settings.hold is not None
    handover = settings.handover
    if handover is not None:
        handover = HELD_QUIET if handover == "auto" else max(min(handover, settings.hold / 4), HELD_QUIET)
    return replace(settings, quiet=HELD_QUIET, spread=min(settings.spread, HELD_SPREAD), handover=handover)
