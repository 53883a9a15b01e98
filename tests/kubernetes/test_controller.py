"""The controller's chart, installed once for each test, and services that ask for the agent with a label."""

import base64
import itertools
import json
import re
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.controller.monitoring import dashboard_queries
from tests.controller.objects import LABELS
from tests.inject import manifests
from tests.kubernetes.cluster import ADMIN_PORT, AGENT_PORT, APP_PORT, PATIENCE, kubectl
from tests.kubernetes.release import WEBHOOK_PORT, poll
from tests.kubernetes.services import RESTRICTED, Helm, Service, web, written
from tests.support.net import fetch

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(900)]

DESCRIBE = "kubectl describe deployment/web"  # As the manual prints it.
# The API server and the webhook see such a pod as any other, but no node spends time on it.
NEVER_SCHEDULED = {"schedulingGates": [{"name": "drain-agent.test/never"}]}


def labelled(workload):
    manifests.template_of(workload)["metadata"]["labels"] |= LABELS
    return workload


def idle(name, kind="Deployment", **fields):
    app = manifests.container(securityContext=RESTRICTED)
    return labelled(manifests.workload(app, kind=kind, name=name, **NEVER_SCHEDULED, **fields))


def has_agent(pod):
    return any(each["name"] == "drain-agent" for each in pod["spec"].get("initContainers", ()))


def test_one_label_makes_a_rollout_lose_nothing_and_every_drain_visible(namespace, release):
    release.install()
    service, helm = Service(namespace), Helm(4, namespace)
    helm.upgrade()
    service.settle()
    helm.set(podLabels=LABELS)
    # The negative control: the pods that this first rollout stops have no label.
    assert service.under_load(helm.upgrade) != {}
    assert service.have_the_agent() == {True}
    service.change_address()
    old = sorted(namespace.pods())
    with release.prometheus() as prometheus:
        poll(
            lambda: len(prometheus.query("drain_agent_controller_build_info")) == 2, "both replicas' metrics"
        )
        assert service.under_load(lambda: service.rollout("restart")) == {}
        release.wait_events("Drained", len(old))
        described = namespace.kubectl(*DESCRIBE.split()[1:])
        assert sorted(re.findall(r"Normal +Drained .* Pod (\S+) drained", described)) == old

        def shown(title):
            results = prometheus.api("query", query=dashboard_queries("1h")[title])["result"]
            return [(each["metric"], float(each["value"][1])) for each in results]

        labels = {"namespace": namespace.name, "workload": "web", "outcome": "clean"}
        poll(lambda: shown("Drains by workload") == [(labels, len(old))], "the dashboard to agree")
        assert [shown(title) for title in ("Clean drains", "Forced drains", "Missed reports")] == [
            [({}, count)] for count in (len(old), 0, 0)
        ]
        assert 0 < shown("Mean drain time by workload")[0][1] < PATIENCE
        assert prometheus.query('ALERTS{alertstate="firing"}') == []
    assert sum(release.each_replica("drains_total")) == len(release.events("Drained")) == len(old)
    assert sum(release.each_replica("api_errors_total")) == 0
    assert release.events("NotInjected") == []


@pytest.mark.parametrize("release", [3], indirect=True, ids=["Helm 3"])
def test_every_way_of_backing_out_leaves_the_service_serving(namespace, release):
    release.install()
    service, plain = Service(namespace), written(web())
    deployment, its_service = manifests.read(plain)
    with_label = manifests.written(its_service, labelled(deployment))
    service.apply(with_label)
    assert service.have_the_agent() == {True}
    for back_out in (lambda: service.apply(plain), lambda: service.rollout("undo")):
        assert service.under_load(back_out) == {}
        assert service.have_the_agent() == {False}
        service.apply(with_label)

    def uninstall_and_restart():
        release.uninstall()
        service.rollout("restart")

    assert service.under_load(uninstall_and_restart) == {}
    assert service.have_the_agent() == {False}
    assert release.name not in kubectl(
        "get", "mutatingwebhookconfigurations,clusterroles,clusterrolebindings"
    )
    assert release.name not in release.home.kubectl("get", "secrets,configmaps", "-oname")


