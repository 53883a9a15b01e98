"""Adds the agent's readiness to each service, and keeps what the job's own checks prove.

A check straight on the app fails while the app restarts, and Consul would withdraw an instance that the agent
is holding. So with a hold the agent makes that check itself, and Consul asks the agent.
"""

from agent.inject.nomad.group import Group, Route, sidecar_of
from agent.inject.nomad.hcl import Attribute, Block, quoted
from agent.inject.nomad.marks import Changes, block_lines
from agent.inject.nomad.ports import ADMIN_LABEL

_READINESS = {"type": '"http"', "port": quoted(ADMIN_LABEL), "path": '"/readyz"', "interval": '"1s"'}
_MOVABLE = {"name", "type", "port", "path", "interval", "timeout", "method", "protocol"}


def why_not_movable(group: Group) -> str | None:
    """Why the agent cannot stand in for the checks that would withdraw the instance, if it cannot."""
    if any(service in group.app.items for service in group.services):
        return "Nomad deregisters a task's own service when it restarts the task"
    http_checks = set()
    for route, service, check in _withdrawing_checks(group):
        if len(service.blocks("check")) > 1:
            return f"the service at line {service.line} has several checks"
        if reason := _what_is_special(group, route, service, check):
            return f"the check at line {check.line} {reason}"
        if check.literal("type") == "http":
            http_checks.add((route.name, check.literal("path")))
    return "the app has more than one HTTP check" if len(http_checks) > 1 else None


def put_checked_route_first(group: Group) -> None:
    """A bare path in DRAIN_APP_CHECK is asked of the agent's main port."""
    checked = [route for route, _, check in _withdrawing_checks(group) if check.literal("type") == "http"]
    group.routes.sort(key=lambda route: route not in checked)


def moved_variables(group: Group) -> dict[str, str]:
    """The settings with which the agent makes the job's HTTP check. It always makes a TCP one."""
    for _, _, check in _withdrawing_checks(group):
        if check.literal("type") == "http":
            names = {"path": "", "interval": "_INTERVAL", "timeout": "_TIMEOUT"}
            found = {f"DRAIN_APP_CHECK{end}": check.literal(name) for name, end in names.items()}
            return {name: value for name, value in found.items() if value}
    return {}


def wire(group: Group, changes: Changes, *, move: bool, transparent: bool) -> None:
    for service in group.services:
        checks = service.blocks("check")
        if move and checks and group.is_in_consul(service):
            _hand_to_agent(group, changes, checks[0])
            continue
        port = service.attribute("port")
        for check in checks:
            # A check with no port follows its service, which is about to lead to the agent.
            follows = not check.attribute("port") and check.literal("type") != "script"
            if port and follows and not transparent and not sidecar_of(service):
                changes.set(check, "port", port.value.text)
        name = {"name": '"drain-agent"'} if checks else {}
        changes.add(service, block_lines("check", name | _READINESS | {"timeout": '"1s"'}))


def _hand_to_agent(group: Group, changes: Changes, check: Block) -> None:
    for name, value in _READINESS.items():
        changes.set(check, name, value)
    how = "It is DRAIN_APP_CHECK, which must answer 2xx with no redirect"
    how = how if check.literal("type") == "http" else "The agent connects to the app's port"
    group.note(f"the check at line {check.line} moved into the agent, and Consul asks /readyz. {how}.")


def _withdrawing_checks(group: Group) -> list[tuple[Route, Block, Block]]:
    """Nomad's own registry lists an instance whatever its checks say, so only Consul's count."""
    return [
        (route, service, check)
        for route in group.routes
        for service in filter(group.is_in_consul, route.services)
        for check in service.blocks("check")
    ]


def _what_is_special(group: Group, route: Route, service: Block, check: Block) -> str | None:
    for item in check.items:
        if not isinstance(item, Attribute):
            return f"has a {item.kind} block"
        if item.name not in _MOVABLE:
            return f"sets {item.name}"
        if item.literal is None and item.name != "name":
            return f"has a computed {item.name}"
    kind = check.literal("type")
    is_plain_get = (check.literal("method") or "GET", check.literal("protocol") or "http") == ("GET", "http")
    if kind != "tcp" and not (kind == "http" and is_plain_get and (check.literal("path") or "")[:1] == "/"):
        return "is neither a TCP check nor a plain GET"
    if group.route_name(check.literal("port") or service.literal("port") or "") != route.name:
        return "is on another port"
    return None
