"""Caches the objects that decide whether a pod can take the agent, so an admission needs no API call.

The injector reads every object that it is given, and a cluster has thousands. So each Service and policy is
indexed by its selectors as it arrives, and an admission gets only those that concern its pod.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from agent.controller import api
from agent.controller.api import Api, Json, Resource
from agent.controller.watch import Watch
from agent.inject.kubernetes import port_rules
from agent.inject.kubernetes.fields import copy
from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.selectors import Selector
from agent.inject.kubernetes.wiring import LAST_APPLIED

# The chart's ClusterRoles list the same resources. Calico's policies are read where it stores them.
IN_NAMESPACES = (
    api.SERVICES,
    api.LIMIT_RANGES,
    Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
    Resource("cilium.io/v2", "CiliumNetworkPolicy", "ciliumnetworkpolicies"),
    Resource("crd.projectcalico.org/v1", "NetworkPolicy", "networkpolicies"),
    Resource("security.istio.io/v1beta1", "AuthorizationPolicy", "authorizationpolicies"),
    Resource("security.istio.io/v1beta1", "PeerAuthentication", "peerauthentications"),
    Resource("networking.istio.io/v1beta1", "Sidecar", "sidecars"),
    Resource("networking.istio.io/v1alpha3", "EnvoyFilter", "envoyfilters"),
    Resource("policy.linkerd.io/v1beta1", "Server", "servers"),
)
CLUSTER_WIDE = (
    api.NAMESPACES,
    Resource("cilium.io/v2", "CiliumClusterwideNetworkPolicy", "ciliumclusterwidenetworkpolicies"),
    Resource("crd.projectcalico.org/v1", "GlobalNetworkPolicy", "globalnetworkpolicies"),
)

# A namespace, or "" for all, and one label that a selector requires, or None if it requires none.
_IndexKey = tuple[str, tuple[str, str] | None]


class _Entry(NamedTuple):
    item: Json
    selectors: list[Selector]
    keys: set[_IndexKey]


class Surroundings:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._index: dict[_IndexKey, set[str]] = {}
        self.on_change: Callable[[Selector], None] = lambda _: None  # gets the pods that a change concerns

    def watches(self, cluster: Api, namespaces: Sequence[str]) -> list[Watch]:
        scopes = [(resource, namespace) for resource in IN_NAMESPACES for namespace in namespaces]
        scopes += [(resource, "") for resource in CLUSTER_WIDE]
        return [Watch(cluster, each, scope, partial(self.changed, each), self.gone) for each, scope in scopes]

    def around(self, namespace: str, labels: Mapping[str, str]) -> list[Json]:
        """Return the objects that concern a pod, in the same order on every replica."""
        keys = ((scope, label) for scope in (namespace, "") for label in (None, *labels.items()))
        entries = [self._entries[uid] for uid in set().union(*(self._index.get(key, ()) for key in keys))]
        found = (each.item for each in entries if any(s.matches(namespace, labels) for s in each.selectors))
        return sorted(
            found,
            key=lambda item: (item["kind"], item["metadata"].get("namespace", ""), item["metadata"]["name"]),
        )

    def changed(self, resource: Resource, item: Json) -> None:
        uid, kept = item["metadata"]["uid"], _trimmed(resource, item)
        if uid in self._entries and self._entries[uid].item == kept:
            return
        self.gone(uid, None)
        entry = self._entries[uid] = _Entry(kept, _selectors(kept), set())
        for selector in entry.selectors:
            keys: list[_IndexKey] = [(selector.namespace, label) for label in selector.labels.items()]
            key = min(keys, key=lambda key: len(self._index.get(key, ())), default=(selector.namespace, None))
            entry.keys.add(key)
            self._index.setdefault(key, set()).add(uid)
            self.on_change(selector)

    def gone(self, uid: str, _: Json | None) -> None:
        if entry := self._entries.pop(uid, None):
            for key in entry.keys:
                self._index[key].remove(uid)
                if not self._index[key]:
                    del self._index[key]
            for selector in entry.selectors:
                self.on_change(selector)


def _selectors(item: Json) -> list[Selector]:
    """Return the pods that an object concerns."""
    metadata = item["metadata"]
    match item["kind"]:
        case "Namespace":
            return [Selector(metadata["name"])]
        case "LimitRange":
            return [Selector(metadata["namespace"])]
        case "Service":
            labels = item["spec"].get("selector")
            return [Selector(metadata["namespace"], labels)] if labels else []
    policy = Object(copy(item))
    return [rule.selector for rule in port_rules.READERS[policy.group_and_kind](policy)]


def _trimmed(resource: Resource, item: Json) -> Json:
    """Drop the bookkeeping, which is most of an object. The items of a list have no kind, so add it."""
    metadata = {
        key: item["metadata"][key] for key in ("name", "namespace", "labels") if key in item["metadata"]
    }
    annotations = item["metadata"].get("annotations") or {}
    metadata["annotations"] = {key: value for key, value in annotations.items() if key != LAST_APPLIED}
    rules: Json = {key: item[key] for key in ("spec", "specs") if key in item}  # Cilium allows either.
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, **rules}
