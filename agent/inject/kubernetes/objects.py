"""A Kubernetes object, and where each kind of workload keeps its pod."""

from dataclasses import dataclass
from functools import reduce

from agent.inject.kubernetes.fields import Fields

_TEMPLATE = ("spec", "template")
# Each API group and kind that can take the agent, with the path to its pod.
WORKLOADS: dict[tuple[str, str], tuple[str, ...]] = {
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("argoproj.io", "Rollout"): _TEMPLATE,
    ("apps.openshift.io", "DeploymentConfig"): _TEMPLATE,
    ("", "ReplicationController"): _TEMPLATE,
    ("", "Pod"): (),
}
SERVICE = ("", "Service")


@dataclass(frozen=True, eq=False)
class Object:
    fields: Fields
    title: str = ""  # What messages call it, if not by its kind and name.

    def __str__(self) -> str:
        return self.title or f"{self.kind} {self.name}"

    @property
    def kind(self) -> str:
        return str(self.fields.get("kind", "Pod"))

    @property
    def group_and_kind(self) -> tuple[str, str]:
        """Several API groups use the same kind: Knative has a Service too."""
        return str(self.fields.get("apiVersion", "")).rpartition("/")[0], self.kind

    @property
    def metadata(self) -> Fields:
        return self.fields.mapping("metadata")

    @property
    def name(self) -> str:
        return self.metadata.text("name") or self.metadata.text("generateName")

    @property
    def namespace(self) -> str:
        return self.metadata.text("namespace")

    @property
    def annotations(self) -> Fields:
        return self.metadata.mapping("annotations")

    @property
    def spec(self) -> Fields:
        return self.fields.mapping("spec")

    @property
    def template(self) -> Fields:
        """The pod's metadata and spec. Only a workload has this and the properties below."""
        return reduce(Fields.mapping, WORKLOADS[self.group_and_kind], self.fields)

    @property
    def pod(self) -> Fields:
        return self.template.mapping("spec")

    @property
    def pod_labels(self) -> dict[str, str]:
        return as_text(self.template.mapping("metadata").mapping("labels"))

    @property
    def pod_annotations(self) -> Fields:
        return self.template.mapping("metadata").mapping("annotations")

    @property
    def own_containers(self) -> list[Fields]:
        """The ordinary containers, without a proxy that a mesh has added."""
        proxies = ("istio-proxy", "linkerd-proxy", "consul-dataplane", "kuma-sidecar")
        containers = self.pod.mappings("containers")
        return [each for each in containers if each.get("name") not in proxies] or containers

    @property
    def all_containers(self) -> list[Fields]:
        return [*self.pod.mappings("containers"), *self.pod.mappings("initContainers")]


def as_text(labels: Fields) -> dict[str, str]:
    """Return labels or annotations as text, however YAML has read their values."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in labels.items()
    }


def may_share_namespace(one: str, other: str) -> bool:
    """An object that names no namespace may be applied to any."""
    return one == other or not one or not other
