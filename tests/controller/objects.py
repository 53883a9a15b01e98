"""Objects as the API server hands them out, with its defaults and its bookkeeping."""

import json
import uuid
from datetime import UTC, datetime

from agent.lifecycle.report import Report

IMAGE = "example.com/drain-agent:1"
LABELS = {"drain-agent/inject": "true"}


def metadata(name, namespace="shop", **fields):
    scope = {"namespace": namespace} if namespace else {}
    return {
        "name": name,
        **scope,
        "uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{namespace}/{name}")),
        **fields,
    }


def owned_by(kind, name, namespace="shop"):
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    uid = metadata(name, namespace)["uid"]
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}]


def replica_set(app="web", namespace="shop"):
    owners = owned_by("Deployment", app, namespace)
    return {"metadata": metadata(f"{app}-5d9c", namespace, labels=LABELS, ownerReferences=owners)}


def service(target="http", app="web", namespace="shop"):
    ports = [{"name": "http", "port": 80, "protocol": "TCP", "targetPort": target}]
    spec = {"selector": {"app": app}, "ports": ports, "clusterIP": "10.96.0.7", "type": "ClusterIP"}
    return {"metadata": metadata(f"{app}-service", namespace), "spec": spec}


def new_pod(app="web", namespace="shop", annotations=None, **spec):
    """A pod as a ReplicaSet asks for it: it has no name yet."""
    probe = {"httpGet": {"path": "/", "port": "http", "scheme": "HTTP"}, "timeoutSeconds": 1}
    container = {
        "name": app,
        "image": f"example.com/{app}:1",
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{number}", "value": f"{app}-{number}"} for number in range(10)],
        "resources": {},
        "readinessProbe": probe,
        "livenessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "imagePullPolicy": "IfNotPresent",
    }
    wished = {f"drain-agent/{key}": value for key, value in (annotations or {}).items()}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": f"{app}-5d9c-",
            "namespace": namespace,
            "labels": {"app": app, "pod-template-hash": "5d9c", **LABELS},
            **({"annotations": wished} if wished else {}),
            "ownerReferences": owned_by("ReplicaSet", f"{app}-5d9c", namespace),
        },
        "spec": {
            "containers": [container],
            "restartPolicy": "Always",
            "terminationGracePeriodSeconds": 30,
            **spec,
        },
    }
    return json.loads(json.dumps(pod))


def running(pod, name):
    """The pod once it has a name and its containers have started."""
    names = [each["name"] for each in pod["spec"].get("initContainers", ())]
    statuses = [
        {"name": each, "containerID": f"containerd://{name}", "state": {"running": {}}} for each in names
    ]
    return pod | {
        "metadata": pod["metadata"] | metadata(name, pod["metadata"]["namespace"]),
        "status": {"phase": "Running", "initContainerStatuses": statuses},
    }


def deleting(pod):
    return pod | {"metadata": pod["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}}


def ended(pod, message, exit_code=0, finished=None):
    """The pod once its agent has exited with this termination message."""
    [status] = pod["status"]["initContainerStatuses"]
    terminated = {
        "exitCode": exit_code,
        "finishedAt": (finished or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "containerID": status["containerID"],
        **({"message": message} if message else {}),
    }
    return pod | {
        "status": pod["status"] | {"initContainerStatuses": [status | {"state": {"terminated": terminated}}]}
    }


def report(graceful=3, forced=0, **fields):
    """What the agent writes, by the agent's own code."""
    written = Report(("http1", "websocket"), duration=6.04)
    written.closed.update({("http1", "graceful"): graceful, ("websocket", "forced"): forced})
    return json.dumps(written.as_dict() | fields) + "\n"


def review(pod, **request):
    fields = {"uid": "7", "operation": "CREATE", "namespace": pod["metadata"]["namespace"], "object": pod}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": fields | request}
