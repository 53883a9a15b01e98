"""Adds the agent to one workload, and takes it out again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agent.config.settings import Settings
from agent.inject.kubernetes import advice, hooks, port_names, routes, sidecar
from agent.inject.kubernetes.fields import Fields, copy
from agent.inject.kubernetes.objects import Manifest, Object
from agent.inject.kubernetes.record import Record, Recorder, Restorer
from agent.inject.kubernetes.wishes import Wishes
from agent.inject.options import Options, settings_of
from agent.inject.refusal import RefusalError

_GRACE = "terminationGracePeriodSeconds"
_USUAL_GRACE = 30
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class Target:
    workload: Object
    app: Fields
    routes: list[routes.Route]
    wishes: Wishes


def add(manifest: Manifest, target: Target, options: Options) -> list[str]:
    """Returns notes on what changed."""
    workload, wishes, pod = target.workload, target.wishes, target.workload.pod
    asked_for = Record(
        app=target.app.text("name"), transparent=options.transparent, variables=list(options.variables)
    )
    recorder = Recorder(manifest.text, asked_for)
    others = [routes.find_app(workload, [], name) for name in dict.fromkeys(wishes.also_hold)]
    held = [target.app, *(container for container in others if container is not target.app)]
    own_hooks = [hooks.own_hook(workload, container, wishes.shell) for container in held]
    leaves_marks = any(hook.shell for hook in own_hooks)
    grace, sleep = pod.number(_GRACE, _USUAL_GRACE), max(hook.sleep for hook in own_hooks)

    taken = _ports_in_use(manifest, target)
    asked = {**options.variables, **wishes.variables}
    variables = sidecar.variables(target.routes, taken, grace, sleep, options.transparent, asked)
    settings = settings_of(variables)
    _check_settings(workload, settings, taken, options.transparent)
    admin_port, drain_time = settings.admin_listen.port, math.ceil(settings.kill_timeout)

    notes: list[str] = []
    ports = []
    if options.transparent:
        numbers = ", ".join(str(route.number) for route in target.routes)
        notes.append(
            f"Connections to port {numbers} are steered to the agent. That takes NET_ADMIN and NET_RAW."
        )
    else:
        ports = _take_ports(manifest, target, settings, recorder.record, notes)
    for hook in own_hooks:
        notes.append(
            hooks.hold(recorder, hook, admin_port, drain_time, null_old_handler=_is_patched(workload))
        )

    resources = sidecar.resources(pod.mappings("containers"), wishes.resources)
    mounts = sidecar.mounts(workload, target.app, asked)
    notes += advice.volume_warnings(workload, mounts)
    for container in sidecar.containers(
        options.image,
        variables,
        ports,
        admin_port,
        resources,
        mounts,
        transparent=options.transparent,
        leaves_marks=leaves_marks,
    ):
        recorder.append(pod, "initContainers", container)
    if leaves_marks:
        recorder.append(pod, "volumes", {"name": hooks.VOLUME, "emptyDir": {}})
    if "limits" in resources:
        notes.append("The agent has resource limits, as the pod's other containers or its annotations do.")
    recorder.replace(pod, _GRACE, drain_time + grace)
    notes.append(
        f"The grace period is {drain_time + grace} s: {drain_time} s to drain, and the app's {grace} s."
    )
    if settings.timeout < grace:
        notes.append(
            f"DRAIN_TIMEOUT cuts requests after {settings.timeout:g} s. Without the agent they had {grace} s."
        )
    if settings.min_delay < sleep:
        notes.append(f"DRAIN_MIN_DELAY is set to less than the {sleep} s that the hook slept.")
    recorder.write(workload.template)
    return [*notes, *advice.warnings(workload, recorder.record.held)]


def remove(workload: Object, record: Record) -> None:
    restorer, pod = Restorer(record), workload.pod
    for container in pod.mappings("containers"):
        if container.text("name") in record.held:
            hooks.release(restorer, container)
        port_names.give_back(container, record.ports)
    restorer.remove(pod, "initContainers", sidecar.NAME, sidecar.INTERCEPT)
    restorer.remove(pod, "volumes", hooks.VOLUME)
    restorer.restore(pod, _GRACE)
    restorer.erase(workload.template)


def variables_given(workload: Object, record: Record) -> Mapping[str, str]:
    """What an earlier `inject` was given with --set."""
    agents = [each for each in workload.pod.mappings("initContainers") if each.get("name") == sidecar.NAME]
    env = [variable for agent in agents for variable in agent.mappings("env")]
    return {each["name"]: str(each.get("value", "")) for each in env if each.get("name") in record.variables}


def check_pod(workload: Object) -> None:
    if workload.pod.get("hostNetwork") not in (None, False):
        raise RefusalError(
            f"{workload} uses the host's network, where the agent's ports and rules would be the node's.",
            'Leave it out, with the pod annotation drain-agent/inject: "false"',
        )
    for container in routes.all_containers(workload):
        container.text("image")  # refuses a template
        if container.text("name") in (sidecar.NAME, sidecar.INTERCEPT):
            raise RefusalError(
                f"{workload} has a container {container['name']} that inject did not add.",
                'Pass the manifest without it: see "Upgrade" in docs/kubernetes.md.',
            )


def _take_ports(
    manifest: Manifest, target: Target, settings: Settings, record: Record, notes: list[str]
) -> list[dict[str, Any]]:
    """Returns the ports that the agent's container is to declare."""
    listeners = {port.name: port.listen.port for port in settings.all_ports}
    ports = []
    for prefix, route in zip(sidecar.prefixes(target.routes), target.routes, strict=True):
        name = route.name
        number = listeners[
            prefix.removeprefix("DRAIN_PORTS__")[:-2].lower() if prefix != "DRAIN_" else "main"
        ]
        routes.check_takeover(manifest, target.workload, route)
        routes.check_policies(manifest, target.workload, route, number)
        record.ports[name] = port_names.take_over(manifest.text, target.workload, target.app, route, notes)
        ports.append({"name": name, "containerPort": number})
        notes.append(
            f"The port name {name} leads to the agent on {number}. "
            f"The app and its probes stay on {route.number}, named {record.ports[name]}."
        )
    on_app = target.wishes.ports_on_app
    if advice.uses_istio(target.workload) if on_app is None else on_app:
        target.app["ports"] += copy(ports)
        return []
    notes.append(
        "Kubernetes before 1.33, and older Istio, send nothing to a sidecar's named port. "
        'There, add the pod annotation drain-agent/ports-on-app: "true"'
    )
    return ports


