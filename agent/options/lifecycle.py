from agent.config.settings import Settings
from agent.lifecycle.start_gate import StartGate
from agent.lifecycle.timing import Timing


def lifecycle_options(settings: Settings) -> Timing:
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


def start_gate(settings: Settings) -> StartGate:
    return StartGate(settings.min_healthy_time, settings.start_timeout, settings.max_failed_starts)
