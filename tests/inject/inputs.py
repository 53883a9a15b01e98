"""Inputs that `inject` accepts, refuses or remarks on, each with the way in which a user follows its advice.

A follower gets the objects, the options and the printed message, and changes the first two as the message
says. Wherever the message gives a value, the follower takes it from there.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from agent.inject.options import Options
from tests.inject.manifests import (
    IMAGE,
    PROBE,
    container,
    other,
    pod_address,
    service,
    template_of,
    with_annotations,
    with_hook,
    with_labels,
    with_pod_annotations,
    workload,
    written,
)


@dataclass
class Case:
    objects: list
    says: str = ""
    followers: list[Callable] = field(default_factory=list)
    options: dict = field(default_factory=dict)


def case(objects, says="", *followers, **options):
    return Case(objects, says, list(followers), options)


def printed_annotation(message):
    key, value = re.findall(r'([\w.-]+/[\w.-]+): "?([^"\s]+)', message)[-1]
    return {key: value}


def annotate(objects, options, message):
    with_pod_annotations(objects[0], printed_annotation(message))


def annotate_last(objects, options, message):
    with_annotations(objects[-1], printed_annotation(message))


def transparent(objects, options, message):
    assert "--transparent" in message
    options["transparent"] = True


def name_the_app(objects, options, message):
    options["app"] = re.search(r"--app (\S+)", message)[1]


def edit(old, new):
    """Replace a piece of the objects' JSON."""

    def follow(objects, options, message):
        text = json.dumps(objects)
        assert old in text
        objects[:] = json.loads(text.replace(old, new))

    return follow


def becomes(*fixed, **fixed_options):
    def follow(objects, options, message):
        objects[:] = fixed
        options.update(fixed_options)

    return follow


WEB, ELSEWHERE = {"matchLabels": {"app": "web"}}, {"matchLabels": {"app": "db"}}
TLS = {"DRAIN_TLS_CERT": "/tls/tls.crt", "DRAIN_TLS_KEY": "/tls/tls.key"}
TLS_MOUNT = {"name": "tls", "mountPath": "/tls"}
SCRAPED = {"prometheus.io/scrape": "true"}
TWO_PORTS = [{"name": "http", "containerPort": 8080}, {"name": "web", "containerPort": 8080}]


def selecting(operator, *values):
    return {"matchExpressions": [{"key": "app", "operator": operator, "values": list(values)}]}


def numbered(ports):
    return [{"port": port} for port in ports]


def network_policy(pods=WEB, **rules):
    return other("networking.k8s.io/v1", "NetworkPolicy", podSelector=pods, **rules)


def ingress(*ports, pods=WEB):
    return network_policy(pods, ingress=[{"ports": numbered(ports)}])


def egress(*ports, to=({"podSelector": WEB},)):
    return network_policy(ELSEWHERE, egress=[{"to": list(to), "ports": numbered(ports)}])


def cilium(direction, *ports, kind="CiliumNetworkPolicy", pods=WEB, **peers):
    rule = {"toPorts": [{"ports": numbered(map(str, ports))}], **peers}
    return other("cilium.io/v2", kind, endpointSelector=pods, **{direction: [rule]})


def calico(*ports, selector="app == 'web'"):
    rule = {"action": "Allow", "protocol": "TCP", "destination": {"ports": list(ports)}}
    return other("projectcalico.org/v3", "NetworkPolicy", selector=selector, ingress=[rule])


def authorization(rule, pods=WEB):
    return other("security.istio.io/v1", "AuthorizationPolicy", selector=pods, action="DENY", rules=[rule])


def inbound_patch(port):
    return {
        "applyTo": "HTTP_FILTER",
        "match": {"context": "SIDECAR_INBOUND", "listener": {"portNumber": port}},
    }


# Each makes a rule that names the given ports of the pod.
RULES = {
    "ingress": ingress,
    "ingress by expression": lambda *ports: ingress(*ports, pods=selecting("In", "web")),
    "egress": egress,
    "egress to anywhere": lambda *ports: egress(*ports, to=[]),
    "Cilium ingress": lambda *ports: cilium("ingress", *ports),
    "Cilium deny": lambda *ports: cilium(
        "ingressDeny", *ports, kind="CiliumClusterwideNetworkPolicy", pods={}
    ),
    "Cilium egress": lambda *ports: cilium(
        "egress",
        *ports,
        pods=ELSEWHERE,
        toEndpoints=[{"matchLabels": {"k8s:app": "web", "k8s:io.kubernetes.pod.namespace": "shop"}}],
    ),
    "Calico": calico,
    "Istio deny": lambda *ports: authorization({"to": [{"operation": {"ports": [*map(str, ports)]}}]}),
    "Istio condition": lambda *ports: authorization(
        {"when": [{"key": "destination.port", "notValues": [*map(str, ports)]}]}
    ),
    "Istio mTLS": lambda *ports: other(
        "security.istio.io/v1",
        "PeerAuthentication",
        selector=WEB,
        portLevelMtls={port: {"mode": "DISABLE"} for port in ports},
    ),
    "Istio sidecar": lambda *ports: other(
        "networking.istio.io/v1", "Sidecar", ingress=[{"port": {"number": port}} for port in ports]
    ),
    "Envoy filter": lambda *ports: other(
        "networking.istio.io/v1alpha3", "EnvoyFilter", configPatches=[*map(inbound_patch, ports)]
    ),
}


