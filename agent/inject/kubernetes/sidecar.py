"""The agent's settings and its containers."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from agent.inject.kubernetes import hooks
from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.routes import Route
from agent.inject.options import names_tls_file, settings_of
from agent.inject.refusal import RefusalError

NAME = "drain-agent"
INTERCEPT = "drain-agent-intercept"
ADMIN_PORT_NAME = "drain-admin"
_TRAFFIC_PORT, _ADMIN_PORT = 7710, 7711
_SHORTEST_TIMEOUT = 20
_USUAL_MIN_DELAY = 5
_SHEDDING = 15  # the least that the timeout leaves after the minimum delay
_REQUESTS = {"cpu": "100m", "memory": "96Mi"}
_LIMITS = {"cpu": "1", "memory": "256Mi"}  # the agent runs on one thread, so a whole core never throttles it
_GUARANTEED = {"cpu": "500m", "memory": "256Mi"}


def prefixes(routes: Sequence[Route]) -> list[str]:
    """How each route's variables begin."""
    names = [re.sub("[^A-Z0-9]+", "_", route.name.upper()).strip("_") for route in routes]
    return ["DRAIN_"] + [
        f"DRAIN_PORTS__{name if name not in ('', 'MAIN') else f'PORT_{route.number}'}__"
        for name, route in zip(names[1:], routes[1:], strict=True)
    ]


def variables(
    routes: Sequence[Route],
    taken: set[int],
    grace: int,
    sleep: int,
    transparent: bool,
    asked: Mapping[str, str],
) -> dict[str, str]:
    """`taken` are the pod's ports. `grace` and `sleep` are the pod's own, in seconds."""
    admin = next(port for port in itertools.count(_ADMIN_PORT) if port not in taken)
    free = (port for port in itertools.count(_TRAFFIC_PORT) if port not in taken and port != admin)
    chosen: dict[str, str] = {}
    for prefix, route in zip(prefixes(routes), routes, strict=True):
        chosen |= {f"{prefix}LISTEN": str(next(free)), f"{prefix}APP_ADDRESS": str(route.number)}
    if admin != _ADMIN_PORT:
        chosen["DRAIN_ADMIN_LISTEN"] = str(admin)
    if transparent:
        # No hold: the kubelet's probes pass through the agent here, and a held one would hide a dead app.
        chosen["DRAIN_TRANSPARENT"] = "true"
    else:
        chosen |= {"DRAIN_APP_SOURCE": "local", "DRAIN_HOLD": "10s"}
    if sleep > _USUAL_MIN_DELAY:
        chosen["DRAIN_MIN_DELAY"] = f"{sleep}s"
    min_delay = settings_of({"DRAIN_TIMEOUT": "24h", **chosen, **asked}).min_delay
    # A request had the whole grace period. One that arrives at the end of the minimum delay still has.
    timeout = max(_SHORTEST_TIMEOUT, min_delay + _SHEDDING, grace + max(0, min_delay - sleep))
    chosen |= {
        "DRAIN_TIMEOUT": f"{timeout:g}s",
        "DRAIN_STREAM_GRACE": "auto",
        # What the agent cannot end needs the app's own shutdown, and that needs the time that it had.
        "DRAIN_HANDOVER": "0s",
        "DRAIN_REPORT_FILE": "/dev/termination-log",
    }
    return chosen | dict(asked)


def resources(containers: Sequence[Fields], wished: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Limits only where every container has them: a quota may demand them, or the pod be Guaranteed."""
    theirs = [each.mapping("resources") for each in containers]
    limited = [name for name in _LIMITS if all(name in each.mapping("limits") for each in theirs)]
    chosen = {"requests": dict(_REQUESTS), "limits": {name: _LIMITS[name] for name in limited}}
    if len(limited) == len(_LIMITS) and all(_requests_its_limits(each) for each in theirs):
        chosen = {"requests": dict(_GUARANTEED), "limits": dict(_GUARANTEED)}
    for key, quantity in wished.items():
        name, kind = key.split("-")
        chosen[f"{kind}s"][name] = quantity
    return {kind: quantities for kind, quantities in chosen.items() if quantities}


def _requests_its_limits(resources: Fields) -> bool:
    limits, requests = resources.mapping("limits"), resources.mapping("requests")
    return all(requests.text(name) in ("", limits.text(name)) for name in _LIMITS)


def mounts(workload: Object, app: Fields, asked: Mapping[str, str]) -> list[dict[str, Any]]:
    """The app's volume mounts that hold a file which a setting names."""
    shared: dict[str, dict[str, Any]] = {}
    for name, value in asked.items():
        if not names_tls_file(name) and not value.startswith("unix:"):
            continue
        path = PurePosixPath(value.removeprefix("unix:"))
        holders = [
            each for each in app.mappings("volumeMounts") if path.is_relative_to(each.text("mountPath"))
        ]
        if not holders and path.is_absolute():
            raise RefusalError(
                f"{workload}: {name} names a file that is in none of the volumes of {app.text('name')}.",
                "Mount its volume in that container. The agent then gets the same mount.",
            )
        shared |= {each.text("mountPath"): each | {"readOnly": True} for each in holders}
    return list(shared.values())


def containers(
    image: str,
    environment: Mapping[str, str],
    ports: list[dict[str, Any]],
    admin_port: int,
    resources: dict[str, dict[str, str]],
    mounts: list[dict[str, Any]],
    *,
    transparent: bool,
    leaves_marks: bool,
) -> list[dict[str, Any]]:
    """The init containers to add. The last is the agent, as a native sidecar."""
    mounts = [*mounts, hooks.mount()] if leaves_marks else mounts
    agent = {
        "name": NAME,
        "image": image,
        **({"command": ["drain-agent-transparent", "run"]} if transparent else {}),
        "restartPolicy": "Always",
        "env": _env(environment),
        "ports": [*ports, {"name": ADMIN_PORT_NAME, "containerPort": admin_port}],
        # The app starts only after the startup probe passes, so that one must not depend on the app.
        "startupProbe": _probe("/livez", admin_port) | {"failureThreshold": 60},
        "readinessProbe": _probe("/servingz", admin_port) | {"timeoutSeconds": 3},
        # A sidecar's SIGTERM comes only after the app has exited, but its hook runs at once.
        "lifecycle": {
            "preStop": {"exec": {"command": hooks.agent_command(admin_port, leaves_marks=leaves_marks)}}
        },
        **({"volumeMounts": mounts} if mounts else {}),
        "resources": resources,
        "securityContext": _security("NET_RAW" if transparent else None),
    }
    if not transparent:
        return [agent]
    steering = {
        name: value
        for name, value in environment.items()
        if name.endswith(("LISTEN", "APP_ADDRESS", "_TRANSPARENT"))
    }
    intercept = {
        "name": INTERCEPT,
        "image": image,
        "command": ["drain-agent-transparent", "intercept"],
        "env": _env(steering),
        "resources": resources,
        "securityContext": _security("NET_ADMIN"),
    }
    return [intercept, agent]


def _env(environment: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in environment.items()]


def _probe(path: str, port: int) -> dict[str, Any]:
    return {"httpGet": {"path": path, "port": port}, "periodSeconds": 1}


def _security(capability: str | None) -> dict[str, Any]:
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], **({"add": [capability]} if capability else {})},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
        "runAsUser": 65532,
        "runAsGroup": 65532,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
