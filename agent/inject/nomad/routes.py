"""Chooses the ports that the agent stands in front of, and names those that it leaves out."""

from collections import defaultdict
from dataclasses import dataclass, field

from agent.inject.nomad.group import Group, named, side_word, sidecar_of, words
from agent.inject.nomad.job import Stanza

# A job does not say which protocol a port has, and the agent relays only TCP.
_UDP_WORDS = {"udp", "dns", "statsd", "syslog", "quic", "wireguard"}
_PORTS_THAT_NOMAD_ADDS = ("connect-proxy-", "svc_")
_UDP = "the label suggests UDP, which the agent does not relay. If clients use TCP there, change the label."
_DNS = "port 53 is for DNS over UDP, which the agent does not relay. Serve TCP clients on another port."
_FOR_OPERATORS = "the label suggests a port for operators. If the app's clients use it, change the label."
_NO_SERVICE = "no service leads there. If clients use such a port, give it a service."
_OTHER_TASK = "another task listens there. To drain that task instead, name it with --app."
_OUTSIDE = "the service names a number on the node. Declare the port in the network block, and use its label."
_MESH_ONLY = "transparent_proxy admits only the mesh. If clients use such a port, give it a Connect service."
HELD_BY_THE_APP = (
    "the app itself holds the static port on the node. To drain its direct clients, "
    'set `mode = "bridge"` in the group\'s network block, and remove any network_mode. '
    "The app then no longer reaches the node as localhost."
)


@dataclass
class Route:
    """One port of the app's, and the services that lead to it."""

    name: str  # its label, or else its number
    port: Stanza | None  # its block in the group's network
    services: list[Stanza] = field(default_factory=list)

    @property
    def is_static(self) -> bool:
        return bool(self.port and self.port.text("static", "0") != "0")

    @property
    def is_mesh_only(self) -> bool:
        return bool(self.services) and all(map(sidecar_of, self.services)) and not self.is_static


def find_routes(group: Group) -> list[Route]:
    routes: dict[str, Route] = {}
    left_out: dict[str, str] = {}
    for service in group.stanza.all("service") + group.app.all("service"):
        if not (name := _port_of(group, service)):
            continue
        if reason := _why_not_through(group, service, name):
            left_out[name] = reason
        else:
            routes.setdefault(name, Route(name, group.ports.get(name))).services.append(service)

    has_services = any(not side_word(name) for name in routes)
    for label, port in group.ports.items():
        if label in routes or label in left_out or label.startswith(_PORTS_THAT_NOMAD_ADDS):
            continue
        route = Route(label, port)
        if group.owner_of(label) not in (None, group.app):
            left_out[label] = _OTHER_TASK
        elif route.is_static and not can_take_static(group, route):
            left_out[label] = HELD_BY_THE_APP
        elif has_services and not route.is_static:  # Clients find a static port without a service.
            left_out[label] = _NO_SERVICE
        else:
            routes[label] = route

    tcp = [route for route in routes.values() if not _is_udp(group, route)]
    chosen = [route for route in tcp if not side_word(route.name)]
    chosen = chosen or [route for route in tcp if route.services] or tcp
    left_out |= {
        route.name: _FOR_OPERATORS if route in tcp else _DNS
        for route in routes.values()
        if route not in chosen
    }
    # The reason is UDP for a port whose label suggests UDP, whatever else keeps the agent from it.
    left_out |= {name: _UDP for name in left_out if words(name) & _UDP_WORDS}
    _name_those_left_out(
        group, {name: why for name, why in left_out.items() if routes.get(name) not in chosen}
    )
    return chosen


def can_take_static(group: Group, route: Route) -> bool:
    """Return True if the app listens behind a port mapping, so that the agent can have the node's port."""
    published = group.config.value("ports")
    is_mapped_by_docker = (
        group.driver == "docker"
        and group.known(group.config, "network_mode") != "host"
        and isinstance(published, list)
        and route.name in published
    )
    return group.has_own_network or is_mapped_by_docker


def _is_udp(group: Group, route: Route) -> bool:
    return bool(words(route.name) & _UDP_WORDS or (route.port and group.inner_number(route.name) == "53"))


def _port_of(group: Group, service: Stanza) -> str | None:
    if service.first("connect", "gateway"):
        return None
    proxy = service.first("connect", "sidecar_service", "proxy")
    port = group.known(proxy, "local_service_port") or group.known(service, "port")
    return group.port_name(port) or None


def _why_not_through(group: Group, service: Stanza, name: str) -> str | None:
    if service not in group.app.children and service.text("task") != group.app.label:
        is_for_another = "task" in service and not sidecar_of(service)
        if is_for_another or group.owner_of(name) not in (None, group.app):
            return _OTHER_TASK
    if not name.isdigit() and name not in group.ports:
        raise group.refusal(
            f'{named(service)} names the port "{name}", which the group does not have.',
            f'Add `port "{name}" {{}}` to the group\'s network block.',
        )
    if sidecar_of(service):
        return None
    if group.transparent_proxies:
        return _MESH_ONLY
    mode = group.known(service, "address_mode")
    is_inside = mode == "driver" or (mode.startswith("alloc") and group.has_own_network)
    return _OUTSIDE if name.isdigit() and not is_inside else None


def _name_those_left_out(group: Group, reasons: dict[str, str]) -> None:
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(f'"{name}"')
    for reason, some in names.items():
        subject = f"port {some[0]} is" if len(some) == 1 else f"ports {', '.join(some)} are"
        group.note(f"{subject} not drained: {reason}")
