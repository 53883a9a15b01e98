"""`inject` and `uninject` for Kubernetes manifests.

The objects are changed as data (wiring.py), and the differences are then spliced into the text (splice.py).
"""

from collections import defaultdict
from dataclasses import replace
from itertools import filterfalse

from agent.inject.edits import Result
from agent.inject.kubernetes import annotations, commands, port_names, record, routes, services, wiring
from agent.inject.kubernetes.manifest import Manifest
from agent.inject.kubernetes.neighbours import Neighbours
from agent.inject.kubernetes.objects import Object
from agent.inject.options import Options
from agent.inject.refusal import RefusalError


def inject(text: str, options: Options) -> Result:
    manifest = Manifest(text)
    neighbours = Neighbours(manifest.objects)
    workloads, notes = _choose(manifest, neighbours, options.app)
    changes: list[services.ServiceChange] = []
    for workload in workloads:
        earlier = record.read(workload.template)
        try:
            outcome = wiring.add(workload, neighbours, _start_over(workload, earlier, options), earlier)
        except routes.UnnamedPortError as unnamed:
            # Naming the port takes a rollout, so any other refusal must come before the user has made one.
            inject(text, replace(options, first_install=True))
            raise commands.ways_to_name_ports(unnamed.cause, workloads, options) from None
        changes += outcome.service_changes
        if manifest.keep_if_unchanged(workload):
            notes.append(f"{workload} has the agent already.")
        else:
            notes.append(
                f"{workload}: {'replaced' if earlier else 'added'} the agent in front of {outcome.app}."
            )
            notes += [f"  {note}" for note in [*outcome.notes, *_live_object_notes(workload)]]
    _check_shared_services(manifest, neighbours, changes)
    for change in dict.fromkeys(changes):
        services.apply(change)
    retargeted = {str(each.service): None for each in changes if isinstance(each, services.Retarget)}
    if retargeted and not options.first_install:
        notes.append(
            f"{', '.join(retargeted)}: targetPort is now the port's name in place of its number. "
            "If the running pods do not have that name yet, roll out your own manifest first."
        )
    return Result(manifest.rewritten(), notes)


def uninject(text: str) -> Result:
    manifest, notes = Manifest(text), []
    for workload in manifest.workloads:
        if recorded := record.read(workload.template):
            wiring.remove(workload, recorded)
            notes.append(f"{workload}: took out the agent.")
            notes += [f"  {note}" for note in _live_object_notes(workload)]
    for service in manifest.services:
        if recorded := record.read(service.fields):
            services.restore(service, recorded)
            notes.append(f"{service} is as it was before inject.")
    notes = notes or ["Nothing here was added by inject, so nothing changed."]
    notes += [
        f'{workload} has the pod label drain-agent/inject: "true", so the controller adds the agent '
        "to its pods. To take the agent out, remove that label."
        for workload in manifest.workloads
        if workload.pod_labels.get("drain-agent/inject") == "true"
    ]
    return Result(manifest.rewritten(), notes)


def name_ports(text: str, app: str | None) -> Result:
    """This is the step before `inject` for running pods whose ports have no name. It adds only names."""
    manifest = Manifest(text)
    neighbours = Neighbours(manifest.objects)
    workloads, notes = _choose(manifest, neighbours, app)
    for workload in workloads:
        if record.read(workload.template) or annotations.read(workload).transparent:
            continue
        container, found = wiring.find_ports(workload, neighbours, Options("", app))
        for number in [route.number for route in found if not route.name]:
            port = port_names.give_name(record.Recorder(record.Record()), workload, container, number)
            notes.append(
                f"{workload}: gave port {number} the name {port['name']}. Roll this out, and then inject it."
            )
    return Result(manifest.rewritten(), notes or ["Every port has a name already, so nothing changed."])


def _start_over(workload: Object, earlier: record.Record | None, options: Options) -> Options:
    """Take out an agent that is there, and return the options together with those that it was given."""
    if not earlier:
        return options
    variables = {**wiring.variables_given(workload, earlier), **options.variables}
    wiring.remove(workload, earlier)
    return replace(
        options,
        app=options.app or earlier.app,
        transparent=options.transparent or earlier.transparent,
        variables=variables,
    )


