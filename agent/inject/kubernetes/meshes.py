"""What a pod needs under Istio, Linkerd or consul-k8s. It follows those projects' documents and source.

The kubelet calls the agent's admin port for the app's preStop hook. A mesh's proxy would reject that call,
and the kubelet ignores a failed hook, so the app would be stopped at once. The admin port is therefore
excluded from the mesh. The proxy must also outlive the drain, which only the user can arrange.
"""

from collections.abc import Iterator, Mapping, Sequence

from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.port_rules import PortRule, parse_ports
from agent.inject.kubernetes.routes import Route
from agent.inject.kubernetes.selectors import Selector
from agent.inject.refusal import RefusalError

_ISTIO_EXCLUDED = "traffic.sidecar.istio.io/excludeInboundPorts"
_LINKERD_EXCLUDED = "config.linkerd.io/skip-inbound-ports"
_LINKERD_OPAQUE = "config.linkerd.io/opaque-ports"
_CONSUL_EXCLUDED = "consul.hashicorp.com/transparent-proxy-exclude-inbound-ports"
_CONSUL_PORT = "consul.hashicorp.com/connect-service-port"
_CONSUL_SHUTDOWN = "consul.hashicorp.com/sidecar-proxy-lifecycle-shutdown-grace-period-seconds"
_PORT_LISTS = (
    _ISTIO_EXCLUDED,
    "traffic.sidecar.istio.io/includeInboundPorts",
    _LINKERD_EXCLUDED,
    _LINKERD_OPAQUE,
    _CONSUL_EXCLUDED,
)
# Linkerd does not wait for the client to speak first on these ports, unless the pod has a list of its own.
_LINKERD_OPAQUE_BY_DEFAULT = "25,587,3306,4444,5432,6379,9300,11211"


class Meshes:
    """`settings` are the labels and annotations that apply to the pod."""

    def __init__(self, workload: Object, settings: Mapping[str, str]) -> None:
        self._workload, self._settings = workload, settings
        self._native = {each.get("name") for each in workload.pod.mappings("initContainers")}
        containers = {each.get("name") for each in workload.all_containers}
        is_marked = settings.get("istio-injection") == "enabled" or any(
            key.endswith("istio.io/rev") or key.startswith(("sidecar.istio.io/", "proxy.istio.io/"))
            for key in settings
        )
        is_marked = is_marked and settings.get("sidecar.istio.io/inject", "").lower() != "false"
        self.has_istio = is_marked or "istio-proxy" in containers
        is_marked = settings.get("linkerd.io/inject") in ("enabled", "ingress")
        self.has_linkerd = is_marked or "linkerd-proxy" in containers
        self.has_consul = settings.get("consul.hashicorp.com/connect-inject", "").lower() == "true"

    def refuse_proxyless_grpc(self, variable_names: Sequence[str]) -> None:
        templates = self._settings.get("inject.istio.io/templates", "")
        if "grpc-" in templates or any(name.startswith("GRPC_XDS_BOOTSTRAP") for name in variable_names):
            raise RefusalError(
                f"{self._workload} uses proxyless gRPC. An xDS server listens only on a port that a Service "
                "targets, and with the agent in front the app's port no longer is one.",
                "Use --transparent, which changes no port.",
            )

    def port_rules(self) -> Iterator[PortRule]:
        defaults = {_LINKERD_OPAQUE: _LINKERD_OPAQUE_BY_DEFAULT} if self.has_linkerd else {}
        for key in _PORT_LISTS:
            if listed := self._settings.get(key, defaults.get(key)):
                source = f"The annotation {key}" if key in self._settings else f"The default of {key}"
                escaped = listed.replace("{", "{{").replace("}", "}}")
                fix = f'Set the pod annotation {key}: "{escaped},{{new}}".'
                yield PortRule(source, Selector(), parse_ports(listed.split(",")), fix)

    def annotations(self, admin_port: int, renamed: Sequence[Route]) -> dict[str, str]:
        """Return the pod annotations to set. `renamed` are the ports whose names the agent takes."""
        used = {_ISTIO_EXCLUDED: self.has_istio, _LINKERD_EXCLUDED: self.has_linkerd}
        used[_CONSUL_EXCLUDED] = self.has_consul
        wanted = {}
        for key in filter(used.get, used):
            listed = [each for each in self._settings.get(key, "").split(",") if each.strip()]
            if not PortRule(key, Selector(), parse_ports(listed)).covers(admin_port):
                wanted[key] = ",".join([*listed, str(admin_port)])
        if self.has_consul and renamed:
            # By default Consul's proxy connects to the first port of the first container, past the agent.
            names = {str(route.number): route.name for route in renamed}
            written = self._settings.get(_CONSUL_PORT, "")
            ports = [names.get(each.strip(), each) for each in written.split(",")]
            if (value := ",".join(ports) or renamed[0].name) != written:
                wanted[_CONSUL_PORT] = value
        return wanted

    def notes(self, drain_time: int) -> Iterator[str]:
        settings, stops_early = self._settings, "proxy may stop before the drain is over."
        if self.has_istio and not self._is_native("istio-proxy", "sidecar.istio.io/nativeSidecar"):
            waits = "terminationDrainDuration" in settings.get("proxy.istio.io/config", "")
            if not waits or settings.get("sidecar.istio.io/rewriteAppHTTPProbers") != "false":
                yield (
                    f"Istio's {stops_early} Unless it is a native sidecar already, "
                    'add the pod annotation sidecar.istio.io/nativeSidecar: "true"'
                )
        wait = "config.alpha.linkerd.io/proxy-wait-before-exit-seconds"
        is_native = self._is_native("linkerd-proxy", "config.alpha.linkerd.io/proxy-enable-native-sidecar")
        if self.has_linkerd and not is_native and wait not in settings:
            yield (
                f"Linkerd's {stops_early} Unless it is a native sidecar, "
                f'add the pod annotation {wait}: "{drain_time}"'
            )
        if self.has_consul and _CONSUL_SHUTDOWN not in settings:
            yield f'Consul\'s {stops_early} Add the pod annotation {_CONSUL_SHUTDOWN}: "{drain_time}"'

    def _is_native(self, container: str, annotation: str) -> bool:
        return container in self._native or self._settings.get(annotation) == "true"
