"""What `inject` can see but cannot put right. Each note ends in what to do, and goes once that is done."""

import re
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from agent.inject.kubernetes import environment, resources
from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.neighbours import Neighbours
from agent.inject.kubernetes.objects import Object, as_text
from agent.inject.kubernetes.routes import Route

_FILE_VOLUMES = ("secret", "configMap", "projected")
_MODE = re.compile("0o?[0-7]{1,4}|[1-9][0-9]{0,3}")
_AWS_HEALTH_PORTS = (
    "alb.ingress.kubernetes.io/healthcheck-port",
    "service.beta.kubernetes.io/aws-load-balancer-healthcheck-port",
)


def on_pod(workload: Object, held: Collection[str]) -> Iterator[str]:
    names = [container.text("name") for container in workload.own_containers]
    if others := ",".join(name for name in names if name not in held):
        yield (
            f"Other containers ({others}) do not wait for the drain. If the app needs them to answer, "
            f"add the pod annotation drain-agent/also-hold: {others}"
        )
    nowhere = "Its pods stop before their successors start, so clients have nowhere to go during a rollout."
    if workload.spec.mapping("strategy").get("type") == "Recreate":
        yield f"{nowhere} If two can run at once, set strategy.type to RollingUpdate."
    elif workload.kind == "StatefulSet" and workload.spec.get("replicas") in (None, 1):
        yield f"{nowhere} If two can run at once, set replicas to 2."
    if "memory" in resources.shared_with_pod(workload):
        yield "The agent shares the pod's own resources. Make sure that they leave it 96Mi of memory."


def on_autoscalers(workload: Object, app: Fields, neighbours: Neighbours) -> Iterator[str]:
    for autoscaler in neighbours.referring_to(workload):
        types = [metric.get("type") for metric in autoscaler.spec.mappings("metrics")]
        if not types or "Resource" in types:  # With no metrics, it scales on the pod's CPU.
            yield (
                f"{autoscaler} now counts the agent's requests and usage with the app's, which moves its "
                f"threshold. Give it metrics of type ContainerResource, with container: {app.text('name')}"
            )


def on_services(routes: Sequence[Route], *, transparent: bool) -> Iterator[str]:
    ports = {port.service: port for route in routes for port in route.service_ports}
    for service, port in ports.items():
        old_spelling = as_text(service.annotations).get(
            "service.alpha.kubernetes.io/tolerate-unready-endpoints"
        )
        if port.is_headless and not transparent:
            yield (
                f"Clients of the headless {service} connect to the app's own port, and are not drained. "
                "To drain them, use --transparent."
            )
        elif service.spec.get("publishNotReadyAddresses") is True or old_spelling == "true":
            yield (
                f"{service} ignores readiness, so it sends new clients to a pod that is draining, and the "
                "drain can last until its deadline. Give clients a Service without publishNotReadyAddresses."
            )


def on_health_checks(app: Fields, routes: Sequence[Route], neighbours: Neighbours) -> Iterator[str]:
    """Cloud load balancers derive their health checks from the port that a Service targets."""
    probe = app.mapping("readinessProbe").mapping("httpGet")
    for route in routes:
        is_probed = probe.get("port") in (route.number, route.declared and route.declared.get("name"))
        for port in route.service_ports:
            service, ingresses = port.service, neighbours.referring_to(port.service)
            has_config = any(key.endswith("cloud.google.com/backend-config") for key in service.annotations)
            path = probe.get("path") or "/"
            if is_probed and path != "/" and not has_config and any(map(_may_be_gke, ingresses)):
                yield (
                    f"On GKE, a new health check for {service} would ask for / and not the probe's path. "
                    f"There, give the Service a BackendConfig with healthCheck.requestPath: {path}"
                )
            for owner, key in ((each, key) for each in (service, *ingresses) for key in _AWS_HEALTH_PORTS):
                if port.port.get("name") and owner.annotations.get(key) == port.port["name"]:
                    yield (
                        "AWS's load balancer controller rejects a named health check port whose target is "
                        f'a name too. On {owner}, set {key}: "traffic-port"'
                    )


def _may_be_gke(ingress: Object) -> bool:
    named = ingress.annotations.get("kubernetes.io/ingress.class") or ingress.spec.get("ingressClassName")
    is_for_another = any(".ingress.kubernetes.io/" in key for key in ingress.annotations)
    return str(named).startswith("gce") if named else not is_for_another


def on_settings(
    workload: Object, variables: Mapping[str, str], mounts: list[dict[str, Any]]
) -> Iterator[str]:
    """`mounts` are the agent's. A Secret's files belong to root, and to the pod's fsGroup if it has one."""
    for name, value in variables.items():
        if "${" in value:
            yield (
                f"Kubernetes does not fill in the ${{...}} in {name}. Unless a later step of yours does, "
                "write $(NAME), for a variable of the app's."
            )
    for name in environment.unmounted_consul_files(variables, mounts):
        yield (
            f"{name} is in none of the app's volumes. Unless the agent's image has that file, "
            "mount its volume in the app's container."
        )
    has_group = workload.pod.mapping("securityContext").get("fsGroup") is not None
    for volume in workload.pod.mappings("volumes"):
        name = volume.text("name")
        own = [mount for mount in mounts if mount.get("name") == name]
        modes = [mode for kind in _FILE_VOLUMES if volume.get(kind) for mode in _modes(volume.mapping(kind))]
        if own and not has_group and any(not mode & stat.S_IROTH for mode in modes):
            yield (
                f"The agent is not root, so it will not start if it needs a file of {name} "
                "that only root may read. Set the pod's securityContext.fsGroup, to 65532 for example."
            )
        if modes and any(mount.get("subPath") for mount in own):
            yield (
                f"Kubernetes never updates a subPath mount, so the agent will miss new files in {name}. "
                "Mount the whole volume."
            )


def _modes(volume: Fields) -> Iterator[int]:
    projected = [each.mapping(kind) for each in volume.mappings("sources") for kind in _FILE_VOLUMES]
    for source in [*filter(None, projected)] or [volume]:
        for item in source.mappings("items") or [Fields()]:
            mode = item.text("mode") or volume.text("defaultMode") or "0644"
            if _MODE.fullmatch(mode):  # YAML has them in octal, and `kubectl get` in decimal.
                yield int(mode, 8 if mode[0] == "0" else 10)