def test_with_every_controller_killed_pods_serve_and_are_counted_once_it_is_back(namespace, release):
    release.install()
    service = Service(namespace)
    deployment, its_service = manifests.read(written(web()))
    [old] = service.apply(manifests.written(its_service, labelled(deployment)))
    assert service.have_the_agent() == {True}
    poll(lambda: old in release.roster(), "the pod to be on the roster")

    release.home.kubectl("scale", f"deployment/{release.name}", "--replicas=0")
    release.home.kubectl("delete", "pods", "--all", "--grace-period=1")
    assert service.under_load(lambda: service.rollout("restart")) == {}
    assert service.have_the_agent() == {False}

    release.home.kubectl("scale", f"deployment/{release.name}", "--replicas=2")
    release.wait_answering()
    [(workload, message)] = release.wait_events("NotInjected", 1)
    assert (workload, "could not be reached" in message) == ("Deployment/web", True)
    assert release.each_replica("pods_without_agent", workload="web") == [1, 1]
    [(workload, message)] = release.wait_events("ReportMissed", 1)
    assert (workload, old in message) == ("Deployment/web", True)
    poll(lambda: sum(release.each_replica("drains_total", outcome="missed")) == 1, "the count")
    assert (sum(release.each_replica("drains_total")), release.events("Drained")) == (1, [])


def delete_by_force(namespace, pod):
    """First let the kubelet begin to stop the pod, which ends its syncs of that pod.

    A kubelet with `cgroupsPerQOS: false` crashes if a pod vanishes during a sync, and every other test
    then hangs: https://github.com/kubernetes/kubernetes/issues/137993.
    """
    address = namespace.address_of(pod)
    namespace.kubectl("delete", "pod", pod, "--wait=false")
    poll(lambda: fetch(ADMIN_PORT, "/readyz", host=address)[0] == 503, "the pod's drain to begin")
    namespace.kubectl("delete", "pod", pod, "--force", "--grace-period=0")


def test_a_cut_request_and_a_pod_deleted_by_force_are_not_counted_as_clean(namespace, release):
    release.install()
    service = Service(namespace)
    short, long = {"min-delay": "0s", "timeout": "3s"}, {"min-delay": "100s", "timeout": "120s"}
    deployment, its_service = manifests.read(written(web(), annotations=short))
    [cut] = service.apply(manifests.written(its_service, labelled(deployment)))
    slow, _ = manifests.read(written(web(), name="slow", annotations=long))
    namespace.kubectl("apply", "-f-", stdin=json.dumps(labelled(slow)))
    namespace.wait_rolled_out("deployment/slow")
    [vanishes] = namespace.pods().keys() - {cut}
    delete_by_force(namespace, vanishes)
    with socket.create_connection((namespace.address_of(cut), AGENT_PORT), 30) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        assert client.recv(1000).startswith(b"HTTP/1.1 200")
        client.sendall(b"POST /work HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n1")
        namespace.kubectl("delete", "pod", cut, "--wait=false")
        [(_, forced)], [(_, missed)] = (
            release.wait_events(each, 1) for each in ("DrainForced", "ReportMissed")
        )
    assert (cut in forced, "1 cut (http1 1)" in forced, vanishes in missed) == (True, True, True)

    def counts():
        return [
            sum(release.each_replica("drains_total", outcome=each)) for each in ("clean", "forced", "missed")
        ]

    poll(lambda: counts() == [0, 1, 1], "the counters to agree")