def server(port):
    return other("policy.linkerd.io/v1beta3", "Server", podSelector=WEB, port=port)


def beside(*neighbours):
    return [workload(), service(), *neighbours]


def annotated(annotations, *containers):
    return [with_pod_annotations(workload(*containers), annotations), service()]


def web_ingress(**spec):
    backend = {"service": {"name": "web", "port": {"name": "p0"}}}
    return other(
        "networking.k8s.io/v1", "Ingress", rules=[{"http": {"paths": [{"backend": backend}]}}], **spec
    )


def autoscaler(**spec):
    target = {"kind": "Deployment", "name": "web"}
    return other("autoscaling/v2", "HorizontalPodAutoscaler", scaleTargetRef=target, maxReplicas=3, **spec)


def with_spec(workload, **spec):
    workload["spec"].update(spec)
    return workload


def with_tls_volume(mount=TLS_MOUNT, **secret):
    return [
        workload(
            container(volumeMounts=[mount]),
            volumes=[{"name": "tls", "secret": {"secretName": "tls", **secret}}],
        ),
        service(),
    ]


def canary(port_name):
    opted_out = workload(container(port_name=port_name), name="canary", annotations={"inject": "false"})
    return with_labels(opted_out, app="web")


ACCEPTED = {
    **{
        kind: case([workload(kind=kind), service()])
        for kind in ("Deployment", "ReplicaSet", "Rollout", "Pod")
    },
    "a sleep": case([with_hook({"sleep": {"seconds": 9}}), service()]),
    "a command": case([with_hook({"exec": {"command": ["sh", "-c", "true"]}}), service()]),
    "the pod's address": case([workload(container(env=[pod_address("HOST")])), service()]),
    "a scraped pod": case(annotated(SCRAPED)),
    "a policy by name": case(beside(ingress("http"))),
    "a policy for another port": case(beside(ingress(53))),
    "a policy for a range": case(beside(network_policy(ingress=[{"ports": [{"port": 1, "endPort": 9000}]}]))),
    "a second policy for the agent": case(beside(ingress(8080), ingress(7710))),
    "a policy for another app": case(beside(ingress(8080, pods=selecting("In", "db")))),
    "a policy for all other apps": case(beside(ingress(8080, pods=selecting("NotIn", "web")))),
    "egress to another app": case(beside(egress(8080, to=[{"podSelector": ELSEWHERE}]))),
    "egress to the internet": case(beside(egress(8080, to=[{"ipBlock": {"cidr": "0.0.0.0/0"}}]))),
    "Cilium for another app": case(beside(cilium("ingress", 8080, pods=ELSEWHERE))),
    "Cilium egress to a name": case(beside(cilium("egress", 8080, toFQDNs=[{"matchName": "example.com"}]))),
    "Calico for another app": case(beside(calico(8080, selector="app == 'db'"))),
    "Istio for another app": case(
        beside(authorization({"to": [{"operation": {"ports": ["8080"]}}]}, ELSEWHERE))
    ),
    "an Ingress of nginx": case(
        [workload(container(readinessProbe=PROBE)), service(), web_ingress(ingressClassName="nginx")]
    ),
}

