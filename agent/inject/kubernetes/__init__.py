"""`inject` and `uninject` for Kubernetes.

The objects are changed as data (wiring.py), and the differences are then spliced into the text (splice.py).
"""

from dataclasses import replace

from agent.inject.edits import Result
from agent.inject.kubernetes import port_names, record, routes, wiring, wishes
from agent.inject.kubernetes.objects import WORKLOADS, Manifest, Object
from agent.inject.options import Options
from agent.inject.refusal import RefusalError

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def inject(text: str, options: Options) -> Result:
    manifest = Manifest(text)
    workloads, notes = _choose(manifest, options.app)
    for workload in workloads:
        asked = options
        # To inject again is to start from the original, with all that was asked for before.
        if earlier := record.read(workload.template):
            variables = {**wiring.variables_given(workload, earlier), **options.variables}
            transparent = options.transparent or earlier.transparent
            asked = replace(
                options, app=options.app or earlier.app, transparent=transparent, variables=variables
            )
            wiring.remove(workload, earlier)
        told: list[str] = []
        target = _target(manifest, workload, asked.app, asked.transparent, earlier, told)
        told = [*wiring.add(manifest, target, asked), *told]
        if workload.keep_if_unchanged():
            notes.append(f"{workload} has the agent already.")
        else:
            verb = "replaced" if earlier else "added"
            notes.append(f"{workload}: {verb} the agent, as a sidecar in front of {target.app['name']}.")
            notes += [f"  {note}" for note in [*told, *_live_object_warning(workload)]]
    return Result(manifest.rewritten(), notes)


def uninject(text: str) -> Result:
    manifest, notes = Manifest(text), []
    for workload in manifest.of_kind(*WORKLOADS):
        if recorded := record.read(workload.template):
            wiring.remove(workload, recorded)
            notes.append(
                f"{workload}: took out the agent, and put back the port names, hooks and grace period."
            )
            notes += [f"  {note}" for note in _live_object_warning(workload)]
    for service in manifest.of_kind("Service"):
        if recorded := record.read(service.fields):
            port_names.restore_service(service, recorded)
            notes.append(f"{service} targets the app's port by its number again.")
    return Result(manifest.rewritten(), notes or ["Nothing here was added by inject, so nothing changed."])


def name_ports(text: str, app: str | None) -> Result:
    """The step before `inject` for ports that have no name. It adds nothing but names."""
    manifest = Manifest(text)
    workloads, notes = _choose(manifest, app)
    for workload in workloads:
        if record.read(workload.template):
            continue
        target = _target(manifest, workload, app, False, None, [])
        for route in target.routes:
            if not route.name:
                name = port_names.give_name(workload, target.app, route)
                notes.append(
                    f"{workload}: named port {route.number} {name}. Roll this out before you inject it."
                )
    return Result(manifest.rewritten(), notes or ["Every port has a name already, so nothing changed."])


def _live_object_warning(workload: Object) -> list[str]:
    """kubectl records all of a piped object as applied, and a later apply removes what its file lacks."""
    applied = workload.fields.mapping("metadata").mapping("annotations").get(_LAST_APPLIED)
    if not applied or '"replicas"' in str(applied) or "replicas" not in workload.fields.mapping("spec"):
        return []
    return [
        "This came from a cluster, and its own manifest sets no replicas. Once kubectl has taken it, "
        "applying that manifest again scales it to 1. Work from the manifest instead."
    ]


def _choose(manifest: Manifest, app: str | None) -> tuple[list[Object], list[str]]:
    """The workloads that get the agent, and a note for each that does not."""
    reasons = [(each, _why_not(manifest, each, app)) for each in manifest.pod_owners]
    notes = [f"{workload} is left as it is: {reason}." for workload, reason in reasons if reason]
    chosen = [workload for workload, reason in reasons if not reason]
    if not chosen and all(wishes.of(workload).inject for workload, _ in reasons):
        raise RefusalError(
            " ".join(["Nothing here can take the agent.", *notes]),
            "Pass a Deployment, StatefulSet or DaemonSet, with its Service.",
        )
    return chosen, notes


def _why_not(manifest: Manifest, workload: Object, app: str | None) -> str | None:
    if workload.kind not in WORKLOADS:
        return "inject knows only Deployments, StatefulSets and DaemonSets"
    wished, containers = wishes.of(workload), workload.pod.mappings("containers")
    names = [container.text("name") for container in containers]
    if not wished.inject:
        return "its annotation says so"
    if app and app not in names:
        return f"--app names none of its containers ({', '.join(names)})"
    if wished.ports or routes.callers_of(manifest, workload) or record.read(workload.template):
        return None
    if not any(map(routes.tcp_ports, containers)):
        return "it has no TCP port"
    if manifest.of_kind("Service") and not (app or wished.app):
        return "no Service here sends it TCP traffic"
    return None


def _target(
    manifest: Manifest,
    workload: Object,
    app_name: str | None,
    transparent: bool,
    earlier: record.Record | None,
    notes: list[str],
) -> wiring.Target:
    wiring.check_pod(workload)
    wished, callers = wishes.of(workload), routes.callers_of(manifest, workload)
    app = routes.find_app(workload, callers, wished.app or app_name)
    wanted = wished.ports or (list(earlier.ports) if earlier and not callers else [])
    found = routes.find_routes(workload, app, callers, wanted)
    if not transparent and not wanted:
        found = routes.behind_services(workload, found, notes)
    if not transparent and not callers:
        notes.append(
            "Its Service is not in the input. Unless that targets the port by name, clients bypass the agent."
        )
    return wiring.Target(workload, app, found, wished)
