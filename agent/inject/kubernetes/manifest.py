"""The objects in a manifest, and the manifest's text once they have been changed."""

import itertools
from collections.abc import Iterator

from agent.inject import edits
from agent.inject.kubernetes import splice, tree
from agent.inject.kubernetes.fields import copy
from agent.inject.kubernetes.objects import SERVICE, WORKLOADS, Object
from agent.inject.refusal import RefusalError

_FILLED_IN = {
    *("imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy", "protocol", "scheme"),
    *("timeoutSeconds", "successThreshold", "failureThreshold", "apiVersion"),
}


class Manifest:
    def __init__(self, text: str) -> None:
        self._text = text
        documents = tree.parse(text)
        if any(isinstance(root.value, dict) and "Job" in root.value for root in documents):
            raise RefusalError("This is a Nomad job in JSON.", "Pass the job's HCL file.")
        self._nodes = {Object(copy(node.value, node)): node for node in _object_nodes(documents)}
        if not self._nodes:
            raise RefusalError(
                "The input holds neither a Kubernetes object nor a Nomad job.",
                "Pass a manifest or a job file.",
            )
        self.objects = list(self._nodes)
        self.workloads = [each for each in self.objects if each.group_and_kind in WORKLOADS]
        self.services = [each for each in self.objects if each.group_and_kind == SERVICE]

    def outdated_workloads(self) -> list[str]:
        """Return a note for each workload in an API group that Kubernetes no longer serves."""
        return [
            f"{each} is left as it is: no cluster serves its apiVersion any more. Change that to apps/v1."
            for each in self.objects
            if each.group_and_kind[0] == "extensions" and ("apps", each.kind) in WORKLOADS
        ]

    def keep_if_unchanged(self, changed: Object) -> bool:
        """If the changes only take out defaults that a cluster filled in, drop them and return True."""
        node = self._nodes[changed]
        if is_unchanged := _is_but_for_defaults(changed.fields, node.value):
            changed.fields.update(copy(node.value, node))
        return is_unchanged

    def rewritten(self) -> str:
        """Return the text with the objects' changes. It is read back, so no edit does more than was meant."""
        changed = {each: node for each, node in self._nodes.items() if each.fields != node.value}
        if not changed:
            return self._text
        first = next(iter(changed))
        try:
            changes = [splice.edits(self._text, node, each.fields) for each, node in changed.items()]
            text = edits.apply(self._text, itertools.chain(*changes))
            pairs = list(zip(self.objects, _object_nodes(tree.parse(text)), strict=True))
        except (RefusalError, ValueError):
            raise _entangled(first) from None
        for meant, written in pairs:
            if written.value != meant.fields:
                raise _entangled(meant if meant in changed else first)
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


def _entangled(changed: Object) -> RefusalError:
    return RefusalError(
        f"{changed} (line {changed.fields.line}) cannot be edited in place: a part that must change is "
        "shared through a YAML anchor, alias or merge key, or has a rare form such as an explicit key.",
        "Write that part out, or pipe in a plain copy: kubectl create --dry-run=client -o yaml -f FILE",
    )