REFUSED = {
    **{
        name: case(
            beside(rule(8080)), " other names port 8080", becomes(*beside(rule(8080, 7710))), transparent
        )
        for name, rule in RULES.items()
    },
    "Linkerd's Server": case(beside(server(8080)), "Server other names", becomes(*beside(server("http")))),
    **{
        key: case(annotated({key: "8080"}), f"{key} names port 8080", annotate, transparent)
        for key in (
            "traffic.sidecar.istio.io/excludeInboundPorts",
            "traffic.sidecar.istio.io/includeInboundPorts",
            "config.linkerd.io/opaque-ports",
            "config.linkerd.io/skip-inbound-ports",
        )
    },
    "a port that Linkerd takes as opaque": case(
        annotated({"linkerd.io/inject": "enabled"}, container(port=3306)),
        "opaque-ports names port 3306",
        annotate,
    ),
    "proxyless gRPC": case(annotated({"inject.istio.io/templates": "grpc-agent"}), "proxyless", transparent),
    "two apps": case(
        [workload(container("a", 1, "a"), container("b", 2, "b")), service("a", "b")],
        "is the app (a, b)",
        name_the_app,
    ),
    "two apps with no ports": case(
        [workload(container("a", None), container("b", None)), service(8080)],
        "is the app (a, b)",
        name_the_app,
        first_install=True,
    ),
    "no such app": case([workload(annotations={"app": "wbe"})], "It has: web", edit("wbe", "web")),
    "no such port": case([workload(annotations={"ports": "htp"})], "no TCP port named", edit("htp", "http")),
    "a port that is not there": case(
        [workload(), service("https")],
        "nothing shows a TCP port",
        becomes(workload(container(port_name="https")), service("https")),
    ),
    "headless": case(
        [workload(), service(clusterIP="None")],
        "only through the headless Service web",
        transparent,
        annotate,
    ),
    "the host's network": case([workload(hostNetwork=True)], "host's network", becomes(workload())),
    "Windows": case([workload(os={"name": "windows"})], "needs Linux", becomes(workload())),
    "an old API": case(
        [workload() | {"apiVersion": "extensions/v1beta1"}],
        "to apps/v1",
        edit("extensions/v1beta1", "apps/v1"),
    ),
    "only a reference": case(
        [other("argoproj.io/v1alpha1", "Rollout", workloadRef={"name": "web"})],
        "Inject that one",
        becomes(workload()),
    ),
    "only a Service": case([service()], "Nothing here can take the agent", becomes(*beside())),
    "a host port": case(
        [workload(container(ports=[{"name": "a", "containerPort": 1, "hostPort": 1}]))],
        "hostPort",
        transparent,
    ),
    "two names": case(
        [workload(container(ports=TWO_PORTS)), service("http", "web")],
        "by two names",
        edit('"targetPort": "web"', '"targetPort": "http"'),
        transparent,
    ),
    "a shared Service": case(
        [workload(), service(8080), canary(None)],
        "also selects Deployment canary",
        becomes(workload(), service(8080), canary("http")),
        transparent,
    ),
    "an HTTP hook": case(
        [with_hook({"httpGet": {"path": "/stop", "port": 8080}})],
        "cannot also wait",
        becomes(with_hook({"exec": {"command": ["sh", "-c", "wget -qO- http://127.0.0.1:8080/stop"]}})),
        becomes(with_hook({"sleep": {"seconds": 5}})),
    ),
    "a hook with no shell": case(
        [with_hook({"exec": {"command": ["nginx", "-s", "quit"]}})], "a shell", annotate
    ),
    "an agent added by hand": case(
        [workload(initContainers=[container("drain-agent", None)])], "Upgrade", becomes(workload())
    ),
    "a misspelt setting": case(
        [workload(annotations={"timout": "50s"})], "The nearest is DRAIN_TIMEOUT", edit("timout", "timeout")
    ),
    "a bad value": case([workload(annotations={"timeout": "soon"})], "is not valid", edit("soon", "20s")),
    "no time to drain": case(
        [workload(annotations={"timeout": "3s"})],
        "DRAIN_MIN_DELAY=0.75s",
        becomes(workload(annotations={"timeout": "3s", "min-delay": "0.75s"})),
    ),
    "one address": case(
        [workload(annotations={"admin-listen": "127.0.0.1:9"})], "only one address", edit("127.0.0.1:", "")
    ),
    "transparent as a setting": case(
        [workload()],
        "DRAIN_TRANSPARENT alone",
        becomes(workload(), variables={}, transparent=True),
        variables={"DRAIN_TRANSPARENT": "true"},
    ),
    "transparent on the pod's address": case(
        [workload(container(args=["--host", "$(POD_IP)"], env=[pod_address("POD_IP")]))],
        "0.0.0.0",
        edit("$(POD_IP)", "0.0.0.0"),
        transparent=True,
    ),
    "not a boolean": case(
        [workload(annotations={"ports-on-app": "maybe"})], "neither true nor false", annotate
    ),
    "not a quantity": case([workload(annotations={"memory-limit": "1GB"})], "not a quantity", annotate),
    "a request above its limit": case(
        [workload(annotations={"memory-request": "1Gi", "memory-limit": "900M"})], "above its limit", annotate
    ),
    "a request above the pod's": case(
        [workload(annotations={"memory-request": "1Gi"}, resources={"limits": {"memory": "512Mi"}})],
        "does not fit",
        edit("512Mi", "2Gi"),
        becomes(workload(resources={"limits": {"memory": "512Mi"}})),
    ),
    "an unknown variable": case(
        [workload()],
        "refers to $(TEAM)",
        becomes(workload(container(env=[{"name": "TEAM", "value": "a"}]))),
        variables={"DRAIN_PUSHGATEWAY_APP": "$(TEAM)"},
    ),
    "a certificate in no volume": case(
        [workload()], "none of the volumes", becomes(*with_tls_volume()), variables=TLS
    ),
    "a client authority alone": case(
        with_tls_volume(),
        "needs DRAIN_TLS_CERT",
        becomes(*with_tls_volume(), variables=TLS | {"DRAIN_TLS_CLIENT_CA": "/tls/ca.crt"}),
        variables={"DRAIN_TLS_CLIENT_CA": "/tls/ca.crt"},
    ),
    "a damaged record": case(
        [workload(annotations={"injected": "{"})], "is not as inject wrote it", becomes(workload())
    ),
    "a wrong shape": case([workload(containers="web")], "must be a list of mappings", becomes(workload())),
}

