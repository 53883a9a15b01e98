"""What `inject` can see in a workload, but cannot put right."""

import re
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Object

_FILE_VOLUMES = ("secret", "configMap", "projected")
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


def volume_warnings(workload: Object, mounts: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """`mounts` are the agent's. A Secret's files belong to root, and to the pod's fsGroup if it has one."""
    has_group = workload.pod.mapping("securityContext").get("fsGroup") is not None
    for volume in workload.pod.mappings("volumes"):
        name = volume.text("name")
        own = [mount for mount in mounts if mount.get("name") == name]
        modes = [mode for kind in _FILE_VOLUMES if volume.get(kind) for mode in _modes(volume.mapping(kind))]
        if own and not has_group and any(not mode & stat.S_IROTH for mode in modes):
            yield (
                f"The agent is not root, so it will not start if it needs a file of {name} "
                "that only root may read. Set the pod's securityContext.fsGroup, to 65532 for example."
            )
        if modes and any(mount.get("subPath") for mount in own):
            yield f"Kubernetes never updates a subPath mount, so the agent will miss new files in {name}."


def _modes(volume: Fields) -> Iterator[int]:
    projected = [each.mapping(kind) for each in volume.mappings("sources") for kind in _FILE_VOLUMES]
    for source in [*filter(None, projected)] or [volume]:
        for item in source.mappings("items") or [Fields()]:
            mode = item.text("mode") or volume.text("defaultMode") or "0644"
            if _MODE.fullmatch(mode):  # YAML has them in octal, and `kubectl get` in decimal
                yield int(mode, 8 if mode[0] == "0" else 10)