def _check_shared_services(
    manifest: Manifest, neighbours: Neighbours, changes: list[services.ServiceChange]
) -> None:
    """A Service that targets a name drops every pod that does not have it."""
    retargets = defaultdict(list)
    for change in changes:
        if isinstance(change, services.Retarget):
            retargets[change.service].append(change)
    for workload in filterfalse(_is_one_off, manifest.workloads):
        for change in (each for s in neighbours.services.matching(workload) for each in retargets[s]):
            if not any(routes.declared_port(each, change.name) for each in workload.all_containers):
                raise RefusalError(
                    f"{change.service} must target the name {change.name}, "
                    f"but also selects {workload}, which has no such port.",
                    f"Give port {change.number} that name there too, and roll that out first. "
                    "Or use --transparent, which changes no port.",
                )


def _is_one_off(workload: Object) -> bool:
    """Such a pod may have the labels that a Service selects, as Helm's test pod does, but serves nothing."""
    has_ports = any(map(routes.tcp_ports, workload.all_containers))
    return workload.pod.get("restartPolicy") in ("Never", "OnFailure") and not has_ports


def _live_object_notes(workload: Object) -> list[str]:
    if "uid" in workload.metadata and workload.kind in ("Pod", "ReplicaSet", "ReplicationController"):
        return ["Kubernetes does not replace the pods that run already. Delete them, and create new ones."]
    # kubectl records all of a piped object as applied, and a later apply removes what its file lacks.
    applied = workload.annotations.get(wiring.LAST_APPLIED)
    if not applied or '"replicas"' in str(applied) or "replicas" not in workload.spec:
        return []
    return [
        "This came from a cluster, and its own manifest sets no replicas. Once kubectl has taken it, "
        "applying that manifest again scales it to 1. Work from the manifest instead."
    ]


def _choose(manifest: Manifest, neighbours: Neighbours, app: str | None) -> tuple[list[Object], list[str]]:
    """Return the workloads that get the agent, and a note for each that does not."""
    reasons = {each: _why_not(manifest, neighbours, each, app) for each in manifest.workloads}
    notes = [f"{workload} is left as it is: {reason}." for workload, reason in reasons.items() if reason]
    chosen = [workload for workload, reason in reasons.items() if not reason]
    if not chosen and not any(map(annotations.opts_out, reasons)):
        raise RefusalError(
            " ".join(["Nothing here can take the agent.", *notes[:20], *manifest.outdated_workloads()]),
            "Pass a Deployment, StatefulSet, DaemonSet, ReplicaSet, Argo Rollout or Pod that has a TCP port "
            "on the pod's own network, together with its Service.",
        )
    return chosen, [*notes, *manifest.outdated_workloads()]


def _why_not(manifest: Manifest, neighbours: Neighbours, workload: Object, app: str | None) -> str | None:
    if annotations.opts_out(workload):
        return "its annotation says so"
    if _is_one_off(workload):
        return "it runs once, and has no TCP port"
    if workload.spec.get("workloadRef") and not workload.template:
        return "it takes its pods from a Deployment. Inject that one"
    for owner in workload.metadata.mappings("ownerReferences"):
        if owner.get("controller") and workload.kind in ("Pod", "ReplicaSet", "ReplicationController"):
            return f"{owner.text('kind')} {owner.text('name')} makes it. Inject that one"
    if reason := wiring.why_impossible(workload):
        return reason
    asked, containers = annotations.read(workload), workload.pod.mappings("containers")
    names = [container.text("name") for container in containers]
    if app and app not in names:
        return f"--app names none of its containers ({', '.join(names)})"
    if asked.ports or record.read(workload.template):
        return None
    targets = [port.target for port in routes.ports_of(neighbours.services.matching(workload))]
    # A Service reaches a port that is not declared only by its number.
    if not any(map(routes.tcp_ports, containers)) and not any(isinstance(each, int) for each in targets):
        return "it has no TCP port"
    if targets:
        return None
    if manifest.services and not (app or asked.app):
        return "no Service here sends it TCP traffic"
    return None
