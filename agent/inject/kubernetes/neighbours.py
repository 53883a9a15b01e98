"""The objects around a pod that depend on its ports, its requests or its readiness."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from agent.inject.kubernetes import port_rules
from agent.inject.kubernetes.objects import SERVICE, Object, as_text, may_share_namespace
from agent.inject.kubernetes.selectors import Selector, SelectorIndex


class Neighbours:
    def __init__(self, objects: Iterable[Object]) -> None:
        services, rules = [], []
        # Autoscalers and Ingresses are filed under the kind and name that they refer to.
        self._referrers: dict[tuple[str, str], list[Object]] = defaultdict(list)
        self._namespaces: dict[str, Object] = {}
        for each in objects:
            match each.group_and_kind:
                case kind if kind == SERVICE and (labels := each.spec.mapping("selector")):
                    services.append((Selector(each.namespace, as_text(labels)), each))
                case kind if kind in port_rules.READERS:
                    rules += [(rule.selector, rule) for rule in port_rules.READERS[kind](each)]
                case ("autoscaling", "HorizontalPodAutoscaler"):
                    target = each.spec.mapping("scaleTargetRef")
                    self._referrers[target.text("kind"), target.text("name")].append(each)
                case ("networking.k8s.io", "Ingress"):
                    for name in set(_backends(each.spec)):
                        self._referrers["Service", name].append(each)
                case ("", "Namespace"):
                    self._namespaces[each.name] = each
        self.services = SelectorIndex(services)
        self.port_rules = SelectorIndex(rules)

    def referring_to(self, target: Object) -> list[Object]:
        """Return a workload's autoscalers, or a Service's Ingresses."""
        found = self._referrers.get((target.kind, target.name), [])
        return [each for each in found if may_share_namespace(each.namespace, target.namespace)]

    def mesh_settings(self, workload: Object) -> dict[str, str]:
        """Return the labels and annotations of the pod and, beneath them, of its namespace."""
        settings = {}
        if namespace := self._namespaces.get(workload.namespace):
            settings = as_text(namespace.metadata.mapping("labels")) | as_text(namespace.annotations)
        return settings | workload.pod_labels | as_text(workload.pod_annotations)


def _backends(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("service"), dict):
            yield str(value["service"].get("name"))
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _backends(inner)
