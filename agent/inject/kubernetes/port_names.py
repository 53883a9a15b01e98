"""How the agent takes over a port's name, so that one Service suits pods with the agent and without it."""

import itertools
from collections.abc import Iterator

from agent.inject.kubernetes import record
from agent.inject.kubernetes.fields import Fields, copy
from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.routes import Route, all_containers, tcp_ports

_LONGEST_NAME = 15


def take_over(text: str, workload: Object, app: Fields, route: Route, notes: list[str]) -> str:
    """Free the port's name for the agent, and return the app's new name for it."""
    name = route.name
    new_name = _unused(workload, name, "-app")
    _rename(app, name, new_name)
    for caller in route.callers:
        if isinstance(caller.target, int) and not caller.is_headless:
            recorder = record.Recorder(text, record.read(caller.service.fields) or record.Record())
            recorder.record.targets.append(number := caller.port.number("port"))
            recorder.replace(caller.port, "targetPort", name, str(number))
            recorder.write(caller.service.fields)
            notes.append(
                f"{caller.service} targets the name {name} in place of {route.number}. "
                "The pods that are running must have that name already."
            )
    return new_name


def give_back(app: Fields, names: dict[str, str]) -> None:
    for name, new_name in names.items():
        if any(port.get("name") == new_name for port in app.mappings("ports")):
            app["ports"] = [port for port in app["ports"] if port.get("name") != name]  # the agent's, if here
            _rename(app, new_name, name)


def restore_service(service: Object, recorded: record.Record) -> None:
    restorer = record.Restorer(recorded)
    for port in tcp_ports(service.spec):
        if port.get("port") in recorded.targets:
            restorer.restore(port, "targetPort", str(port["port"]))
    restorer.erase(service.fields)


def give_name(workload: Object, app: Fields, route: Route) -> str:
    """Name a port that has no name. Nothing shows its protocol, so the name claims none."""
    name = _unused(workload, f"port-{route.number}", "")
    if route.declared:
        route.declared["name"] = name
    else:
        app["ports"] = [*app.mappings("ports"), copy({"name": name, "containerPort": route.number})]
    return name


def _unused(workload: Object, stem: str, suffix: str) -> str:
    used = {
        port.text("name") for container in all_containers(workload) for port in container.mappings("ports")
    }
    endings = itertools.chain([suffix], (f"{suffix}-{number}" for number in itertools.count(2)))
    names = (stem[: _LONGEST_NAME - len(ending)].rstrip("-") + ending for ending in endings)
    return next(name for name in names if name not in used)


def _rename(app: Fields, name: str, new_name: str) -> None:
    for port in app.mappings("ports"):
        if port.get("name") == name:
            port["name"] = new_name
    for action in _actions(app):
        if action.get("port") == name:
            action["port"] = new_name


def _actions(app: Fields) -> Iterator[Fields]:
    """Whatever in a container may refer to one of its ports by name."""
    probes = [app.mapping(f"{kind}Probe") for kind in ("startup", "readiness", "liveness")]
    for handler in [*probes, *(app.mapping("lifecycle").mapping(hook) for hook in ("postStart", "preStop"))]:
        yield from (handler.mapping("httpGet"), handler.mapping("tcpSocket"))
