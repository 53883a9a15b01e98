"""Which container is the app, and how clients reach its ports."""

import re
from dataclasses import dataclass, field

from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Object
from agent.inject.refusal import RefusalError

_MONITORING = re.compile("metrics|exporter|prom|telemetry")


class UnnamedPortError(RefusalError):
    """The fix depends on whether pods are running, which only the caller knows."""

    def __init__(self, workload: Object, number: int) -> None:
        super().__init__(
            f"{workload}: port {number} has no name. The agent takes over a port's name, "
            "so that a Service reaches both the pods that have the agent and those that do not.",
            "Name the port in the container, and then let its Service target that name. "
            "Or use --transparent, which changes no port.",
        )


@dataclass(frozen=True)
class ServicePort:
    service: Object
    port: Fields

    @property
    def target(self) -> int | str:
        if isinstance(self.port.get("targetPort"), str) and "$" not in self.port["targetPort"]:
            return self.port.text("targetPort") or self.port.number("port")
        return self.port.number("targetPort", 0) or self.port.number("port")

    @property
    def is_headless(self) -> bool:
        return self.service.spec.get("clusterIP") == "None"


@dataclass
class Route:
    """A port of the app's, and the ports of Services that lead to it."""

    number: int
    declared: Fields | None
    service_ports: list[ServicePort] = field(default_factory=list)
    name: str = ""  # The name that clients know, which stays here when the app's port is renamed.


def tcp_ports(owner: Fields) -> list[Fields]:
    return [port for port in owner.mappings("ports") if port.text("protocol") in ("", "TCP")]


def declared_port(container: Fields, target: int | str) -> Fields | None:
    ports = [
        port for port in tcp_ports(container) if target in (port.text("name"), port.number("containerPort"))
    ]
    return max(ports, key=lambda port: bool(port.get("name")), default=None)


def ports_of(services: list[Object]) -> list[ServicePort]:
    return [ServicePort(service, port) for service in services for port in tcp_ports(service.spec)]


def container_named(workload: Object, name: str, annotation: str) -> Fields:
    for container in workload.pod.mappings("containers"):
        if container.text("name") == name:
            return container
    raise RefusalError(
        f"{workload} has no container {name}.",
        f"Correct the pod annotation drain-agent/{annotation}. It has: {_names(workload.own_containers)}.",
    )


def find_app(workload: Object, service_ports: list[ServicePort]) -> Fields:
    containers = workload.own_containers
    if not containers:
        raise workload.pod.misshapen("containers", "a list of at least one container")
    targeted = [each for each in containers if any(declared_port(each, p.target) for p in service_ports)]
    # A Service may target a port that no container declares, and that could be any container's.
    candidates = targeted or (containers if service_ports else [*filter(tcp_ports, containers)] or containers)
    serving = [each for each in candidates if not _is_for_monitoring(each)]
    default = workload.pod_annotations.get("kubectl.kubernetes.io/default-container")
    labelled = [workload.pod_labels.get(key) for key in ("app.kubernetes.io/name", "app")]
    by_name = ([each for each in candidates if each.get("name") == name] for name in (default, *labelled))
    # A pod's name begins with its workload's name, so this also works in a webhook, which sees only the pod.
    namesakes = [each for each in candidates if f"{workload.name}-".startswith(f"{each.get('name')}-")]
    for narrowed in (candidates, serving, *by_name, namesakes):
        if len(narrowed) == 1:
            return narrowed[0]
    raise RefusalError(
        f"{workload} does not show which container is the app ({_names(candidates)}).",
        f"Name the one that clients connect to, as with --app {candidates[0].text('name')}",
    )


def _is_for_monitoring(container: Fields) -> bool:
    names = [port.text("name") for port in tcp_ports(container)]
    is_exporter = container.text("name").endswith(("exporter", "metrics"))
    return is_exporter or (bool(names) and all(map(_MONITORING.search, names)))


def _names(containers: list[Fields]) -> str:
    return ", ".join(each.text("name") for each in containers)


def find_routes(
    workload: Object, app: Fields, service_ports: list[ServicePort], wanted: list[str]
) -> list[Route]:
    """Return the ports that are wanted, else those that a Service targets, else all that the app declares."""
    others = [each for each in workload.all_containers if each is not app]

    def is_the_apps(target: int | str) -> bool:
        is_unclaimed = isinstance(target, int) and not any(declared_port(each, target) for each in others)
        return is_unclaimed or bool(declared_port(app, target))

    targets: list[int | str] = [int(each) if re.fullmatch("[0-9]{1,5}", each) else each for each in wanted]
    if not targets and service_ports:
        targets = [port.target for port in service_ports if is_the_apps(port.target)]
    elif not targets:
        targets = [port.number("containerPort") for port in tcp_ports(app)]
    routes: dict[int, Route] = {}
    for target in targets:
        declared = declared_port(app, target)
        if not declared and isinstance(target, str):
            raise RefusalError(
                f"{workload}: {app.text('name')} has no TCP port named {target}.",
                "Correct the pod annotation drain-agent/ports.",
            )
        number = declared.number("containerPort") if declared else int(target)
        routes.setdefault(number, Route(number, declared, name=declared.text("name") if declared else ""))
    if not routes:
        names = ", ".join(str(port.target) for port in service_ports)
        raise RefusalError(
            f"{workload}: nothing shows a TCP port on which {app.text('name')} takes traffic.",
            "Declare the port in that container"
            + (f", as its Service targets it: {names}." if names else "."),
        )
    for port in service_ports:
        declared = declared_port(app, port.target)
        target = declared.number("containerPort") if declared else port.target
        if isinstance(target, int) and target in routes:
            routes[target].service_ports.append(port)
    return list(routes.values())


def behind_services(workload: Object, routes: list[Route]) -> list[Route]:
    """A headless Service hands out pod addresses, and its clients connect to the app's own port."""
    kept = [
        route
        for route in routes
        if not route.service_ports or not all(port.is_headless for port in route.service_ports)
    ]
    if not kept:
        names = ",".join(route.name or str(route.number) for route in routes)
        raise RefusalError(
            f"{workload} is reached only through the headless {routes[0].service_ports[0].service}. "
            "Its clients connect to the app's own port, and so would bypass the agent.",
            "Use --transparent, or leave this workload out with the pod annotation "
            'drain-agent/inject: "false". '
            "If its clients find the port by its name, as an ingress does, "
            f'add the pod annotation drain-agent/ports: "{names}"',
        )
    return kept


def check_takeover(workload: Object, route: Route) -> None:
    """Refuse unless the port's name is the only way by which clients find it."""
    if route.declared and route.declared.get("hostPort"):
        raise RefusalError(
            f"{workload}: port {route.number} has a hostPort, whose clients would bypass the agent.",
            "Use --transparent.",
        )
    for port in route.service_ports:
        if isinstance(port.target, str) and port.target != route.name:
            raise RefusalError(
                f"{workload}: Services reach port {route.number} by two names, and the agent takes only one.",
                f"Let {port.service} target {route.name}. Or use --transparent, which changes no port.",
            )
