"""Adds the agent to one pod, and takes it out again. This code knows nothing of YAML's text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agent.inject.kubernetes import (
    advice,
    annotations,
    environment,
    hooks,
    port_names,
    port_rules,
    resources,
    routes,
    sidecar,
)
from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.meshes import Meshes
from agent.inject.kubernetes.neighbours import Neighbours
from agent.inject.kubernetes.objects import Object, as_text
from agent.inject.kubernetes.record import Record, Recorder, Restorer
from agent.inject.kubernetes.routes import Route
from agent.inject.kubernetes.services import SCRAPE, SCRAPE_PORT, PinScrapePort, Retarget, ServiceChange
from agent.inject.options import Options
from agent.inject.plan import AppPort, Facts, Plan, Platform, plan
from agent.inject.refusal import RefusalError

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_GRACE = "terminationGracePeriodSeconds"
_DEFAULT_GRACE = 30
_HOLD = 10  # This covers a first restart, which the kubelet makes at once. A second one comes after 10 s.


@dataclass
class Outcome:
    """What `add` leaves to its caller."""

    app: str
    service_changes: list[ServiceChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def why_impossible(workload: Object) -> str | None:
    """Return the reason why no setting would let this pod have the agent, if there is one."""
    pod = workload.pod
    if pod.get("hostNetwork") not in (None, False):
        return "it uses the host's network, where the agent's ports and rules would be the node's"
    if "windows" in (pod.mapping("os").get("name"), pod.mapping("nodeSelector").get("kubernetes.io/os")):
        return "it runs on Windows, and the agent needs Linux"
    return None


def find_ports(
    workload: Object, neighbours: Neighbours, options: Options, earlier: Record | None = None
) -> tuple[Fields, list[Route]]:
    """Return the app's container, and the ports of it that the agent is to stand in front of."""
    asked = annotations.read(workload)
    service_ports = routes.ports_of(neighbours.services.matching(workload))
    name = asked.app or options.app
    app = routes.container_named(workload, name, "app") if name else routes.find_app(workload, service_ports)
    wanted = asked.ports or (list(earlier.ports) if earlier and not service_ports else [])
    found = routes.find_routes(workload, app, service_ports, wanted)
    return app, found if options.transparent or wanted else routes.behind_services(workload, found)


def add(workload: Object, neighbours: Neighbours, options: Options, earlier: Record | None = None) -> Outcome:
    """Change the workload's pod in place. `earlier` is the record of an agent that was just removed."""
    _check_names(workload)
    asked, pod = annotations.read(workload), workload.pod
    given = [name for name, value in options.variables.items() if value]
    recorder = Recorder(Record(transparent=options.transparent, variables=given))
    options = replace(
        options,
        transparent=options.transparent if asked.transparent is None else asked.transparent,
        variables={**options.variables, **asked.variables},
    )
    if earlier:
        # The Services target these names by now, so the ports get them again before they are looked for.
        for number in (*earlier.named, *earlier.declared):
            port_names.give_name(
                recorder, workload, routes.container_named(workload, earlier.app, "app"), number
            )
    app, found = find_ports(workload, neighbours, options, earlier)
    recorder.record.app = app.text("name")
    outcome = Outcome(app.text("name"))

    meshes = Meshes(workload, neighbours.mesh_settings(workload))
    if not options.transparent:
        meshes.refuse_proxyless_grpc([each.text("name") for each in app.mappings("env")])
        _require_names(recorder, workload, app, found, options.first_install)
    others = [routes.container_named(workload, name, "also-hold") for name in dict.fromkeys(asked.also_hold)]
    held = [app, *(container for container in others if container is not app)]
    own_hooks = [hooks.own_hook(workload, container, asked.shell) for container in held]
    grace, sleep = pod.number(_GRACE, _DEFAULT_GRACE), max(hook.sleep for hook in own_hooks)
    facts = Facts(
        Platform.KUBERNETES,
        _app_ports(workload, app, found, meshes, options.transparent),
        stop_time=max(0, grace - sleep),  # The hook's time counts against the grace period.
        stop_delay=sleep,
        ports_in_use=_ports_in_use(workload, neighbours, found),
        # In transparent mode the kubelet's probes pass through the agent, and a hold would hide a dead app.
        hold=None if options.transparent else _HOLD,
        has_readiness_check=bool(app.mapping("readinessProbe")),
    )
    planned = _plan(workload, facts, options)

    ports: list[dict[str, Any]] = [{"name": port_names.ADMIN, "containerPort": planned.admin_port}]
    if options.transparent:
        _refuse_the_pods_address(workload, app, planned)
        outcome.notes.append(
            "Transparent mode needs NET_ADMIN and NET_RAW. If the namespace enforces a Pod Security level, "
            "set that to privileged."
        )
        if environment.may_bind_pod_address(app):
            outcome.notes.append(
                f"{outcome.app} is told the pod's address. If it listens on that alone, the pod will not "
                "become ready. Make sure that it listens on 0.0.0.0."
            )
    else:
        rules = [*neighbours.port_rules.matching(workload), *meshes.port_rules()]
        _pin_scrape_ports(recorder, workload, neighbours, found, outcome)
        ports[:0] = _take_ports(recorder.record, workload, app, found, planned, rules, outcome)
        outcome.notes += advice.on_health_checks(app, found, neighbours)
        if asked.ports_on_app:
            # Cilium, EKS, consul-k8s, and older Kubernetes and Istio look up a port's name only under
            # `containers`. The agent is under `initContainers`, so its ports are declared on the app.
            while ports:
                recorder.append(app, "ports", ports.pop(0))
    for key, value in meshes.annotations(planned.admin_port, [] if options.transparent else found).items():
        recorder.annotate(workload.template, key, value)
    for hook in own_hooks:
        hooks.hold(recorder, hook, planned, null_old_handler=_is_patched(workload))

    signals_by_file = any(hook.shell for hook in own_hooks)
    mounts = environment.mounts(workload, app, planned.variables)
    for container in sidecar.containers(
        workload,
        options.image,
        env=environment.for_agent(workload, app, planned.variables),
        ports=ports,
        admin_port=planned.admin_port,
        resources=resources.for_agent(workload, asked.resources),
        mounts=mounts,
        transparent=options.transparent,
        signals_by_file=signals_by_file,
    ):
        recorder.append(pod, "initContainers", container)
    if signals_by_file:
        recorder.append(pod, "volumes", {"name": hooks.VOLUME, "emptyDir": {}})
    recorder.replace(pod, _GRACE, planned.kill_timeout + grace)
    recorder.write(workload.template)

    if len(found) > 1 and not asked.ports and not all(route.declared for route in found):
        outcome.notes.append(
            f"The pod is ready only once the app listens on all of {_numbers(found)}. If it does not, "
            f'list those that it uses in a pod annotation, as in drain-agent/ports: "{found[0].number}"'
        )
    outcome.notes += [
        *planned.notes,
        *meshes.notes(planned.kill_timeout),
        *advice.on_settings(workload, planned.variables, mounts),
        *advice.on_services(found, transparent=options.transparent),
        *advice.on_autoscalers(workload, app, neighbours),
        *advice.on_pod(workload, recorder.record.held),
    ]
    outcome.notes = list(dict.fromkeys(outcome.notes))
    return outcome


