"""The objects in a manifest, and the manifest's text once they have been changed."""

from collections.abc import Iterator
from dataclasses import dataclass

from agent.inject import edits
from agent.inject.kubernetes import splice, tree
from agent.inject.kubernetes.fields import Fields, copy
from agent.inject.refusal import RefusalError

WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_OTHER_POD_OWNERS = ("ReplicaSet", "ReplicationController", "Rollout", "DeploymentConfig")
_GROUPS = {"Service": "", "NetworkPolicy": "networking.k8s.io", **dict.fromkeys(WORKLOADS, "apps")}
_FILLED_IN = {
    *("imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy", "protocol", "scheme"),
    *("timeoutSeconds", "successThreshold", "failureThreshold"),
}


@dataclass(frozen=True)
class Object:
    kind: str
    node: tree.Node
    fields: Fields

    def __str__(self) -> str:
        return f"{self.kind} {self.fields.mapping('metadata').text('name')}"

    @property
    def spec(self) -> Fields:
        return self.fields.mapping("spec")

    @property
    def template(self) -> Fields:
        return self.spec.mapping("template")

    @property
    def pod(self) -> Fields:
        return self.template.mapping("spec")

    @property
    def labels(self) -> Fields:
        return self.template.mapping("metadata").mapping("labels")

    def keep_if_unchanged(self) -> bool:
        """If the changes only take out defaults that a cluster filled in, drop them and say so."""
        if is_unchanged := _is_but_for_defaults(self.fields, self.node.value):
            self.fields.update(copy(self.node.value, self.node))
        return is_unchanged

    def selects(self, labels: Fields, workload: "Object") -> bool:
        """An object that names no namespace may be applied to any."""
        namespaces = {each.fields.mapping("metadata").text("namespace") for each in (self, workload)} - {""}
        return len(namespaces) < 2 and labels.items() <= workload.labels.items()


class Manifest:
    def __init__(self, text: str) -> None:
        self.text = text
        self._documents = tree.parse(text)
        if any(isinstance(root.value, dict) and "Job" in root.value for root in self._documents):
            raise RefusalError("This is a Nomad job in JSON.", "Pass the job's HCL file.")
        nodes = list(_object_nodes(self._documents))
        if not nodes:
            raise RefusalError(
                "The input holds neither a Kubernetes object nor a Nomad job.",
                "Pass a manifest or a job file.",
            )
        self.objects = [
            Object(node.value["kind"], node, copy(node.value, node)) for node in nodes if _matters(node)
        ]

    def of_kind(self, *kinds: str) -> list[Object]:
        return [each for each in self.objects if each.kind in kinds]

    @property
    def pod_owners(self) -> list[Object]:
        return self.of_kind(*WORKLOADS, *_OTHER_POD_OWNERS)

    def services_of(self, workload: Object) -> list[Object]:
        selectors = [(service, service.spec.mapping("selector")) for service in self.of_kind("Service")]
        return [service for service, labels in selectors if labels and service.selects(labels, workload)]

    def rewritten(self) -> str:
        """The text with the objects' changes. It is read back, so no edit can change more than was meant."""
        changed = [each for each in self.objects if each.fields != each.node.value]
        if not changed:
            return self.text
        meant = {id(each.node): each for each in changed}
        nodes = list(_object_nodes(self._documents))
        try:
            changes = [edit for each in changed for edit in splice.edits(self.text, each.node, each.fields)]
            text = edits.apply(self.text, changes)
            pairs = list(zip(nodes, _object_nodes(tree.parse(text)), strict=True))
        except (RefusalError, ValueError):
            raise _entangled(changed[0]) from None
        for before, after in pairs:
            if after.value != (meant[id(before)].fields if id(before) in meant else before.value):
                raise _entangled(meant.get(id(before), changed[0]))
        return text


def _object_nodes(nodes: list[tree.Node]) -> Iterator[tree.Node]:
    for node in nodes:
        if isinstance(node.value, dict) and isinstance(kind := node.value.get("kind"), str):
            items = node.entry("items") if kind.endswith("List") else None
            yield from _object_nodes(items.node.items) if items else [node]


def _is_but_for_defaults(new: object, old: object) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        kept = all(_is_but_for_defaults(inner, old.get(name)) for name, inner in new.items())
        return kept and old.keys() - new.keys() <= _FILLED_IN
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(_is_but_for_defaults, new, old))
    return new == old


def _matters(node: tree.Node) -> bool:
    """Other API groups have kinds with these names too, such as Knative's Service."""
    kind, group = node.value["kind"], str(node.value.get("apiVersion", "")).rpartition("/")[0]
    return kind in _OTHER_POD_OWNERS or _GROUPS.get(kind) == group


def _entangled(changed: Object) -> RefusalError:
    return RefusalError(
        f"{changed} (line {changed.node.line}) cannot be edited in place: a part that must change is shared "
        "through a YAML anchor, alias or merge key, or is written in a rare form such as an explicit key.",
        "Write that part out, or pipe in a plain copy: kubectl create --dry-run=client -o yaml -f FILE",
    )
