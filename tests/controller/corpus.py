"""The inputs of `inject`'s own tests, as a user of the label would write them."""

import json
from dataclasses import dataclass

import yaml

from agent.inject import kubernetes
from agent.inject.options import Options
from agent.inject.refusal import RefusalError
from tests.controller.objects import LABELS
from tests.inject.inputs import INPUTS
from tests.inject.manifests import read, template_of, written

RECORD = "drain-agent/injected"


@dataclass
class Input:
    pod: dict
    neighbours: list
    expected: dict | None  # what `inject` makes of the pod; None if it refuses
    changes_a_service: bool


# No cluster holds these: one has a removed API version, and the other is not a valid pod.
NAMES = [name for name in INPUTS if name not in ("an old API", "a wrong shape")]


def comparable(pod):
    """The labels, annotations and spec. `inject` records a replaced value as it was written, so read that."""
    annotations = dict(pod["metadata"].get("annotations", {}))
    if '"was"' in annotations.get(RECORD, ""):
        recorded = json.loads(annotations[RECORD])
        was = {key: yaml.safe_load(text) for key, text in recorded["was"].items()}
        annotations[RECORD] = recorded | {"was": was}
    return pod["metadata"]["labels"], annotations, pod["spec"]


def load(name, image, namespace, own_label=None):
    """`own_label` is added to the pod and to what selects it, so that inputs can share a namespace."""
    text, options = INPUTS[name]
    first, *neighbours = objects = read(text)
    metadata = template_of(first).setdefault("metadata", {})
    metadata["labels"] = (metadata.get("labels") or {}) | LABELS | (own_label or {})
    flags = {"app": options.app, "transparent": options.transparent and "true"}
    flags |= {name.lower().replace("_", "-"): value for name, value in options.variables.items()}
    if asked := {f"drain-agent/{key}": value for key, value in flags.items() if value}:
        metadata["annotations"] = asked | (metadata.get("annotations") or {})
    home = first["metadata"].get("namespace", namespace)
    for each in objects:
        if each["kind"] == "Namespace":
            each["metadata"]["name"] = namespace
        elif each["metadata"].get("namespace", home) == home and not each["kind"].startswith(
            ("Global", "CiliumCluster")
        ):
            each["metadata"]["namespace"] = namespace
        if each["kind"] == "Service" and each["spec"].get("selector"):
            each["spec"]["selector"] |= own_label or {}
    try:
        result = read(kubernetes.inject(written(*objects), Options(image)).text)
    except RefusalError:
        return Input(_pod_of(first, namespace), neighbours, None, False)
    return Input(
        _pod_of(first, namespace), neighbours, _pod_of(result[0], namespace), result[1:] != neighbours
    )


def _pod_of(workload, namespace):
    template = template_of(workload)
    metadata = template["metadata"] | {"name": "web", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
