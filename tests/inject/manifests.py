"""Small manifests, and a reading of the result by a parser that the injector does not use."""

import json

import pytest
import yaml

from agent.inject import kubernetes
from agent.inject.options import Options
from agent.inject.refusal import RefusalError

IMAGE = "example.com/drain-agent:1"
WAIT = {"httpGet": {"path": "/wait", "port": 7711}}
PROBE = {"httpGet": {"path": "/health", "port": "http"}}


def container(name="web", port=8080, port_name="http", **fields):
    ports = [{"containerPort": port, **({"name": port_name} if port_name else {})}] if port else None
    return {"name": name, "image": name, **({"ports": ports} if ports else {}), **fields}


def workload(*containers, kind="Deployment", name="web", annotations=None, **pod):
    metadata = {"labels": {"app": name}}
    if annotations:
        metadata["annotations"] = {f"drain-agent/{key}": value for key, value in annotations.items()}
    template = {"metadata": metadata, "spec": {"containers": list(containers) or [container()], **pod}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    if kind == "Pod":
        return {"apiVersion": "v1", "kind": kind, **template, "metadata": {"name": name, **metadata}}
    version = "argoproj.io/v1alpha1" if kind == "Rollout" else "apps/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def template_of(workload):
    return workload["spec"].get("template", workload)


def with_hook(handler, **fields):
    hooks = {"postStart": {"sleep": {"seconds": 1}}, "preStop": handler}
    return workload(container(lifecycle=hooks), **fields)


def with_annotations(owner, annotations):
    owner["metadata"].setdefault("annotations", {}).update(annotations)
    return owner


def with_pod_annotations(workload, annotations):
    with_annotations(template_of(workload), annotations)
    return workload


def with_labels(workload, **labels):
    template_of(workload)["metadata"]["labels"].update(labels)
    return workload


def owned(workload, kind):
    workload["metadata"]["ownerReferences"] = [{"kind": kind, "name": "web", "controller": True}]
    return workload


def pod_address(name):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


def other(api_version, kind, name="other", **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def service(*targets, name="web", app="web", **spec):
    ports = [
        {"name": f"p{index}", "port": 80 + index, "targetPort": target}
        for index, target in enumerate(targets or ["http"])
    ]
    spec = {"selector": {"app": app}, "ports": ports, **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def written(*objects, **style):
    return yaml.safe_dump_all(json.loads(json.dumps(objects)), **{"sort_keys": False, **style})


def read(text):
    return [each for each in yaml.safe_load_all(text) if each]


def inject_text(text, **options):
    """Every injection must be stable and reversible."""
    asked = Options(IMAGE, **options)
    result = kubernetes.inject(text, asked)
    assert kubernetes.inject(result.text, asked).text == result.text
    assert kubernetes.uninject(result.text).text == text
    return result


class Injected:
    def __init__(self, *objects, **options):
        result = inject_text(written(*objects), **options)
        self.text, self.notes, self.objects = result.text, "\n".join(result.notes), read(result.text)
        template = template_of(self.objects[0])
        self.pod, self.annotations = template["spec"], template["metadata"]["annotations"]
        self.containers = {each["name"]: each for each in self.pod["containers"] + self.pod["initContainers"]}
        self.agent = self.containers["drain-agent"]
        self.env = {
            variable["name"]: variable["value"] for variable in self.agent["env"] if "value" in variable
        }
        self.ports = {
            port.get("name"): (name, port["containerPort"])
            for name, each in self.containers.items()
            for port in each.get("ports", ())
        }


def refusal(*objects, **options):
    text = objects[0] if isinstance(objects[0], str) else written(*objects)
    with pytest.raises(RefusalError) as refused:
        kubernetes.inject(text, Options(IMAGE, **options))
    return str(refused.value)
