"""Builds a drain's timers from the settings."""

from agent.config.settings import Settings
from agent.lifecycle.timing import Timing


def timing_from(settings: Settings) -> Timing:
    grace = settings.stream_grace
    return Timing(
        timeout=settings.timeout,
        min_delay=settings.min_delay,
        quiet=settings.quiet,
        spread=settings.spread,
        stream_grace=None if grace == "auto" else grace,
        endless_age=settings.timeout if grace == "auto" else None,
        handover=settings.handover,
        hold=settings.hold,
    )
