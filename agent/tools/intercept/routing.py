"""The routes that bring the app's answers back to the agent.

The agent connects from the client's address, so the answers would otherwise leave for the real client.
As `ip` would show them:

    rule:   from 127.0.0.1 iif lo ipproto tcp sport 8080 lookup 7712 proto 77
    route:  local default dev lo table 7712 proto 77
"""

import socket
from socket import AddressFamily
from typing import Any

from pyroute2 import IPRoute

from agent.base.errors import CommandError
from agent.tools.intercept.plan import LOOPBACKS

TABLE = 7712
PRIORITY = 7712  # This is ahead of the main table's 32766.
OWNER = 77  # The kernel stores this "protocol" with each rule and route, which marks them as ours.
_LOOPBACK_INDEX = 1

# The family and number of one of the app's ports.
AppPort = tuple[AddressFamily, int]


def installed() -> set[AppPort]:
    with IPRoute() as netlink:
        return _ports(netlink)


def check_table_is_free() -> None:
    """Refuse a routing table that is in use. Our route makes every address local, which would break it."""
    with IPRoute() as netlink:
        owners = {rule.get("protocol") for rule in _rules(netlink)}
        owners |= {route["proto"] for route in _routes(netlink)}
    if owners - {OWNER}:
        raise CommandError(f"something else uses routing table {TABLE} here, so nothing was changed")


def set_ports(wanted: set[AppPort]) -> None:
    """Leave exactly the rules and routes that these ports need."""
    with IPRoute() as netlink:
        present = _ports(netlink)
        routed = {AddressFamily(route["family"]) for route in _routes(netlink) if route["proto"] == OWNER}
        families = {family for family, _ in wanted}
        for family in families - routed:
            netlink.route("add", **_route(family))
        for port in sorted(wanted - present):
            netlink.rule("add", **_rule(*port))
        for port in present - wanted:
            netlink.rule("del", **_rule(*port))
        for family in routed - families:
            netlink.route("del", **_route(family))


def _ports(netlink: IPRoute) -> set[AppPort]:
    return {
        (AddressFamily(rule["family"]), int(rule.get("sport_range").partition(":")[0]))
        for rule in _rules(netlink)
        if rule.get("protocol") == OWNER
    }


def _rules(netlink: IPRoute) -> list[Any]:
    return [rule for rule in netlink.get_rules(socket.AF_UNSPEC) if rule.get_attr("FRA_TABLE") == TABLE]


def _routes(netlink: IPRoute) -> list[Any]:
    return [route for route in netlink.get_routes(socket.AF_UNSPEC) if route.get_attr("RTA_TABLE") == TABLE]


def _rule(family: AddressFamily, port: int) -> dict[str, Any]:
    return {
        "family": family,
        "priority": PRIORITY,
        "src": LOOPBACKS[family],
        "iifname": "lo",
        "ip_proto": socket.IPPROTO_TCP,
        "sport_range": f"{port}:{port}",
        "table": TABLE,
        "protocol": OWNER,
    }


def _route(family: AddressFamily) -> dict[str, Any]:
    return {
        "family": family,
        "type": "local",
        "scope": "host",
        "dst_len": 0,
        "oif": _LOOPBACK_INDEX,
        "table": TABLE,
        "proto": OWNER,
    }
