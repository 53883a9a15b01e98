"""Checks that `intercept` has been run. Without it clients are served, but they all bypass the agent."""

from collections.abc import Iterator

from pyroute2 import NetlinkError

from agent.base.errors import CommandError
from agent.config.settings import Settings
from agent.tools.intercept import routing
from agent.tools.intercept.plan import plan, usable_families
from agent.tools.validate.result import Result

_FIX = "Run `drain-agent intercept` in the app's network, as `drain-agent inject --transparent` arranges."


def check_steering(settings: Settings) -> Iterator[Result]:
    """Check the routing rules only, because reading the firewall's rules takes NET_ADMIN."""
    if not settings.transparent:
        return
    try:
        wanted, installed = plan(settings.all_ports, usable_families()), routing.installed()
    except (CommandError, NetlinkError, OSError) as error:
        yield Result("?", "Steering", f"cannot tell whether `intercept` has been run ({error})")
        return
    missing = {(each.family, each.app_port) for each in wanted} - installed
    for port in sorted({port for _, port in missing}):
        detail = f"port {port} is not redirected, so its clients bypass the agent and are never drained"
        yield Result("warn", "Steering", detail, _FIX)
    if not missing:
        yield Result("ok", "Steering", "`intercept` has been run for every port")
