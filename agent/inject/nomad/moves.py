"""Moves blocks that Nomad allows in several places to the one place where they work with the agent."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from agent.inject.nomad.group import Group, named
from agent.inject.nomad.job import Add, Change, Remove, Set, Stanza, Value

_OF_THE_TASK = re.compile(r"\$\{(?:NOMAD_TASK_NAME|TASK)\}")


def network_to_group(group: Group) -> Iterator[Change]:
    """Only the task that declares a port in `resources` gets its variables, and the agent needs them too."""
    resources = group.app.first("resources")
    network = resources.first("network") if resources else None
    if not resources or not network or not network.all("port"):
        return
    inner = group.config.mapping("port_map")
    ports = []
    for port in network.all("port"):
        _refuse_a_shared_label(group, port)
        if not (number := inner.get(port.label, "0")) or not number.isdigit():
            raise group.refusal("the app's port_map is computed.", "Write its numbers out.")
        ports.append(
            replace(port, attributes={**port.attributes, **({"to": int(number)} if int(number) else {})})
        )
    yield Remove(resources, network)
    if group.network:
        yield from (Add(group.network, port) for port in ports)
    else:
        yield Add(group.stanza, Stanza("network", children=ports))
    if group.driver == "docker" and "ports" not in group.config:
        # Docker publishes a group's port only if it is listed, and then ignores port_map.
        yield Set(group.config, "ports", [port.label for port in ports])


def services_to_group(group: Group, services: list[Stanza]) -> Iterator[Change]:
    """Nomad's own registry would list a task's service until the app stops, after the agent has gone."""
    for service in services:
        if service not in group.app.children or group.is_in_consul(service):
            continue
        attributes: dict[str, Value] = dict(service.attributes)
        name = service.text("name", "${BASE}") or ""
        if _OF_THE_TASK.search(name) or "${BASE}" in name:
            name = group.known(service, "name", "${BASE}").replace("${BASE}", "${JOB}-${TASKGROUP}-${TASK}")
            attributes["name"] = _OF_THE_TASK.sub(lambda _: group.app.label, name)
        if any(each.kind == "check_restart" for each in service.walk()):
            attributes["task"] = group.app.label
        _refuse_the_tasks_variables(group, service)
        yield Remove(group.app, service)
        yield Add(group.stanza, replace(service, attributes=attributes))


def check_restart_to_checks(services: list[Stanza]) -> Iterator[Change]:
    """On the service it would cover the agent's check too, which fails in every drain."""
    for service in services:
        if not (shared := service.first("check_restart")):
            continue
        yield Remove(service, shared)
        for check in service.all("check"):
            if own := check.first("check_restart"):
                yield from (
                    Set(own, name, value) for name, value in shared.attributes.items() if name not in own
                )
            else:
                yield Add(check, shared)


def _refuse_a_shared_label(group: Group, port: Stanza) -> None:
    """Two tasks may each declare a port of the same label, but a group's label must be its only one."""
    for task in group.tasks:
        network = task.first("resources", "network")
        if task is not group.app and network and port.label in (each.label for each in network.all("port")):
            raise group.refusal(
                f'inject moves port "{port.label}" into the group, but "{task.label}" has that label too.',
                f'In task "{task.label}", give the port another label.',
            )


def _refuse_the_tasks_variables(group: Group, service: Stanza) -> None:
    own = {*group.app.mapping("env"), *(f"NOMAD_META_{key}" for key in group.app.mapping("meta"))}
    used = Counter(re.findall(r"\$\{(\w+)\}", service.source))
    used -= Counter(["NOMAD_TASK_NAME"] * (service.text("name") or "").count("${NOMAD_TASK_NAME}"))
    for variable in sorted({*own, "NOMAD_TASK_NAME"}.intersection(used)):
        # A value from env or meta may be a secret, so the message only says where it is.
        value = (
            f'"{group.app.label}"'
            if variable == "NOMAD_TASK_NAME"
            else "its value from the task's env or meta"
        )
        raise group.refusal(
            f"inject moves {named(service)} into the group, which does not have the task's ${{{variable}}}.",
            f"In the service, replace ${{{variable}}} with {value}.",
        )