def _ports_in_use(manifest: Manifest, target: Target) -> set[int]:
    containers = routes.all_containers(target.workload)
    declared = {port.number("containerPort") for each in containers for port in each.mappings("ports")}
    targeted = {caller.target for caller in routes.callers_of(manifest, target.workload)}
    return (
        declared
        | {each for each in targeted if isinstance(each, int)}
        | {each.number for each in target.routes}
    )


def _check_settings(workload: Object, settings: Settings, taken: set[int], transparent: bool) -> None:
    listeners = [settings.admin_listen, *(port.listen for port in settings.all_ports)]
    if any(address.port in taken or address.host not in ("", "0.0.0.0", "::") for address in listeners):
        raise RefusalError(
            f"{workload}: the agent is set to listen on a port that the pod uses, or on only one address.",
            "Give each LISTEN setting a free port and no host, or leave it to inject.",
        )
    if settings.transparent != transparent:
        raise RefusalError(
            f"{workload}: DRAIN_TRANSPARENT is not enough.", "Leave it to the option --transparent."
        )


def _is_patched(workload: Object) -> bool:
    """Whether `kubectl apply` would merge this into a live object without knowing what to take out."""
    metadata = workload.fields.mapping("metadata")
    return "uid" in metadata and _LAST_APPLIED not in metadata.mapping("annotations")
