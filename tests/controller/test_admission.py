"""What the webhook answers, and what the audit says about the pods afterwards."""

import base64
import json

import jsonpatch
import pytest

from agent.controller import admission, api, audit, surroundings
from agent.controller.events import EventWriter
from agent.controller.injector import Injector
from agent.controller.pods import ReplicaSets
from agent.inject.kubernetes.objects import SERVICE
from agent.inject.kubernetes.port_rules import READERS
from tests.controller import corpus
from tests.controller.objects import (
    IMAGE,
    deleting,
    metadata,
    new_pod,
    owned_by,
    replica_set,
    review,
    running,
    service,
)
from tests.support.net import until

WATCHED = {
    (each.api_version.rpartition("/")[0], each.kind): each
    for each in (*surroundings.IN_NAMESPACES, *surroundings.CLUSTER_WIDE)
}
# Calico's API server shows the objects of crd.projectcalico.org under a second group.
WATCHED |= {(group.removeprefix("crd."), kind): each for (group, kind), each in WATCHED.items()}


class Webhook:
    def __init__(self, *services):
        self.surroundings = surroundings.Surroundings()
        self.injector = Injector(IMAGE, "system", self.surroundings)
        for each in services:
            self.surroundings.changed(api.SERVICES, each)

    def admit(self, pod, **request):
        """Return the pod that the API server would go on with."""
        self.result, answer = admission.answer(admission.read(review(pod, **request)), self.injector)
        response = answer["response"]
        assert (response["uid"], response["allowed"]) == ("7", True)
        self.warning = "".join(response.get("warnings", ()))
        return jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response.get("patch", "W10="))))

    def limit(self, **rule):
        item = {"metadata": metadata("limits"), "spec": {"limits": [{"type": "Container", **rule}]}}
        self.surroundings.changed(api.LIMIT_RANGES, item)


def agent_of(pod):
    return pod["spec"]["initContainers"][-1]


def job_pod():
    pod = new_pod(restartPolicy="Never")
    pod["metadata"]["ownerReferences"] = owned_by("Job", "web")
    return pod


def test_a_pod_gets_the_agent_once_and_a_dry_run_shows_the_same():
    webhook = Webhook(service())
    injected = webhook.admit(new_pod())
    assert (webhook.result, agent_of(injected)["image"]) == ("injected", IMAGE)
    assert webhook.admit(new_pod(), dryRun=True) == injected
    assert (webhook.admit(injected), webhook.result) == (injected, "unchanged")


def test_a_mesh_proxy_that_is_added_before_or_after_changes_nothing_else():
    def meshed(pod):
        proxy = {
            "name": "istio-proxy",
            "image": "proxy",
            "ports": [{"name": "http-envoy-prom", "containerPort": 15090}],
        }
        return pod | {"spec": pod["spec"] | {"containers": [proxy, *pod["spec"]["containers"]]}}

    webhook = Webhook()
    mesh_last = meshed(webhook.admit(new_pod()))
    assert webhook.admit(mesh_last) == mesh_last
    assert webhook.admit(meshed(new_pod()))["spec"] == mesh_last["spec"]


@pytest.mark.parametrize(
    ("pod", "target", "words"),
    [
        (new_pod(), 8080, "drain-agent/transparent"),
        (new_pod(hostNetwork=True), "http", "host's network"),
        (job_pod(), "http", "Job"),
        (new_pod(annotations={"timeout": "soon"}), "http", "drain-agent/timeout"),
        (new_pod(annotations={"timout": "5s\x1b[2J"}), "http", "DRAIN_TIMEOUT"),
        (new_pod(namespace="kube-system"), "http", "never given the agent"),
        (new_pod(namespace="system"), "http", "never given the agent"),
    ],
    ids=["number", "host network", "Job", "bad value", "bad name", "kube-system", "own namespace"],
)
def test_what_is_not_safe_is_admitted_unchanged_with_the_reason(pod, target, words):
    webhook = Webhook(service(target))
    assert (webhook.admit(pod), webhook.result) == (pod, "refused")
    assert words in webhook.warning
    assert " --" not in webhook.warning, "a flag of inject is no use to a user of the label"


def test_only_services_that_select_the_pod_in_its_namespace_count():
    other = service(8080, app="other")
    other["spec"]["selector"] = {"app": "web", "tier": "other"}
    webhook = Webhook(other, service(8080, namespace="elsewhere"), by_number := service(8080))
    assert webhook.admit(new_pod()) == new_pod()
    webhook.surroundings.gone(by_number["metadata"]["uid"], None)
    assert webhook.admit(new_pod()) != new_pod()


def test_a_pod_that_does_not_ask_or_cannot_be_read_is_admitted_unchanged():
    webhook, unlabelled = Webhook(), new_pod()
    del unlabelled["metadata"]["labels"]
    for pod in (unlabelled, new_pod(annotations={"inject": "false"})):
        assert (webhook.admit(pod), webhook.result) == (pod, "unchanged")
    assert (webhook.admit(new_pod(), operation="UPDATE"), webhook.result) == (new_pod(), "unchanged")
    broken = new_pod() | {"spec": 7}
    assert (webhook.admit(broken), webhook.result) == (broken, "error")


