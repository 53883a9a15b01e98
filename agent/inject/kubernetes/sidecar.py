"""The containers that `inject` adds to a pod."""

from typing import Any

from agent.inject.kubernetes import environment, hooks
from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.resources import Resources

NAME = "drain-agent"
INTERCEPT = "drain-agent-intercept"
_IMAGE_USER = 65532


def containers(
    workload: Object,
    image: str,
    *,
    env: list[dict[str, Any]],
    ports: list[dict[str, Any]],
    admin_port: int,
    resources: Resources,
    mounts: list[dict[str, Any]],
    transparent: bool,
    signals_by_file: bool,
) -> list[dict[str, Any]]:
    """Return the init containers to add. The last is the agent, as a native sidecar.

    The agent has no startup probe. It would delay the app's start, and under Istio it would go to a proxy
    that starts only after it has passed. It has no liveness probe, since a restart cuts every connection.
    """
    agent = {
        "name": NAME,
        "image": image,
        "command": ["drain-agent-transparent", "run"] if transparent else None,
        "restartPolicy": "Always",
        "env": env,
        "ports": ports,
        # Unlike /readyz, this passes during the last drain: kube-proxy uses such pods when it has no others.
        "readinessProbe": {
            "httpGet": {"path": "/servingz", "port": admin_port},
            "periodSeconds": 1,
            "timeoutSeconds": 3,
        },
        # A sidecar's SIGTERM comes only after the app has exited, but its hook runs at once.
        "lifecycle": {"preStop": {"exec": {"command": hooks.agent_command(admin_port, signals_by_file)}}},
        "volumeMounts": [*mounts, hooks.mount()] if signals_by_file else mounts,
        "resources": resources,
        "securityContext": _security(workload, "NET_RAW" if transparent else None),
    }
    intercept = {
        "name": INTERCEPT,
        "image": image,
        "command": ["drain-agent-transparent", "intercept"],
        "env": environment.for_intercept(env),
        "resources": resources,
        "securityContext": _security(workload, "NET_ADMIN"),
    }
    added: list[dict[str, Any]] = [intercept, agent] if transparent else [agent]
    return [{key: value for key, value in each.items() if value} for each in added]


def _security(workload: Object, capability: str | None) -> dict[str, Any]:
    # OpenShift refuses a fixed user id, so there is one only where the pod would make the agent root.
    would_be_root = workload.pod.mapping("securityContext").get("runAsUser") == 0
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], **({"add": [capability]} if capability else {})},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
        **({"runAsUser": _IMAGE_USER, "runAsGroup": _IMAGE_USER} if would_be_root else {}),
        "seccompProfile": {"type": "RuntimeDefault"},
    }