def test_no_pod_goes_without_the_agent_while_certificates_and_controllers_are_replaced(namespace, release):
    release.install("certificate.lifetime=45s", "webhook.timeoutSeconds=30")
    seen = {address: set() for address in release.addresses()}
    numbers = itertools.count()

    def create_a_pod():
        pod = idle(f"pod-{next(numbers)}", kind="Pod")
        assert has_agent(json.loads(namespace.kubectl("create", "-f-", "-ojson", stdin=json.dumps(pod))))
        time.sleep(0.2)

    def both_have_renewed():
        create_a_pod()
        # The API server keeps its connections, so shake hands afresh with what it would trust.
        path = "-ojsonpath={.webhooks[0].clientConfig.caBundle}"
        bundle = base64.b64decode(kubectl("get", "mutatingwebhookconfiguration", release.name, path)).decode()
        context, host = ssl.create_default_context(cadata=bundle), f"{release.name}.{release.name}.svc"
        for address, certificates in seen.items():
            with (
                socket.create_connection((address, WEBHOOK_PORT), 30) as plain,
                context.wrap_socket(plain, server_hostname=host) as tls,
            ):
                certificates.add(tls.getpeercert(binary_form=True))
        return all(len(certificates) > 1 for certificates in seen.values())

    poll(both_have_renewed, "a renewal")
    release.home.kubectl("delete", "secret", release.name)
    poll(
        lambda: release.name in release.home.kubectl("get", "secrets", "--field-selector=type=Opaque"),
        "a new Secret",
    )
    old = release.home.pods().keys()
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(release.upgrade, "podAnnotations.changed=yes")
        while not upgrade.done() or old & release.home.pods().keys():
            create_a_pod()
            assert not (upgrade.done() and upgrade.exception())
    create_a_pod()


def test_what_cannot_have_the_agent_is_admitted_and_told_why(namespace, release):
    release.install()
    job = idle("job", restartPolicy="Never") | {"apiVersion": "batch/v1", "kind": "Job"}
    del job["spec"]["selector"]
    refused = {
        "Deployment/number": (idle("number"), "targetPort: http"),
        "Deployment/annotation": (idle("annotation", annotations={"timeout": "soon"}), "drain-agent/timeout"),
        "Deployment/transparent": (idle("transparent", annotations={"transparent": "true"}), "restricted"),
        "Job/job": (job, "Job"),
    }
    namespace.kubectl(
        "apply", "-f-", stdin=json.dumps(manifests.service(APP_PORT, name="number", app="number"))
    )
    namespace.kubectl(
        "create",
        "--dry-run=server",
        "-f-",
        stdin=json.dumps(idle("dry", "Pod", annotations={"timeout": "soon"})),
    )
    namespace.kubectl(
        "apply", "-f-", stdin=manifests.written(idle("later"), *(each for each, _ in refused.values()))
    )
    told = dict(release.wait_events("NotInjected", len(refused)))
    assert told.keys() == refused.keys()
    assert [name for name, (_, words) in refused.items() if words not in told[name]] == []
    pods = poll(lambda: len(found := namespace.pods()) == len(refused) + 1 and found, "every pod")
    assert [name.split("-")[0] for name, pod in pods.items() if has_agent(pod)] == ["later"]

    namespace.allow_capabilities()
    later = manifests.service(APP_PORT, name="later", app="later")
    namespace.kubectl("apply", "-f-", stdin=manifests.written(later, idle("host", hostNetwork=True)))
    told = poll(
        lambda: (
            {"Deployment/later", "Deployment/host"} <= (found := dict(release.events("NotInjected"))).keys()
            and found
        ),
        "two more Events",
    )
    assert "Service later targets port 8080" in told["Deployment/later"]
    assert "host's network" in told["Deployment/host"]


def test_a_quota_a_limit_range_and_the_restricted_level_admit_the_agent(namespace, release):
    rule = {
        "type": "Container",
        "max": {"cpu": "400m", "memory": "200Mi"},
        "min": {"memory": "100Mi"},
        "defaultRequest": {"cpu": "200m"},
        "maxLimitRequestRatio": {"cpu": "3"},
    }
    limits = {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "all"},
        "spec": {"limits": [rule]},
    }
    namespace.kubectl("apply", "-f-", stdin=json.dumps(limits))
    namespace.kubectl("create", "quota", "all", "--hard=limits.cpu=4,limits.memory=2Gi,requests.cpu=2")
    release.install("replicaCount=1")
    namespace.kubectl("apply", "-f-", stdin=json.dumps(idle("web")))
    [pod] = poll(namespace.pods, "the pod").values()
    assert pod["spec"]["initContainers"][0]["resources"]["limits"] == rule["max"]
