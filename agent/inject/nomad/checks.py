"""Adds the agent's readiness to each service, and keeps what the job's own checks prove.

A check on the app itself fails while the app restarts, and Consul would then withdraw an instance whose new
connections the agent is keeping waiting. So with DRAIN_HOLD the agent makes that check, and Consul asks the
agent. Where the agent cannot make the same check, the check stays on the app and DRAIN_HOLD stays off.
"""

from collections.abc import Iterator

from agent.inject.nomad.group import Group, sidecar_of
from agent.inject.nomad.job import Add, Change, Set, Stanza, Value
from agent.inject.nomad.ports import ADMIN_LABEL, is_on_the_allocations_address
from agent.inject.nomad.routes import Route, can_take_static
from agent.inject.plan import AppCheck

_READINESS = {"type": "http", "port": ADMIN_LABEL, "path": "/readyz", "interval": "1s"}
_MOVABLE = {"name", "type", "port", "path", "interval", "timeout", "method", "protocol", "on_update"}


def can_move(group: Group, routes: list[Route]) -> bool:
    """Return True if the agent can stand in for every check that would withdraw the instance."""
    if any(service in group.app.children for route in routes for service in route.services):
        return False  # Nomad deregisters a task's own service when it restarts the task.
    checks = _withdrawing_checks(group, routes)
    paths = {(route.name, check.text("path")) for route, _, check in checks if check.text("type") == "http"}
    return len(paths) <= 1 and all(_is_plain(group, *each) for each in checks)


def http_check(group: Group, routes: list[Route]) -> tuple[Route, AppCheck] | None:
    """Return the one HTTP check among checks that can move. The agent always makes a TCP one."""
    for route, _, check in _withdrawing_checks(group, routes):
        if check.text("type") == "http":
            interval, timeout = (
                group.seconds(check, name, "") if name in check else None for name in ("interval", "timeout")
            )
            return route, AppCheck(group.known(check, "path"), interval, timeout)
    return None


def add_readiness(group: Group, route: Route, *, move: bool, transparent: bool) -> Iterator[Change]:
    for service in route.services:
        checks = service.all("check")
        readiness: dict[str, Value] = dict(_READINESS)
        if is_on_the_allocations_address(service):
            # By default a check uses the node's address, whatever its service says. The allocation's network
            # may map no ports to the node, so the check gets its service's address_mode.
            readiness["address_mode"] = service.attributes["address_mode"]
        if move and checks and group.is_in_consul(service):
            yield from (Set(checks[0], name, value) for name, value in readiness.items())
            continue
        if not transparent:
            yield from _keep_on_the_app(group, route, service)
        name = {"name": "drain-agent"} if checks else {}
        yield Add(service, Stanza("check", "", {**name, **readiness, "timeout": "1s"}))


def _keep_on_the_app(group: Group, route: Route, service: Stanza) -> Iterator[Change]:
    """A check with no port follows its service's, which is about to change."""
    keeps_its_port = sidecar_of(service) and not (route.is_static and can_take_static(group, route))
    for check in service.all("check"):
        follows = "port" not in check and check.text("type") != "script" and check.text("expose") != "true"
        if follows and "port" in service and not keeps_its_port:
            yield Set(check, "port", service.attributes["port"])


def _withdrawing_checks(group: Group, routes: list[Route]) -> list[tuple[Route, Stanza, Stanza]]:
    """Nomad's own registry lists an instance whatever its checks say, so only Consul's count."""
    return [
        (route, service, check)
        for route in routes
        for service in filter(group.is_in_consul, route.services)
        for check in service.all("check")
    ]


def _is_plain(group: Group, route: Route, service: Stanza, check: Stanza) -> bool:
    """Return True for a service's only check, if it is a TCP connect or a plain GET on the service's port."""
    if len(service.all("check")) > 1 or check.children or not check.attributes.keys() <= _MOVABLE:
        return False
    if any(check.text(name) is None or check.variables(name) for name in check.attributes if name != "name"):
        return False
    is_get = (check.text("method", "GET"), check.text("protocol", "http")) == ("GET", "http")
    is_http = check.text("type") == "http" and is_get and (check.text("path") or "").startswith("/")
    port = group.port_name(check.text("port") or service.text("port") or "")
    return (is_http or check.text("type") == "tcp") and port == route.name
