"""What a pod asks of `inject` in its `drain-agent/` annotations."""

from dataclasses import dataclass, field

from agent.config.values import boolean
from agent.inject.kubernetes import record, resources
from agent.inject.kubernetes.objects import Object
from agent.inject.options import check_variable
from agent.inject.refusal import RefusalError

PREFIX = "drain-agent/"
_RESOURCES = ("cpu-request", "cpu-limit", "memory-request", "memory-limit")


@dataclass
class Annotations:
    app: str | None = None
    transparent: bool | None = None
    ports: list[str] = field(default_factory=list)
    also_hold: list[str] = field(default_factory=list)
    shell: str | None = None
    ports_on_app: bool = True
    resources: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


def opts_out(workload: Object) -> bool:
    return f"{PREFIX}inject" in workload.pod_annotations and not _boolean(workload, f"{PREFIX}inject")


def read(workload: Object) -> Annotations:
    found, written = Annotations(), workload.pod_annotations
    for key in sorted(written):  # The API server sorts them, and the webhook must give the same pod.
        if not key.startswith(PREFIX) or key in (record.ANNOTATION, f"{PREFIX}inject"):
            continue
        name, value, origin = key.removeprefix(PREFIX), written.text(key), f"{workload}, annotation {key}"
        match name:
            case "transparent":
                found.transparent = _boolean(workload, key)
            case "ports-on-app":
                found.ports_on_app = _boolean(workload, key)
            case "app":
                found.app = value
            case "shell":
                found.shell = value
            case "ports":
                found.ports = value.replace(",", " ").split()
            case "also-hold":
                found.also_hold = value.replace(",", " ").split()
            case _ if name in _RESOURCES:
                if not resources.is_quantity(value):
                    example = "500m" if name.startswith("cpu") else "256Mi"
                    raise RefusalError(
                        f"{origin}: this is not a quantity.", f'Write it like {key}: "{example}"'
                    )
                found.resources[name] = value
            case _:
                variable = "DRAIN_" + name.upper().replace("-", "_").removeprefix("DRAIN_")
                check_variable(variable, value, origin)
                found.variables[variable] = value
    return found


def _boolean(workload: Object, key: str) -> bool:
    try:
        return boolean(workload.pod_annotations.text(key))
    except ValueError:
        raise RefusalError(
            f"{workload}, annotation {key}: this is neither true nor false.",
            f'Write {key}: "true", or "false".',
        ) from None
