"""Rules that match a pod's port by its number.

With the agent in front, clients reach the pod on another number. A rule that allows the old number then
drops them, and a rule that denies it stops applying. So each reader below turns one kind of policy into
PortRules, and `check` refuses if a rule covers the app's port but not the agent's.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from agent.inject.kubernetes.fields import Fields, copy
from agent.inject.kubernetes.objects import Object, as_text
from agent.inject.kubernetes.selectors import Selector
from agent.inject.refusal import RefusalError

_EVERY_PORT = range(1, 65536)
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


@dataclass(frozen=True, eq=False)
class PortRule:
    source: str
    selector: Selector  # The pods whose ports the rule is about.
    ports: Sequence[range | str]  # A string is a port's name, which the agent's port takes over.
    fix: str = "Add port {new} beside {old} in that rule."
    group: str = ""  # Rules of one group add up, so any of them may cover the agent's port.

    def covers(self, number: int, name: str | None = None) -> bool:
        return any(port == name if isinstance(port, str) else number in port for port in self.ports)


def check(workload: Object, rules: Sequence[PortRule], name: str, old: int, new: int) -> None:
    covered = {rule.group or rule for rule in rules if rule.covers(new, name)}
    for rule in rules:
        if rule.covers(old) and (rule.group or rule) not in covered:
            raise RefusalError(
                f"{rule.source} names port {old} of {workload}, but not the agent's {new}.",
                f"{rule.fix.format(old=old, new=new)} Or use --transparent, which changes no port.",
            )


def parse_ports(texts: Iterable[str]) -> list[range | str]:
    """Read numbers, names, and ranges such as 8000-8100 or 8000:8100."""
    ports: list[range | str] = []
    for text in texts:
        numbers = re.fullmatch(r"([0-9]{1,5})(?:[-:]([0-9]{1,5}))?", text.strip())
        ports.append(range(int(numbers[1]), int(numbers[2] or numbers[1]) + 1) if numbers else text)
    return [_EVERY_PORT if port == "*" else port for port in ports]


def _listed_ports(entries: list[Fields]) -> list[range | str]:
    """Read a list of `port`, `endPort` and `protocol`. An entry or a list with no port means all."""
    tcp = [each for each in entries or [Fields()] if each.text("protocol") in ("", "TCP", "ANY")]
    return parse_ports("-".join(filter(None, map(each.text, ("port", "endPort")))) or "*" for each in tcp)


def _network_policy(policy: Object) -> Iterator[PortRule]:
    own_pods = policy.spec.mapping("podSelector")
    for rule in policy.spec.mappings("ingress"):
        group = json.dumps(["from", rule.get("from") or []], sort_keys=True)
        ports = _listed_ports(rule.mappings("ports"))
        yield PortRule(str(policy), Selector.read(own_pods, policy.namespace), ports, group=group)
    for rule in policy.spec.mappings("egress"):
        group = json.dumps(["to", policy.namespace, own_pods], sort_keys=True)
        for peer in rule.mappings("to") or [copy({"namespaceSelector": {}})]:
            if peer.get("ipBlock"):
                continue  # Address blocks are meant for what is outside the cluster.
            namespace = policy.namespace
            if peer.get("namespaceSelector") is not None:
                namespace = peer.mapping("namespaceSelector").mapping("matchLabels").text(_NAMESPACE_NAME)
            selector = Selector.read(peer.mapping("podSelector"), namespace)
            ports = _listed_ports(rule.mappings("ports"))
            yield PortRule(f"An egress rule of {policy}", selector, ports, group=group)


def _cilium_policy(policy: Object) -> Iterator[PortRule]:
    def ports(rule: Fields) -> list[range | str]:
        return _listed_ports([port for each in rule.mappings("toPorts") for port in each.mappings("ports")])

    for spec in (policy.spec, *policy.fields.mappings("specs")):
        if "endpointSelector" not in spec:
            continue  # It is about nodes.
        own_pods = _cilium_selector(spec.mapping("endpointSelector"), policy.namespace)
        for rule in (*spec.mappings("ingress"), *spec.mappings("ingressDeny")):
            yield PortRule(str(policy), own_pods, ports(rule))
        for rule in (*spec.mappings("egress"), *spec.mappings("egressDeny")):
            peers = [_cilium_selector(each, policy.namespace) for each in rule.mappings("toEndpoints")]
            is_open = not any(key.startswith("to") and key not in ("toPorts", "toServices") for key in rule)
            if is_open or {"all", "cluster"} & set(rule.texts("toEntities")):
                peers.append(Selector())
            yield from (PortRule(f"An egress rule of {policy}", peer, ports(rule)) for peer in peers)


def _cilium_selector(selector: Fields, namespace: str) -> Selector:
    """Cilium gives a pod labels of its own. The manifest does not show those, so they count as matching."""

    def bare(key: str) -> str:
        return re.sub("^(k8s|any):", "", key)

    def is_the_pods(key: str) -> bool:
        return not bare(key).startswith(("io.kubernetes.", "io.cilium."))

    written = Selector.read(selector, namespace)
    labels = {bare(key): value for key, value in written.labels.items()}
    expressions = [each | {"key": bare(each.text("key"))} for each in written.expressions]
    crosses_namespaces = any("namespace" in key for key in (*labels, *(each["key"] for each in expressions)))
    return Selector(
        labels.get("io.kubernetes.pod.namespace", "" if crosses_namespaces else namespace),
        {key: value for key, value in labels.items() if is_the_pods(key)},
        [copy(each) for each in expressions if is_the_pods(each["key"])],
    )


def _calico_policy(policy: Object) -> Iterator[PortRule]:
    def selector(expression: str, namespace: str) -> Selector:
        """Only tests for equality that must all hold are read. Any other test counts as matching."""
        is_simple = not re.search(r"\|\||!", expression)
        tests = re.findall(r"""([\w./-]+) *== *['"]([^'"]*)""", expression if is_simple else "")
        return Selector(namespace, {key: value for key, value in tests if "projectcalico" not in key})

    for direction in ("ingress", "egress"):
        for rule in policy.spec.mappings(direction):
            to = rule.mapping("destination")
            pods = selector(policy.spec.text("selector"), policy.namespace)
            if direction == "egress":
                is_local = to.get("selector") and not to.get("namespaceSelector")
                pods = selector(to.text("selector"), policy.namespace if is_local else "")
            if rule.text("protocol") != "UDP" and not to.get("nets"):
                for key in ("ports", "notPorts"):
                    yield PortRule(f"Calico's {policy}", pods, parse_ports(to.texts(key)))


