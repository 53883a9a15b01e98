"""What `inject` can see in a workload, but cannot put right."""

import re
import stat
from collections.abc import Collection, Iterator

from agent.tools.inject.kubernetes.fields import Fields
from agent.tools.inject.kubernetes.objects import Object

_MODE = re.compile("0o?[0-7]{1,4}|[1-9][0-9]{0,3}")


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


def unreadable_volumes(workload: Object, shared: Collection[str]) -> Iterator[str]:
    """The files of a Secret belong to root, and to the pod's fsGroup if it has one."""
    if workload.pod.mapping("securityContext").get("fsGroup") is not None:
        return
    for volume in workload.pod.mappings("volumes"):
        sources = [volume.mapping(kind) for kind in ("secret", "configMap", "projected")]
        if volume.text("name") in shared and any(map(_hides_a_file, sources)):
            yield (
                f"The agent is not root, so it will not start if it needs a file of {volume.text('name')} "
                "that only root may read. Set the pod's securityContext.fsGroup, to 65532 for example."
            )


def _hides_a_file(source: Fields) -> bool:
    modes = [source.text("defaultMode"), *(item.text("mode") for item in source.mappings("items"))]
    # YAML has them in octal, and `kubectl get` in decimal.
    numbers = (int(mode, 8 if mode[0] == "0" else 10) for mode in modes if _MODE.fullmatch(mode))
    return any(not number & stat.S_IROTH for number in numbers)
