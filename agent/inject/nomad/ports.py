"""Gives the agent ports of its own and leads the clients there. The app listens where it did."""

import re
from collections.abc import Iterator

from agent.inject.nomad.group import Group, named, sidecar_of, variable_name
from agent.inject.nomad.job import Add, Change, Merge, Prepend, Set, Stanza, Value
from agent.inject.nomad.routes import HELD_BY_THE_APP, Route, can_take_static
from agent.inject.plan import AppPort

ADMIN_PORT_KEY = "drain_agent_admin_port"
ADMIN_LABEL = "drain"
_CONSUL_PORT = 8500
_LOOPBACK = "127.0.0.1"
_FIRST_UNPRIVILEGED_PORT = 1024


def app_port(group: Group, route: Route) -> AppPort:
    if route.port and not re.fullmatch(r"[\w-]+", route.name, re.ASCII):
        raise group.refusal(
            f'Nomad has no variable for the port "{route.name}".', "Use a label like my_port."
        )
    if not group.has_own_network:
        _refuse_an_unmapped_port(group, route)
        # On the node's network, this is the address at which clients have been reaching the app.
        # An env block knows a port by its label as written, dashes included.
        address = f"${{NOMAD_ADDR_{route.name}}}" if route.port else route.name
        return AppPort(route.name, address, listen=f"${{NOMAD_ADDR_{_label(route)}}}")
    address = f"${{NOMAD_PORT_{route.name}}}" if route.port else route.name
    if host := _local_service_address(group, route):
        address = f"[{host}]:{address}" if ":" in host else f"{host}:{address}"
    return AppPort(route.name, address, is_local_only=route.is_mesh_only)


def numbers_in_use(group: Group) -> frozenset[int]:
    """Return every number in the group, since any of them could be a port that a task listens on."""
    declared = " ".join(group.inner_number(label) or "" for label in group.ports)
    return frozenset(map(int, re.findall(r"(?<!\d)\d{4,5}(?!\d)", f"{group.stanza.source} {declared}")))


def needs_a_privileged_port(group: Group, routes: list[Route]) -> bool:
    numbers = (group.known(route.port, "static") for route in routes if _takes_static(group, route))
    return not group.has_own_network and any(
        number.isdigit() and int(number) < _FIRST_UNPRIVILEGED_PORT for number in numbers
    )


def lead_to_agent(group: Group, route: Route, number: int) -> Iterator[Change]:
    label = _label(route)
    for service in route.services:
        if sidecar := sidecar_of(service):
            yield from _point_envoy(sidecar, number)
        elif group.known(service, "address_mode") == "driver":
            raise group.refusal(
                f"{named(service)} has the address of the app's container, where the agent does not listen.",
                "Remove its address_mode, and give it the label of a port that the task publishes.",
            )
        else:
            yield Set(service, "port", label)
    if route.is_mesh_only:
        return
    attributes: dict[str, Value] = {}
    if route.port and _takes_static(group, route):
        attributes["static"] = route.port.attributes["static"]
        yield from _give_up_static(group, route, route.port)
    yield _add_port(group, label, attributes, number, like=route)
    _say_who_stays_direct(group, route)


def add_admin_port(group: Group, routes: list[Route], number: int) -> Iterator[Change]:
    yield _add_port(group, ADMIN_LABEL, {}, number, like=routes[0])
    for proxy in group.transparent_proxies:
        yield Prepend(proxy, "exclude_inbound_ports", [str(number)])
        yield Prepend(proxy, "exclude_outbound_ports", [_CONSUL_PORT])
    services = [each for route in routes for each in route.services] + group.stanza.all("service")
    candidates = [each for each in services if "address" not in each]
    if service := next(filter(group.is_in_consul, candidates), None) or next(iter(candidates), None):
        yield from _tell_prometheus(group, service, number)


def _tell_prometheus(group: Group, service: Stanza, number: int) -> Iterator[Change]:
    """Prometheus finds the agent by its admin port, as it finds one that registers its service itself."""
    port = str(number) if is_on_the_allocations_address(service) else f"${{NOMAD_HOST_PORT_{ADMIN_LABEL}}}"
    if group.is_in_consul(service):
        for kind in ("meta", "canary_meta"):
            if kind == "meta" or kind in service or service.mapping(kind):
                yield Merge(service, kind, {ADMIN_PORT_KEY: port})
        return
    # Nomad's own registry keeps no metadata. A canary with no tags of its own has the usual ones.
    yield Prepend(service, "tags", [f"{ADMIN_PORT_KEY}={port}"])
    if service.value("canary_tags"):
        yield Prepend(service, "canary_tags", [f"{ADMIN_PORT_KEY}={port}"])


def is_on_the_allocations_address(service: Stanza) -> bool:
    return (service.text("address_mode") or "").startswith("alloc")