NOTED = {
    "no Service": case([workload()], "Its Service is not", becomes(*beside())),
    "a Service by number": case([workload(), service(8080)], "targetPort is now", becomes(*beside())),
    "another container": case(
        [workload(container(), container("db", None)), service()], "also-hold", annotate
    ),
    "Recreate": case(
        [with_spec(workload(), strategy={"type": "Recreate"}), service()],
        "nowhere to go",
        edit("Recreate", "RollingUpdate"),
    ),
    "one stateful pod": case(
        [workload(kind="StatefulSet"), service()],
        "nowhere to go",
        becomes(with_spec(workload(kind="StatefulSet"), replicas=2), service()),
    ),
    "a headless Service too": case(
        beside(service(name="peers", clusterIP="None")), "headless Service peers", transparent
    ),
    "readiness ignored": case(
        [workload(), service(publishNotReadyAddresses=True)], "ignores readiness", becomes(*beside())
    ),
    "an undeclared port": case(
        [workload(), service("http", 8443)], "ready only once", annotate, first_install=True
    ),
    "an address in transparent mode": case(
        [workload(container(env=[pod_address("POD_IP")]))],
        "listens on 0.0.0.0",
        becomes(workload()),
        transparent=True,
    ),
    "Istio": case(annotated({"sidecar.istio.io/inject": "true"}), "Istio's proxy", annotate),
    "Istio by namespace": case(
        [
            workload() | {"metadata": {"name": "web", "namespace": "shop"}},
            {
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {"name": "shop", "labels": {"istio-injection": "enabled"}},
            },
        ],
        "Istio's proxy",
        annotate,
    ),
    "Linkerd": case(annotated({"linkerd.io/inject": "enabled"}), "Linkerd's proxy", annotate),
    "consul-k8s": case(
        annotated({"consul.hashicorp.com/connect-inject": "true"}), "Consul's proxy", annotate
    ),
    "an autoscaler": case(
        beside(autoscaler(metrics=[{"type": "Resource"}])),
        "ContainerResource",
        edit('"Resource"', '"ContainerResource"'),
    ),
    "an autoscaler's default": case(
        beside(autoscaler()),
        "container: web",
        becomes(*beside(autoscaler(metrics=[{"type": "ContainerResource"}]))),
    ),
    "GKE": case(
        [workload(container(readinessProbe=PROBE)), service(), web_ingress()],
        "requestPath: /health",
        lambda objects, *_: with_annotations(objects[1], {"cloud.google.com/backend-config": "{}"}),
    ),
    "AWS": case(
        beside(with_annotations(web_ingress(), {"alb.ingress.kubernetes.io/healthcheck-port": "p0"})),
        "AWS",
        annotate_last,
    ),
    "a scraped Service with two ports": case(
        [workload(container(), container("db", 5432, "db")), with_annotations(service(), SCRAPED)],
        "twice",
        annotate_last,
    ),
    "a scraped pod with two ports": case(
        annotated(SCRAPED, container(), container("db", 5432, "db")), "twice", annotate
    ),
    "a variable of another tool's": case(
        beside(),
        "does not fill in",
        becomes(*beside(), variables={"DRAIN_PUSHGATEWAY_APP": "$(POD_NAMESPACE)"}),
        variables={"DRAIN_PUSHGATEWAY_APP": "${POD_NAMESPACE}"},
    ),
    "Consul's file in no volume": case(
        beside(),
        "CONSUL_CACERT is in none",
        becomes(*with_tls_volume()),
        variables={"CONSUL_CACERT": "/tls/ca.crt"},
    ),
    "a file that only root may read": case(
        with_tls_volume(defaultMode=256),
        "fsGroup",
        lambda objects, *_: template_of(objects[0])["spec"].update(securityContext={"fsGroup": 65532}),
        variables=TLS,
    ),
    "a subPath": case(
        with_tls_volume(TLS_MOUNT | {"subPath": "a"}),
        "subPath",
        becomes(*with_tls_volume()),
        variables=TLS,
    ),
}

# Every input by name, as its text and its options.
INPUTS = {
    name: (written(*each.objects), Options(IMAGE, **each.options))
    for name, each in (ACCEPTED | REFUSED | NOTED).items()
}
