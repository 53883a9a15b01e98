"""What `inject` can see in a workload, but cannot put right."""

from collections.abc import Collection, Iterator

from agent.tools.inject.kubernetes.objects import Object


def _marks(workload: Object) -> dict[str, str]:
    annotations = workload.template.mapping("metadata").mapping("annotations")
    return {name: str(value).lower() for name, value in (workload.labels | annotations).items()}


def uses_istio(workload: Object) -> bool:
    marks = _marks(workload)
    return marks.get("sidecar.istio.io/inject") != "false" and any("istio.io/" in name for name in marks)


def warnings(workload: Object, held: Collection[str]) -> Iterator[str]:
    names = [container.text("name") for container in workload.pod.mappings("containers")]
    if others := ",".join(name for name in names if name not in held):
        yield (
            f"Other containers ({others}) do not wait for the drain. If the app needs them to answer, "
            f"add the pod annotation drain-agent/also-hold: {others}"
        )
    if uses_istio(workload):
        yield "Istio's proxy must outlive the drain and leave the preStop hook alone: see docs/kubernetes.md."
    if _marks(workload).get("linkerd.io/inject") in ("enabled", "ingress"):
        yield "Linkerd's proxy must outlive the drain: see docs/kubernetes.md."
    strategy = workload.spec.mapping("strategy")
    is_lone = workload.kind == "StatefulSet" and workload.spec.get("replicas") in (None, 1)
    if is_lone or strategy.get("type") == "Recreate":
        yield "Its pods stop before their successors start, so clients have nowhere to go during a rollout."