def _label(route: Route) -> str:
    return f"{ADMIN_LABEL}_{variable_name(route.name)}"


def _takes_static(group: Group, route: Route) -> bool:
    """Clients know a static port by its number, so it must lead to the agent wherever it can."""
    return route.is_static and can_take_static(group, route)


def _refuse_an_unmapped_port(group: Group, route: Route) -> None:
    """On the node's network, only Docker's port publishing leads from the node's port to `to`."""
    if not route.port or (to := group.inner_number(route.name)) in (None, route.port.text("static")):
        return
    if group.driver == "docker" and group.known(group.config, "network_mode") != "host":
        return
    # An app that is told the node's port, or passes a check on it, does listen there.
    label = variable_name(route.name).replace("_", "[-_]")
    is_told = re.search(rf"NOMAD_(HOST_PORT|HOST_ADDR|ADDR)_{label}\b", group.app.source)
    if not is_told and not any(service.all("check") for service in route.services):
        raise group.refusal(
            f'nothing maps port "{route.name}" to {to} on the node, so the app could listen on either.',
            f"If it listens on {to}, write `static = {to}` instead of `to`. Otherwise remove `to`.",
        )


def _local_service_address(group: Group, route: Route) -> str | None:
    for service in route.services:
        host = group.known(service.first("connect", "sidecar_service", "proxy"), "local_service_address")
        if host in ("", _LOOPBACK, "localhost", "0.0.0.0"):
            continue
        if host == "::1" or host.startswith("127."):
            return host
        raise group.refusal(
            f"the local_service_address of {named(service)} leads out of the allocation, past the agent.",
            "Remove it, and let the app listen on 127.0.0.1 or on all addresses.",
        )
    return None


def _point_envoy(sidecar: Stanza, number: int) -> Iterator[Change]:
    if not (proxy := sidecar.first("proxy")):
        yield Add(sidecar, Stanza("proxy", "", {"local_service_port": number}))
        return
    yield Set(proxy, "local_service_port", number)
    if proxy.text("local_service_address", _LOOPBACK) != _LOOPBACK:
        yield Set(proxy, "local_service_address", _LOOPBACK)


def _give_up_static(group: Group, route: Route, port: Stanza) -> Iterator[Change]:
    yield Set(port, "static", 0)
    if port.text("to", "0") in ("0", "-1"):
        yield Set(port, "to", port.attributes["static"])
    for service in filter(_has_an_exposed_check, route.services):
        # A Nomad server looks up the port that an exposed check leads to, and cannot do so for a dynamic
        # port. This port has just become dynamic, so the service names it by number.
        if service.text("port") == route.name:
            yield Set(service, "port", group.inner_number(route.name) or group.known(port, "static"))
    group.note(
        f'the static port of "{route.name}" now leads to the agent, which relays only TCP. '
        'If UDP arrives there too, put "udp" in the label, and inject leaves the port alone.'
    )


def _has_an_exposed_check(service: Stanza) -> bool:
    return any(check.text("expose") == "true" for check in service.all("check"))


def _say_who_stays_direct(group: Group, route: Route) -> None:
    if route.is_static and not _takes_static(group, route):
        group.note(
            f'the service moves from port "{route.name}" to a new, drained port "{_label(route)}". '
            f'Clients that connect directly to "{route.name}" are not drained, since {HELD_BY_THE_APP}'
        )
    elif not route.services and not route.is_static:
        group.note(f'port "{route.name}" has no service. Send its clients to the new port "{_label(route)}".')
    spellings = variable_name(route.name).replace("_", "[-_]")
    is_told = re.search(
        rf"NOMAD_(HOST_PORT|HOST_ADDR|ADDR|PORT)_{spellings}\b|server\.port=", _registered(route)
    )
    if is_told and not _takes_static(group, route):
        group.note(
            f'a service\'s tags or meta give out port "{route.name}", and clients that go by them are not '
            f"drained. Take that out, so that they use the service's own port."
        )


def _registered(route: Route) -> str:
    """Return the text of what the services tell their clients, apart from the port."""
    kinds = ("tags", "canary_tags", "meta", "canary_meta")
    return str([(each.attributes.get(kind), each.mapping(kind)) for each in route.services for kind in kinds])


def _add_port(group: Group, label: str, attributes: dict[str, Value], number: int, like: Route) -> Add:
    assert group.network, "a group with a route has a port or a network of its own"
    if label in group.ports:
        raise group.refusal(
            f'the agent needs the label "{label}" for a port.', "Give that port another label."
        )
    if group.has_own_network:
        attributes = attributes | {"to": number}
    if like.port and "host_network" in like.port:
        attributes = attributes | {"host_network": like.port.attributes["host_network"]}
    return Add(group.network, Stanza("port", label, attributes))