def remove(workload: Object, record: Record) -> None:
    restorer, pod = Restorer(record), workload.pod
    for container in pod.mappings("containers"):
        if container.text("name") in record.held:
            hooks.release(restorer, container)
        port_names.give_back(restorer, container)
    restorer.remove(pod, "initContainers", sidecar.NAME, sidecar.INTERCEPT)
    restorer.remove(pod, "volumes", hooks.VOLUME)
    restorer.restore(pod, _GRACE)
    restorer.erase(workload.template)


def variables_given(workload: Object, record: Record) -> dict[str, str]:
    """Return what an earlier `inject` was given with --set."""
    agents = [each for each in workload.pod.mappings("initContainers") if each.get("name") == sidecar.NAME]
    env = {each.get("name"): each.get("value", "") for agent in agents for each in agent.mappings("env")}
    return {name: str(env[name]) for name in record.variables if name in env}


def _check_names(workload: Object) -> None:
    for container in workload.all_containers:
        container.text("image")  # This refuses a template that has not been rendered.
        has_admin_port = any(port.get("name") == port_names.ADMIN for port in container.mappings("ports"))
        if has_admin_port or container.text("name") in (sidecar.NAME, sidecar.INTERCEPT):
            raise RefusalError(
                f"{workload}: {container.text('name')} looks like an agent that inject did not add.",
                'Pass the manifest without it: see "Upgrade" in docs/kubernetes.md.',
            )


def _require_names(
    recorder: Recorder, workload: Object, app: Fields, found: list[Route], first_install: bool
) -> None:
    for route in found:
        routes.check_takeover(workload, route)
    for route in found:
        if not route.name and not first_install:
            raise routes.UnnamedPortError(workload, route.number)
        if not route.name:
            route.name = port_names.give_name(recorder, workload, app, route.number).text("name")


def _app_ports(
    workload: Object, app: Fields, found: list[Route], meshes: Meshes, transparent: bool
) -> list[AppPort]:
    if transparent and environment.binds_pod_address(app):
        raise RefusalError(
            f"{workload}: {app.text('name')} listens on the pod's address alone, "
            "and in transparent mode the agent can reach it only on loopback.",
            "Let it listen on 0.0.0.0.",
        )
    # Services reached the app at the pod's address, so the agent connects there too if the app may listen
    # only there. Consul's proxy is the exception: it connects to loopback.
    if not transparent and not meshes.has_consul and environment.may_bind_pod_address(app):
        return [AppPort(route.name, f"[$(POD_IP)]:{route.number}") for route in found]
    return [AppPort(route.name, route.number) for route in found]


