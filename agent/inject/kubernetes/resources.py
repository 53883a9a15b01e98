"""The agent's requests and limits, chosen so that the API server accepts the pod and its QoS class stays."""

import re
from collections.abc import Mapping
from decimal import Decimal

from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Object
from agent.inject.refusal import RefusalError

Resources = dict[str, dict[str, str]]

_REQUESTS = {"cpu": "100m", "memory": "96Mi"}
_LIMITS = {"cpu": "1", "memory": "256Mi"}  # The agent runs on one thread, so a whole core never throttles it.
_GUARANTEED = {"cpu": "500m", "memory": "256Mi"}
_UNITS = {"": Decimal(1), "m": Decimal("0.001")}
_UNITS |= {unit: Decimal(1000) ** power for power, unit in enumerate("kMGTP", 1)}
_UNITS |= {f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTP", 1)}
_QUANTITY = re.compile(rf"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][0-9]{{1,2}})?)({'|'.join(_UNITS)})")


def amount(quantity: str) -> Decimal:
    """Return the value of a quantity such as 500m or 1Gi. Text that is not one counts as zero."""
    parts = _QUANTITY.fullmatch(quantity)
    return Decimal(parts[1]) * _UNITS[parts[2]] if parts else Decimal(0)


def is_quantity(text: str) -> bool:
    return bool(_QUANTITY.fullmatch(text))


def for_agent(workload: Object, asked: Mapping[str, str]) -> Resources:
    """`asked` has the keys of the annotations, such as cpu-request."""
    chosen = _defaults(workload)
    requests, limits = chosen["requests"], chosen["limits"]
    is_guaranteed = requests == _GUARANTEED
    for name in _REQUESTS:
        request, limit = asked.get(f"{name}-request"), asked.get(f"{name}-limit")
        if request and limit and amount(request) > amount(limit):
            raise RefusalError(
                f"{workload}: the agent's {name} request is above its limit.",
                f'Set the pod annotation drain-agent/{name}-limit: "{request}"',
            )
        if request:
            requests[name] = request
            if name in limits and (is_guaranteed or amount(limits[name]) < amount(request)):
                limits[name] = request
        if limit:
            limits[name] = limit
            is_above = amount(requests.get(name, "")) > amount(limit)
            if not request and (is_guaranteed or is_above):
                requests[name] = limit
        _check_pod_budget(workload, name, requests.get(name) or limits.get(name), limits.get(name))
    return {kind: quantities for kind, quantities in chosen.items() if quantities}


def shared_with_pod(workload: Object) -> set[str]:
    """Return the resources that the pod budgets as a whole. The agent takes its share of those."""
    budget = workload.pod.mapping("resources")
    return {*budget.mapping("requests"), *budget.mapping("limits")} & _REQUESTS.keys()


def _defaults(workload: Object) -> Resources:
    """The agent gets a limit only where every container has one, since a quota may then demand it."""
    theirs = [each.mapping("resources") for each in workload.own_containers]
    own = [name for name in _REQUESTS if name not in shared_with_pod(workload)]
    limited = [name for name in own if all(name in each.mapping("limits") for each in theirs)]
    if len(limited) == len(_LIMITS) and all(map(_requests_its_limits, theirs)):
        return {"requests": dict(_GUARANTEED), "limits": dict(_GUARANTEED)}
    return {
        "requests": {name: _REQUESTS[name] for name in own},
        "limits": {name: _LIMITS[name] for name in limited},
    }


def _requests_its_limits(resources: Fields) -> bool:
    limits, requests = resources.mapping("limits"), resources.mapping("requests")
    return all(
        amount(requests.text(name) or limits.text(name)) == amount(limits.text(name)) for name in _LIMITS
    )


def _check_pod_budget(workload: Object, name: str, request: str | None, limit: str | None) -> None:
    if not request or name not in shared_with_pod(workload):
        return
    budget = workload.pod.mapping("resources")
    pod_request, pod_limit = budget.mapping("requests").text(name), budget.mapping("limits").text(name)
    sidecars = [each for each in workload.pod.mappings("initContainers") if each.get("restartPolicy")]
    theirs = [each.mapping("resources") for each in (*workload.pod.mappings("containers"), *sidecars)]
    used = sum(
        amount(each.mapping("requests").text(name) or each.mapping("limits").text(name)) for each in theirs
    )
    is_over_limit = bool(pod_limit and limit and amount(limit) > amount(pod_limit))
    if is_over_limit or used + amount(request) > amount(pod_request or pod_limit):
        raise RefusalError(
            f"{workload}: the agent's {name}, as annotated, does not fit in the pod's resources.",
            f"Raise those, or remove drain-agent/{name}-request and drain-agent/{name}-limit.",
        )
