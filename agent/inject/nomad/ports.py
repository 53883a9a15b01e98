"""Gives the agent ports of its own and leads the clients there. The app keeps the ports that it has."""

import itertools
import re
from collections.abc import Iterator

from agent.inject.nomad.group import Group, Route, sidecar_of
from agent.inject.nomad.hcl import quoted
from agent.inject.nomad.marks import Changes, block_lines

ADMIN_LABEL = "drain"
_ADMIN_PORT = 7711
_FIRST_LISTENER = 7710
_CONSUL_PORT = "8500"


def wire(group: Group, changes: Changes, transparent: bool) -> dict[str, str]:
    """Returns the agent's variables for its ports."""
    free = _free_numbers(group, _FIRST_LISTENER)
    variables: dict[str, str] = {}
    for index, route in enumerate(group.routes):
        prefix = f"DRAIN_PORTS__{_setting_name(route)}__" if index else "DRAIN_"
        number = next(free)
        listen = str(number) if transparent else _lead_to_agent(group, changes, route, number)
        variables |= {f"{prefix}LISTEN": listen, f"{prefix}APP_ADDRESS": _app_address(group, route)}
    return variables | _add_admin_port(group, changes, free)


def _setting_name(route: Route) -> str:
    name = re.sub(r"_+", "_", route.variable).strip("_").upper()
    return name if name[:1].isalpha() and name != "MAIN" else f"APP_{name}"


def _free_numbers(group: Group, first: int) -> Iterator[int]:
    taken = {str(_ADMIN_PORT), *re.findall(r"\d+", group.block.inside.text)}
    return (number for number in itertools.count(first) if str(number) not in taken)


def _app_address(group: Group, route: Route) -> str:
    if not route.port:
        return route.name
    if not re.fullmatch(r"[\w-]+", route.name, re.ASCII):
        raise group.refusal(
            f'Nomad has no variable for the port "{route.name}".', "Use a label like my_port."
        )
    # On the host's network, this is the address at which the service has been reaching the app.
    # An env block knows the port by its label as written, dashes included.
    return f"${{NOMAD_{'PORT' if group.has_own_network else 'ADDR'}_{route.name}}}"


def _lead_to_agent(group: Group, changes: Changes, route: Route, number: int) -> str:
    """Returns the address on which the agent must listen."""
    label = f"{ADMIN_LABEL}_{route.variable}"
    plain = [service for service in route.services if not sidecar_of(service)]
    for service in route.services:
        if not (sidecar := sidecar_of(service)):
            changes.set(service, "port", quoted(label))
        elif proxy := sidecar.block("proxy"):
            changes.set(proxy, "local_service_port", str(number))
        else:
            changes.add(sidecar, block_lines("proxy", {"local_service_port": str(number)}))
    if route.services and not plain and not route.is_static:
        group.note(f"Envoy reaches the app's port {route.name} through the agent.")
        return f"127.0.0.1:{number}"
    _add_port(group, changes, label, _take_static(group, changes, route), number, like=route)
    _explain(group, route, label)
    return str(number) if group.has_own_network else f"${{NOMAD_ADDR_{label}}}"


def _take_static(group: Group, changes: Changes, route: Route) -> dict[str, str]:
    """Clients know a static port by its number, so it must lead to the agent wherever it can."""
    static = route.port.attribute("static") if route.port and route.is_static else None
    if not route.port or not static:
        return {}
    if group.has_own_network:
        changes.set(route.port, "static", "0")
        if not route.port.attribute("to"):
            changes.set(route.port, "to", static.value.text)
        group.note(f'the static port of "{route.name}" leads to the agent. Only TCP gets through it.')
        return {"static": static.value.text}
    cure = 'Give the group `network { mode = "bridge" }`, where the agent can take a static port over.'
    if not route.services:
        raise group.refusal(f'the app holds the static port "{route.name}", and has no service.', cure)
    group.note(f'clients that use the static port "{route.name}" and not the service are not drained. {cure}')
    return {}


def _explain(group: Group, route: Route, label: str) -> None:
    if not route.services and not route.is_static:
        group.note(
            f'no service names port "{route.name}". Only clients of the new port "{label}" are drained.'
        )
    elif not all(map(sidecar_of, route.services)):
        group.note(f'the service has the agent\'s port "{label}". The app keeps port "{route.name}".')
    spellings = route.variable.replace("_", "[-_]")
    if re.search(rf"NOMAD_(HOST_PORT|HOST_ADDR|ADDR)_{spellings}\b", group.block.inside.text) or any(
        re.search(rf"NOMAD_PORT_{spellings}\b|server\.port=", each.inside.text) for each in route.services
    ):
        group.note(
            f'if a tag or a variable tells clients of port "{route.name}", give them "{label}" instead.'
        )


def _add_admin_port(group: Group, changes: Changes, free: Iterator[int]) -> dict[str, str]:
    number = next(free) if str(_ADMIN_PORT) in group.block.inside.text else _ADMIN_PORT
    _add_port(group, changes, ADMIN_LABEL, {}, number, like=group.routes[0])
    for proxy in group.transparent_proxies:
        changes.prepend(proxy, "exclude_inbound_ports", [quoted(str(number))])
        changes.prepend(proxy, "exclude_outbound_ports", [_CONSUL_PORT])
        group.note("the mesh's transparent proxy lets the agent's check in, and its calls to Consul out.")
    if not group.has_own_network:
        return {"DRAIN_ADMIN_LISTEN": f"${{NOMAD_ADDR_{ADMIN_LABEL}}}"}
    return {} if number == _ADMIN_PORT else {"DRAIN_ADMIN_LISTEN": str(number)}


def _add_port(
    group: Group, changes: Changes, label: str, attributes: dict[str, str], number: int, like: Route
) -> None:
    if label in group.ports or not group.network:
        cause = f'the agent needs a port named "{label}" in the network block.'
        raise group.refusal(cause, "Give the group a network block in which that name is free.")
    if group.has_own_network:
        attributes = attributes | {"to": str(number)}
    if like.port and (network := like.port.attribute("host_network")):
        attributes = attributes | {"host_network": network.value.text}
    changes.add(group.network, block_lines(f"port {quoted(label)}", attributes))