def test_transparent_mode_suits_a_number_unless_pod_security_would_reject_the_pod():
    webhook, pod = Webhook(service(8080)), new_pod(annotations={"transparent": "true"})
    assert len(webhook.admit(pod)["spec"]["initContainers"]) == 2
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    webhook.surroundings.changed(api.NAMESPACES, {"metadata": metadata("shop", "", labels=labels)})
    assert webhook.admit(pod) == pod
    assert "baseline Pod Security level" in webhook.warning


@pytest.mark.parametrize(
    ("rule", "requests", "limits"),
    [
        ({"max": {"cpu": "500m", "memory": "128Mi"}}, ("100m", "96Mi"), ("500m", "128Mi")),
        ({"max": {"cpu": "50m"}}, ("50m", "96Mi"), ("50m", "256Mi")),
        ({"min": {"cpu": "2", "memory": "1e8"}}, ("2", "96Mi"), ("2", "256Mi")),
        ({"maxLimitRequestRatio": {"cpu": "4", "memory": "1"}}, ("251m", "256Mi"), ("1", "256Mi")),
    ],
)
def test_the_agents_resources_fit_a_limit_range(rule, requests, limits):
    webhook, pod = Webhook(), new_pod()
    pod["spec"]["containers"][0]["resources"] = {
        "limits": {"cpu": "2", "memory": "1Gi"},
        "requests": {"cpu": "1"},
    }
    webhook.limit(**rule)
    injected = webhook.admit(pod)
    resources = agent_of(injected)["resources"]
    assert [(resources[kind]["cpu"], resources[kind]["memory"]) for kind in ("requests", "limits")] == [
        requests,
        limits,
    ]
    assert injected["spec"]["containers"][0]["resources"] == pod["spec"]["containers"][0]["resources"]


def test_a_default_limit_below_the_agents_request_is_overruled():
    webhook = Webhook()
    webhook.limit(default={"memory": "64Mi"})
    assert agent_of(webhook.admit(new_pod()))["resources"]["limits"] == {"memory": "256Mi"}


@pytest.mark.parametrize("rule", [{"max": {"memory": "64Mi"}}, {"type": "Pod", "max": {"cpu": "50m"}}])
def test_a_limit_range_with_no_room_for_the_agent_leaves_the_pod_alone(rule):
    webhook = Webhook()
    webhook.limit(**rule)
    assert webhook.admit(new_pod()) == new_pod()
    assert "LimitRange limits" in webhook.warning


def test_every_kind_that_can_cause_a_refusal_is_watched():
    assert set(WATCHED) >= {SERVICE, *READERS}


@pytest.mark.parametrize("name", corpus.NAMES)
def test_the_webhook_does_what_inject_does(name):
    given, webhook = corpus.load(name, IMAGE, "shop"), Webhook()
    for number, each in enumerate(given.neighbours):
        if resource := WATCHED.get((each["apiVersion"].rpartition("/")[0], each["kind"])):
            webhook.surroundings.changed(resource, each | {"metadata": each["metadata"] | {"uid": number}})
    admitted = webhook.admit(given.pod)
    if not given.changes_a_service:
        assert corpus.comparable(admitted) == corpus.comparable(given.expected or given.pod)
    assert webhook.result != "error"
    assert webhook.injector.later_problem(admitted) == ""


@pytest.fixture
async def audited(cluster, start, monkeypatch):
    monkeypatch.setattr(audit, "SETTLE_SECONDS", 0)
    webhook, replica_sets = Webhook(), ReplicaSets()
    replica_sets.changed(replica_set())
    webhook.audit = audit.Audit(EventWriter(cluster), webhook.injector, replica_sets)
    webhook.surroundings.on_change = webhook.audit.surroundings_changed
    start(webhook.audit.run())
    return webhook


async def test_refused_pods_are_counted_and_share_one_event_that_outlasts_its_expiry(stand_in, audited):
    pods = [running(new_pod(hostNetwork=True), f"web-{number}") for number in range(3)]
    for pod in [*pods, *pods, running(new_pod(annotations={"inject": "false"}), "opted-out")]:
        audited.audit.changed(pod)
    [(reason, workload, message)] = await until(stand_in.events)
    assert (reason, workload, "host's network" in message) == ("NotInjected", "web", True)
    audited.audit.changed(deleting(pods[0]))
    assert audited.audit.pods_without_agent() == {("shop", "web"): 2}
    stand_in.objects["events"].clear()
    audited.audit.repeat()
    assert await until(stand_in.events) == [(reason, workload, message)]
    for pod in pods:
        audited.audit.gone(pod["metadata"]["uid"])
    assert audited.audit.pods_without_agent() == {}


async def test_a_service_that_comes_later_brings_the_event_then(stand_in, audited):
    audited.audit.changed(running(audited.admit(new_pod()), "web-1"))
    audited.audit.changed(running(new_pod("skipped"), "skipped-1"))
    [(_, workload, message)] = await until(stand_in.events)
    assert (workload, "could not be reached" in message) == ("skipped-5d9c", True)
    audited.surroundings.changed(api.SERVICES, service(8080))
    await until(lambda: len(stand_in.events()) == 2)
    _, workload, message = stand_in.events()[1]
    assert (workload, "web-service" in message) == ("web", True)
