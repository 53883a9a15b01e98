"""What a pod asks of `inject` in its `drain-agent/` annotations."""

import re
from dataclasses import dataclass, field

from agent.inject.kubernetes import record
from agent.inject.kubernetes.objects import Object
from agent.inject.options import check_variable
from agent.inject.refusal import RefusalError

PREFIX = "drain-agent/"
_RESOURCES = ("cpu-request", "cpu-limit", "memory-request", "memory-limit")
_QUANTITY = re.compile(r"[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?")


@dataclass
class Wishes:
    inject: bool = True
    app: str | None = None
    ports: list[str] = field(default_factory=list)
    also_hold: list[str] = field(default_factory=list)
    shell: str | None = None
    ports_on_app: bool | None = None
    resources: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


def of(workload: Object) -> Wishes:
    wishes = Wishes()
    annotations = workload.template.mapping("metadata").mapping("annotations")
    for key in annotations:
        if not key.startswith(PREFIX) or key == record.ANNOTATION:
            continue
        name, value, origin = key.removeprefix(PREFIX), annotations.text(key), f"{workload}, annotation {key}"
        match name:
            case "inject":
                wishes.inject = _boolean(value, origin)
            case "ports-on-app":
                wishes.ports_on_app = _boolean(value, origin)
            case "app":
                wishes.app = value
            case "shell":
                wishes.shell = value
            case "ports":
                wishes.ports = value.replace(",", " ").split()
            case "also-hold":
                wishes.also_hold = value.replace(",", " ").split()
            case _ if name in _RESOURCES:
                if not _QUANTITY.fullmatch(value):
                    raise RefusalError(f"{origin}: this is not a quantity.", "Examples: 500m, 256Mi")
                wishes.resources[name] = value
            case _:
                variable = "DRAIN_" + name.upper().replace("-", "_").removeprefix("DRAIN_")
                check_variable(variable, value, origin)
                wishes.variables[variable] = value
    return wishes


def _boolean(value: str, origin: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise RefusalError(f"{origin}: this is neither true nor false.", 'Write "true" or "false".')
    return value.lower() == "true"
