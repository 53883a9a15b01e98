"""How the agent takes over a port's name, so that one Service suits pods with the agent and without it."""

import itertools
from collections.abc import Iterator

from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.record import Recorder, Restorer
from agent.inject.kubernetes.routes import declared_port

ADMIN = "drain-admin"
_LONGEST_NAME = 15


def take_over(workload: Object, app: Fields, name: str) -> str:
    """Free the port's name for the agent, and return the app's new name for it."""
    new_name = _unused(workload, name, "-app")
    _rename(app, name, new_name)
    return new_name


def give_name(recorder: Recorder, workload: Object, app: Fields, number: int) -> Fields:
    """Name a port, declare it if need be, and return it. Its protocol is unknown, so the name claims none."""
    name = _unused(workload, f"port-{number}", "")
    if declared := declared_port(app, number):
        recorder.record.named.append(number)
        recorder.replace(declared, "name", name, str(number))
        return declared
    recorder.record.declared.append(number)
    recorder.append(app, "ports", {"name": name, "containerPort": number}, app.text("name"))
    return app.mappings("ports")[-1]


def give_back(restorer: Restorer, container: Fields) -> None:
    """Undo `take_over` and `give_name`, and take the agent's ports off the container."""
    record, owner = restorer.record, container.text("name")
    for name, new_name in record.ports.items():
        if any(port.get("name") == new_name for port in container.mappings("ports")):
            restorer.remove(container, "ports", name, ADMIN, owner=owner)
            _rename(container, new_name, name)
    if owner == record.app:
        for number in (*record.named, *record.declared):
            if (port := declared_port(container, number)) and number in record.named:
                restorer.restore(port, "name", str(number))
            elif port:
                restorer.remove(container, "ports", port.text("name"), owner=owner)


def _unused(workload: Object, stem: str, suffix: str) -> str:
    used = {port.text("name") for each in workload.all_containers for port in each.mappings("ports")}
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
    """Yield whatever in a container may refer to one of its ports by name."""
    probes = [app.mapping(f"{kind}Probe") for kind in ("startup", "readiness", "liveness")]
    for handler in [*probes, *(app.mapping("lifecycle").mapping(hook) for hook in ("postStart", "preStop"))]:
        yield from (handler.mapping("httpGet"), handler.mapping("tcpSocket"))