def _refuse_the_pods_address(workload: Object, app: Fields, planned: Plan) -> None:
    """The agent would refuse to start with it, but only once Kubernetes has filled the address in."""
    for name, value in planned.variables.items():
        if name.endswith("APP_ADDRESS") and environment.names_pod_address(app, value):
            raise RefusalError(
                f"{workload}: {name} is the pod's address, and in transparent mode the agent can reach "
                "the app only on loopback.",
                "Let the app listen on 0.0.0.0, and remove that setting.",
            )


def _ports_in_use(workload: Object, neighbours: Neighbours, found: list[Route]) -> frozenset[int]:
    declared = [port for each in workload.all_containers for port in each.mappings("ports")]
    targets = [port.target for port in routes.ports_of(neighbours.services.matching(workload))]
    numbers = [*(port.number("containerPort") for port in declared), *(route.number for route in found)]
    return frozenset([*numbers, *(each for each in targets if isinstance(each, int))])


def _plan(workload: Object, facts: Facts, options: Options) -> Plan:
    try:
        planned = plan(facts, options)
    except RefusalError as refusal:
        raise RefusalError(f"{workload}: {refusal.cause}", refusal.fix) from None
    listeners = [planned.settings.admin_listen, *(port.listen for port in planned.settings.all_ports)]
    is_unknown = any(name.endswith("LISTEN") and "$" in text for name, text in planned.variables.items())
    if is_unknown or any(
        each.port in facts.ports_in_use or each.host not in ("", "0.0.0.0", "::") for each in listeners
    ):
        raise RefusalError(
            f"{workload}: the agent is set to listen on a port that the pod uses, or on only one address.",
            "Give each LISTEN setting a free port number and no host, or remove it.",
        )
    return planned


def _take_ports(
    record: Record,
    workload: Object,
    app: Fields,
    found: list[Route],
    planned: Plan,
    rules: Sequence[port_rules.PortRule],
    outcome: Outcome,
) -> list[dict[str, Any]]:
    """Give the name of each of the app's ports to a port of the agent's, and return those ports."""
    ports = []
    for route, number in zip(found, planned.listeners, strict=True):
        port_rules.check(workload, rules, route.name, route.number, number)
        record.ports[route.name] = port_names.take_over(workload, app, route.name)
        ports.append({"name": route.name, "containerPort": number})
        outcome.service_changes += [
            Retarget(port.service, port.port.number("port"), route.number, route.name)
            for port in route.service_ports
            if isinstance(port.target, int) and not port.is_headless
        ]
    new = ", ".join(map(str, planned.listeners))
    outcome.notes.insert(
        0,
        f"Clients now reach the pod on port {new}. If a network policy, mesh rule or firewall elsewhere "
        f"names port {_numbers(found)}, add {new} to it.",
    )
    if not any(route.service_ports for route in found):
        targets = ", ".join(f"targetPort: {route.name} (not {route.number})" for route in found)
        outcome.notes.append(
            "Its Service is not in the input. So that clients go through the agent, "
            f"make sure that each Service targets these ports by name: {targets}"
        )
    return ports


def _pin_scrape_ports(
    recorder: Recorder, workload: Object, neighbours: Neighbours, found: list[Route], outcome: Outcome
) -> None:
    """Prometheus's usual jobs scrape each declared port, and would find the app again through the agent."""
    declared = {
        port.number("containerPort") for each in workload.all_containers for port in routes.tcp_ports(each)
    }
    services = neighbours.services.matching(workload)
    for owner, written in [
        (workload, workload.pod_annotations),
        *((each, each.annotations) for each in services),
    ]:
        if as_text(written).get(SCRAPE) != "true" or SCRAPE_PORT in written:
            continue
        if len(declared) > 1:
            where = "the pod" if owner is workload else owner
            outcome.notes.append(
                "Prometheus may now scrape the app twice, once through the agent. Annotate "
                f'{where} with the port of its metrics, as in {SCRAPE_PORT}: "{found[0].number}"'
            )
        elif owner is workload:
            recorder.annotate(workload.template, SCRAPE_PORT, str(found[0].number))
        else:
            outcome.service_changes.append(PinScrapePort(owner, found[0].number))


def _numbers(found: list[Route]) -> str:
    return ", ".join(str(route.number) for route in found)


def _is_patched(workload: Object) -> bool:
    """Return True if `kubectl apply` would merge this into a live object without knowing what to take out."""
    return workload.kind != "Pod" and "uid" in workload.metadata and LAST_APPLIED not in workload.annotations