def _istio_selector(policy: Object, labels: Fields) -> Selector:
    """A policy in Istio's root namespace applies to every namespace."""
    return Selector("" if policy.namespace == "istio-system" else policy.namespace, as_text(labels))


def _authorization_policy(policy: Object) -> Iterator[PortRule]:
    if policy.spec.get("targetRef") or policy.spec.get("targetRefs"):
        return  # It applies to a gateway or a waypoint, which sees the Service's port.
    pods = _istio_selector(policy, policy.spec.mapping("selector").mapping("matchLabels"))
    for rule in policy.spec.mappings("rules"):
        operations = [each.mapping("operation") for each in rule.mappings("to")]
        conditions = [each for each in rule.mappings("when") if each.get("key") == "destination.port"]
        for owner in (*operations, *conditions):
            for key in ("ports", "notPorts", "values", "notValues"):
                yield PortRule(str(policy), pods, parse_ports(owner.texts(key)))


def _peer_authentication(policy: Object) -> Iterator[PortRule]:
    pods = _istio_selector(policy, policy.spec.mapping("selector").mapping("matchLabels"))
    ports = parse_ports(map(str, policy.spec.mapping("portLevelMtls")))
    yield PortRule(str(policy), pods, ports, "Give port {new} the same entry in portLevelMtls as {old}.")


def _istio_sidecar(policy: Object) -> Iterator[PortRule]:
    pods = _istio_selector(policy, policy.spec.mapping("workloadSelector").mapping("labels"))
    ports = parse_ports(each.mapping("port").text("number") for each in policy.spec.mappings("ingress"))
    yield PortRule(str(policy), pods, ports, "Add an ingress listener for port {new}, like that for {old}.")


def _envoy_filter(policy: Object) -> Iterator[PortRule]:
    pods = _istio_selector(policy, policy.spec.mapping("workloadSelector").mapping("labels"))
    matches = [patch.mapping("match") for patch in policy.spec.mappings("configPatches")]
    listeners = [each.mapping("listener") for each in matches if each.get("context") == "SIDECAR_INBOUND"]
    numbers = [
        number
        for each in listeners
        for number in (each.text("portNumber"), each.mapping("filterChain").text("destinationPort"))
    ]
    yield PortRule(str(policy), pods, parse_ports(filter(None, numbers)), "Repeat that patch for port {new}.")


def _linkerd_server(server: Object) -> Iterator[PortRule]:
    if "podSelector" in server.spec:
        pods = Selector.read(server.spec.mapping("podSelector"), server.namespace)
        ports = parse_ports([server.spec.text("port")])
        fix = "Write the port's name there in place of {old}."
        yield PortRule(f"Linkerd's {server}", pods, ports, fix, group="Server")


READERS: dict[tuple[str, str], Callable[[Object], Iterator[PortRule]]] = {
    ("networking.k8s.io", "NetworkPolicy"): _network_policy,
    ("cilium.io", "CiliumNetworkPolicy"): _cilium_policy,
    ("cilium.io", "CiliumClusterwideNetworkPolicy"): _cilium_policy,
    ("projectcalico.org", "NetworkPolicy"): _calico_policy,
    ("projectcalico.org", "GlobalNetworkPolicy"): _calico_policy,
    ("crd.projectcalico.org", "NetworkPolicy"): _calico_policy,
    ("crd.projectcalico.org", "GlobalNetworkPolicy"): _calico_policy,
    ("security.istio.io", "AuthorizationPolicy"): _authorization_policy,
    ("security.istio.io", "PeerAuthentication"): _peer_authentication,
    ("networking.istio.io", "Sidecar"): _istio_sidecar,
    ("networking.istio.io", "EnvoyFilter"): _envoy_filter,
    ("policy.linkerd.io", "Server"): _linkerd_server,
}
