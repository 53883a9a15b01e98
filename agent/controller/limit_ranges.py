"""Fits the agent's resources to a namespace's LimitRanges.

The API server checks a LimitRange after the webhooks, and rejects the whole pod if one container breaks it.
"""

import itertools
from collections.abc import Iterable, Sequence
from decimal import Decimal

from agent.controller.api import Json
from agent.inject.kubernetes.resources import amount
from agent.inject.refusal import RefusalError

_LEAST_MEMORY = "96Mi"  # with less, the kernel would kill an agent that is only idle
_USUAL_LIMITS = {"cpu": "1", "memory": "256Mi"}


def fit(spec: Json, added: Sequence[Json], limit_ranges: Iterable[Json]) -> None:
    """Change the resources of the `added` containers of a pod's `spec`. Refuse if nothing would fit."""
    rules = [
        (each["metadata"]["name"], rule) for each in limit_ranges for rule in each["spec"]["limits"] or ()
    ]
    for name, rule in rules:
        if rule["type"] == "Container":
            _check_memory(name, rule)
            for container, resource in itertools.product(added, _USUAL_LIMITS):
                if resource in container.get("resources", {}).get("requests", {}):
                    _fit_resource(rule, resource, container["resources"])
    for name, rule in rules:
        if rule["type"] == "Pod":
            _check_pod(name, rule, spec)


def _fit_resource(rule: Json, resource: str, resources: Json) -> None:
    least, most, ratio, default = (
        rule.get(field, {}).get(resource) for field in ("min", "max", "maxLimitRequestRatio", "default")
    )

    def within_bounds(quantity: str) -> str:
        raised = max(quantity, least or quantity, key=amount)
        return min(raised, most or raised, key=amount)

    request = resources["requests"][resource] = within_bounds(resources["requests"][resource])
    limit = resources.get("limits", {}).get(resource)
    # A container with no limit would be given the default, which may be less than the agent requests.
    if limit is None and default is None:
        return
    limit = max(within_bounds(limit or _USUAL_LIMITS[resource]), request, key=amount)
    resources.setdefault("limits", {})[resource] = limit
    if ratio and amount(limit) > amount(request) * amount(ratio):
        resources["requests"][resource] = _rounded_up(amount(limit) / amount(ratio), resource, limit)


def _rounded_up(value: Decimal, resource: str, limit: str) -> str:
    unit = "m" if resource == "cpu" else "Mi"
    return min(f"{int(value / amount(f'1{unit}')) + 1}{unit}", limit, key=amount)


def _check_memory(name: str, rule: Json) -> None:
    if (most := rule.get("max", {}).get("memory")) and amount(most) < amount(_LEAST_MEMORY):
        raise RefusalError(
            f"LimitRange {name} allows a container {most} of memory, and the agent needs {_LEAST_MEMORY}.",
            "Raise its maximum.",
        )


def _check_pod(name: str, rule: Json, spec: Json) -> None:
    sidecars = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    for resource, most in rule.get("max", {}).items():
        for kind in ("requests", "limits"):
            quantities = (
                each.get("resources", {}).get(kind, {}).get(resource, "0")
                for each in (*spec["containers"], *sidecars)
            )
            if sum(map(amount, quantities)) > amount(most):
                raise RefusalError(
                    f"With the agent, the pod's {resource} {kind} exceed the {most} of LimitRange {name}.",
                    f"Raise that maximum, or lower the pod annotation drain-agent/{resource}-{kind[:-1]}.",
                )
