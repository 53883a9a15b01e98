"""Which container is the app, and how clients reach its ports."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Manifest, Object
from agent.inject.refusal import RefusalError

_OR_TRANSPARENT = "Or use --transparent, which changes no port."


@dataclass(frozen=True)
class Caller:
    """One port of a Service."""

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
    """One port of the app's, which the agent is to stand in front of."""

    number: int
    declared: Fields | None
    callers: list[Caller] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.declared.text("name") if self.declared else ""


def tcp_ports(owner: Fields) -> list[Fields]:
    return [port for port in owner.mappings("ports") if port.text("protocol") in ("", "TCP")]


def declared_port(container: Fields, target: int | str) -> Fields | None:
    ports = [
        port for port in tcp_ports(container) if target in (port.text("name"), port.number("containerPort"))
    ]
    return max(ports, key=lambda port: bool(port.get("name")), default=None)


def all_containers(workload: Object) -> list[Fields]:
    return [*workload.pod.mappings("containers"), *workload.pod.mappings("initContainers")]


def callers_of(manifest: Manifest, workload: Object) -> list[Caller]:
    return [
        Caller(service, port)
        for service in manifest.services_of(workload)
        for port in tcp_ports(service.spec)
    ]


def find_app(workload: Object, callers: list[Caller], named: str | None) -> Fields:
    containers = workload.pod.mappings("containers")
    if named:
        candidates = [each for each in containers if each.text("name") == named]
    else:
        targeted = [each for each in containers if any(declared_port(each, call.target) for call in callers)]
        # A Service may target a port that no container declares, and that could be any container's.
        candidates = targeted or (containers if callers else [*filter(tcp_ports, containers)] or containers)
    if len(candidates) == 1:
        return candidates[0]
    names = ", ".join(each.text("name") for each in candidates or containers) or "it has none"
    cause = f"has no container {named}" if named else "does not show which container is the app"
    raise RefusalError(
        f"{workload} {cause}.", f"Name it ({names}) with --app, or with the pod annotation drain-agent/app."
    )


def find_routes(workload: Object, app: Fields, callers: list[Caller], wanted: list[str]) -> list[Route]:
    """The ports that are wanted, or else those that a Service targets, or else all that the app declares."""
    others = [each for each in all_containers(workload) if each is not app]
    targets: list[int | str] = [int(each) if each.isdecimal() else each for each in wanted]
    if not targets and callers:
        targets = [
            caller.target
            for caller in callers
            if declared_port(app, caller.target)
            or (
                isinstance(caller.target, int)
                and not any(declared_port(each, caller.target) for each in others)
            )
        ]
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
        routes.setdefault(number, Route(number, declared))
    if not routes:
        raise RefusalError(
            f"{workload}: nothing shows a TCP port on which {app.text('name')} takes traffic.",
            "Pass its Service too, or list the ports in the pod annotation drain-agent/ports.",
        )
    for caller in callers:
        declared = declared_port(app, caller.target)
        target = declared.number("containerPort") if declared else caller.target
        if isinstance(target, int) and target in routes:
            routes[target].callers.append(caller)
    return list(routes.values())


def behind_services(workload: Object, routes: list[Route], notes: list[str]) -> list[Route]:
    """A headless Service hands out pod addresses, and its clients dial the app's own port."""
    kept = [
        route for route in routes if not route.callers or not all(call.is_headless for call in route.callers)
    ]
    headless = sorted({str(call.service) for route in routes for call in route.callers if call.is_headless})
    if not kept:
        raise RefusalError(
            f"{workload} is reached only through the headless {headless[0]}. "
            "Its clients dial the app's own port, and so would bypass the agent.",
            "Use --transparent. If they find the port by its name, as an ingress does, "
            "list it in the pod annotation drain-agent/ports.",
        )
    notes += [
        f"Clients of the headless {service} dial the app's own port and are not drained. "
        "--transparent covers them."
        for service in headless
    ]
    return kept


def check_takeover(manifest: Manifest, workload: Object, route: Route) -> None:
    """Refuse unless every client would reach the pods with the agent and the pods without it."""
    if not route.declared or not route.name:
        raise RefusalError(
            f"{workload}: port {route.number} has no name. The agent takes over a port's name, because a "
            "Service that named the agent's number would cut off the running pods, "
            "and any that a rollback starts.",
            "First roll out the output of `drain-agent inject --name-ports`, and then inject that output. "
            + _OR_TRANSPARENT,
        )
    if route.declared.get("hostPort"):
        raise RefusalError(
            f"{workload}: port {route.number} has a hostPort, whose clients would bypass the agent.",
            "Use --transparent.",
        )
    for caller in route.callers:
        if isinstance(caller.target, str) and caller.target != route.name:
            raise RefusalError(
                f"{workload}: port {route.number} has two names.", f"Keep one. {_OR_TRANSPARENT}"
            )
        if isinstance(caller.target, int) and not caller.is_headless:
            _check_other_pods(manifest, caller.service, workload, route)


def _check_other_pods(manifest: Manifest, service: Object, workload: Object, route: Route) -> None:
    for other in manifest.pod_owners:
        if other is not workload and any(each is service for each in manifest.services_of(other)):
            ports = [declared_port(container, route.name) for container in all_containers(other)]
            if not any(ports):
                raise RefusalError(
                    f"{service} must target the name {route.name}, "
                    f"but also selects {other}, which has no such port.",
                    f"Give port {route.number} that name there too, and roll that out first. "
                    + _OR_TRANSPARENT,
                )


def check_policies(manifest: Manifest, workload: Object, route: Route, agent_port: int) -> None:
    """Refuse if a NetworkPolicy admits the app's port by its number, and so not the agent's."""
    for policy in manifest.of_kind("NetworkPolicy"):
        if not policy.selects(policy.spec.mapping("podSelector").mapping("matchLabels"), workload):
            continue
        for rule in policy.spec.mappings("ingress"):
            admitted = list(_admitted(rule, route, agent_port))
            if route.number in admitted and agent_port not in admitted:
                raise RefusalError(
                    f"{policy} admits port {route.number} of {workload}, but not the agent's {agent_port}.",
                    f"Admit {agent_port} in the same rule. {_OR_TRANSPARENT}",
                )


def _admitted(rule: Fields, route: Route, agent_port: int) -> Iterator[int]:
    for port in tcp_ports(rule):
        if port.get("port") in (None, route.name):
            yield agent_port
        elif isinstance(first := port["port"], int):
            yield from (
                each for each in (route.number, agent_port) if first <= each <= port.number("endPort", first)
            )
