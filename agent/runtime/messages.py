"""What the agent tells its operator at the start, and at the beginning and the end of a drain."""

from agent import __version__
from agent.admin.report_file import report_origin, write_report
from agent.base.logs import Logger
from agent.config.settings import Settings
from agent.lifecycle.machine import Lifecycle
from agent.lifecycle.report import Report
from agent.workload.bypass import count_bypassed

log = Logger(__name__)

_POINT_THEM = (
    "unless they are scrapers or checks, point the service at DRAIN_LISTEN, as `drain-agent inject` does"
)
_REDIRECT_THEM = "run `drain-agent intercept` before the app starts: it redirects only new connections"


def log_start(settings: Settings, wraps_app: bool, max_connections: int) -> None:
    mode = settings.effective_consul_mode
    plus = "plus" if wraps_app else "plus, on Kubernetes or under the launcher,"
    log.info(
        "starting",
        version=__version__,
        ports={port.name: f"{port.listen} -> {port.app_address}" for port in settings.all_ports},
        admin=str(settings.admin_listen),
        **({} if mode == "off" else {"consul": mode}),
        kill_timeout=f"must be at least {settings.kill_timeout:g}s, {plus} the app's own shutdown time",
    )
    for warning in settings.warnings:
        log.warning("check the settings", problem=warning)
    if (settings.max_connections or 0) > max_connections:
        log.warning(
            "DRAIN_MAX_CONNECTIONS is more than the file limit allows; raise the hard limit",
            max_connections=max_connections,
        )


async def look_for_bypasses(settings: Settings, lifecycle: Lifecycle) -> None:
    try:
        count = await count_bypassed(port.app_address for port in settings.all_ports)
    except OSError as error:
        log.debug("cannot look for connections that bypass the agent", error=str(error))
        count = 0
    lifecycle.note_bypassed(count)
    if count:
        log.warning(
            "some connections go straight to the app, and are not drained",
            bypassed_connections=count,
            fix=_REDIRECT_THEM if settings.transparent else _POINT_THEM,
        )


def publish_report(settings: Settings, report: Report) -> None:
    fields = report.as_dict() | report_origin()
    (log.info if report.outcome == "clean" else log.warning)("drained", **fields)
    if settings.report_file:
        write_report(settings.report_file, fields)
