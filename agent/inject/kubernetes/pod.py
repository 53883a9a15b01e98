"""`inject` for a single pod that is given as plain data, as in an admission webhook."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent.inject.kubernetes import annotations, record, wiring
from agent.inject.kubernetes.fields import copy, plain
from agent.inject.kubernetes.neighbours import Neighbours
from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.services import SCRAPE_PORT, Retarget, ServiceChange
from agent.inject.options import Options
from agent.inject.refusal import RefusalError

# A webhook has no command line, so its messages name the annotation that stands for each flag.
_ANNOTATION_FOR_FLAG = {
    "--transparent": 'the pod annotation drain-agent/transparent: "true"',
    "--app ": "the pod annotation drain-agent/app: ",
}


@dataclass(frozen=True)
class Injection:
    pod: dict[str, Any]
    service_changes: list[ServiceChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def has_agent(pod: Mapping[str, Any]) -> bool:
    return record.ANNOTATION in ((pod.get("metadata") or {}).get("annotations") or {})


def inject_pod(
    pod: Mapping[str, Any],
    options: Options,
    neighbours: Iterable[Mapping[str, Any]] = (),
    *,
    owner: str = "The pod",
    is_admission: bool = False,
) -> Injection:
    """Return a copy of the pod with the agent, or raise a RefusalError. No argument is changed.

    `neighbours` are the Services and policies to take into account, each with its apiVersion and kind.
    `owner` is what messages call the pod. During admission no Service can be changed, so a pod that needs
    such a change is refused. A pod that has the agent, or opts out of it, comes back as it is.
    """
    workload = _as_object(pod, owner)
    try:
        if has_agent(pod) or annotations.opts_out(workload):
            return Injection(plain(pod))
        _refuse_if_impossible(workload)
        outcome = wiring.add(workload, Neighbours(Object(copy(each)) for each in neighbours), options)
        if is_admission:
            outcome.notes = [
                *map(_without_flags, outcome.notes),
                *map(_leave_undone, outcome.service_changes),
            ]
    except RefusalError as refusal:
        raise RefusalError(refusal.cause, _without_flags(refusal.fix)) if is_admission else refusal from None
    return Injection(_as_data(workload, pod), outcome.service_changes, outcome.notes)


def uninject_pod(pod: Mapping[str, Any]) -> dict[str, Any]:
    workload = _as_object(pod, "The pod")
    if recorded := record.read(workload.template):
        wiring.remove(workload, recorded)
    return _as_data(workload, pod)


def _as_object(pod: Mapping[str, Any], title: str) -> Object:
    """A pod template, or a pod in a list, does not say what kind it is."""
    return Object(copy({**pod, "apiVersion": "v1", "kind": "Pod"}), title)


def _as_data(workload: Object, original: Mapping[str, Any]) -> dict[str, Any]:
    added = {"apiVersion", "kind"} - original.keys()
    return {key: plain(value) for key, value in workload.fields.items() if key not in added}


def _refuse_if_impossible(workload: Object) -> None:
    reason = wiring.why_impossible(workload)
    if any(each.get("kind") == "Job" for each in workload.metadata.mappings("ownerReferences")):
        reason = "it belongs to a Job, which runs to its end and is not drained"
    if reason:
        raise RefusalError(
            f"{workload} cannot have the agent: {reason}.", "Remove its label drain-agent/inject."
        )


def _leave_undone(change: ServiceChange) -> str:
    """Return a note for a change that the pod can do without, and refuse for one that it cannot."""
    if isinstance(change, Retarget):
        raise RefusalError(
            f"{change.service} targets port {change.number} by number, so clients would bypass the agent.",
            f"Name the port in the Service, with targetPort: {change.name}. "
            "Or use --transparent, which changes no port.",
        )
    return (
        "Prometheus may now scrape the app twice, once through the agent. "
        f'Annotate {change.service} with {SCRAPE_PORT}: "{change.number}"'
    )


def _without_flags(text: str) -> str:
    for flag, annotation in _ANNOTATION_FOR_FLAG.items():
        text = text.replace(flag, annotation)
    return text
