"""Services that were written without the agent get it by one apply, and back out again."""

import json

import pytest

from tests.inject.manifests import read
from tests.kubernetes.cluster import AGENT_IMAGE, AGENT_PORT, APP_IMAGE, APP_PORT, SHIPPED, render
from tests.kubernetes.services import (
    LOGS,
    MOUNTS,
    VOLUMES,
    Helm,
    Service,
    agent_command,
    inject,
    web,
    written,
)
from tests.support.net import wait_until

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]


def inject_roll_and_undo(service, apply):
    # The negative control: the pods that this first rollout stops have no agent.
    assert service.under_load(apply) != {}
    assert service.have_the_agent() == {True}
    service.change_address()
    assert service.under_load(lambda: service.rollout("restart")) == {}
    assert service.under_load(lambda: service.rollout("undo", "--to-revision=1")) == {}
    assert service.have_the_agent() == {False}


def test_a_stateful_set_whose_app_is_the_second_container(namespace):
    service = Service(namespace, "statefulset/web")
    original = written(LOGS, web(), kind="StatefulSet", replicas=2, target=APP_PORT)
    service.apply(original)
    inject_roll_and_undo(service, lambda: service.apply(inject(original)))


def test_helms_starter_chart(namespace):
    service, helm = Service(namespace), Helm(4, namespace)
    helm.upgrade()
    service.settle()
    inject_roll_and_undo(service, lambda: helm.upgrade(*helm.post_renderer))
    # The negative control for the undo: a Service that names the agent's number leads nowhere now.
    change = [{"op": "replace", "path": "/spec/ports/0/targetPort", "value": AGENT_PORT}]
    namespace.kubectl("patch", service.name, "--type=json", "-p", json.dumps(change))
    wait_until(lambda: not service.accepts())


def live_specs(namespace):
    return [
        each["spec"] for each in json.loads(namespace.kubectl("get", "deploy,service", "-ojson"))["items"]
    ]


def test_helm_3_adds_the_agent_and_takes_it_out(namespace):
    helm = Helm(3, namespace)
    helm.upgrade("--set=replicaCount=0")
    before = live_specs(namespace)
    helm.upgrade("--set=replicaCount=0", *helm.post_renderer)
    assert live_specs(namespace)[0]["template"]["spec"]["initContainers"][0]["image"] == AGENT_IMAGE
    helm.upgrade("--set=replicaCount=0")
    assert live_specs(namespace) == before


@pytest.mark.parametrize(
    ("first", "form", "last"), [("apply", "yaml", "apply"), ("create", "json", "replace")]
)
def test_uninject_gives_back_what_the_cluster_had(namespace, first, form, last):
    hook = {"preStop": {"sleep": {"seconds": 9}}}
    namespace.kubectl(first, "-f-", stdin=written(web(lifecycle=hook), replicas=0, target=APP_PORT))

    def live():
        # A write that names an outdated version is refused, so the controller must have had its say.
        namespace.wait_rolled_out()
        return namespace.kubectl("get", "deploy,service", f"-o{form}")

    before = live_specs(namespace)
    namespace.kubectl("apply", "-f-", stdin=inject(live()))
    assert live_specs(namespace)[1]["ports"][0]["targetPort"] == "http"
    assert inject(injected := live()) == injected
    namespace.kubectl(last, "-f-", stdin=agent_command("uninject", stdin=live()))
    assert live_specs(namespace) == before


def test_a_quota_that_demands_limits_admits_an_injected_daemon_set(namespace):
    namespace.kubectl("create", "quota", "all", "--hard=limits.cpu=4,limits.memory=2Gi")
    service = Service(namespace, "daemonset/web")
    limited = web(resources={"limits": {"cpu": "500m", "memory": "256Mi"}, "requests": {"cpu": "10m"}})
    service.apply(inject(written(limited, kind="DaemonSet").replace("  replicas: 1\n", "")))
    assert service.have_the_agent() == {True}


def test_the_wiring_for_older_clusters_leads_through_the_agent(namespace):
    service = Service(namespace)
    service.apply(inject(written(web(), annotations={"ports-on-app": "true"})))
    assert service.under_load(lambda: service.rollout("restart")) == {}


def test_moving_from_the_component_to_inject_loses_nothing(namespace):
    def build(*components, target):
        pod = {
            "containers": [{"name": "web", "image": APP_IMAGE, "volumeMounts": MOUNTS}],
            "volumes": VOLUMES,
        }
        deployment, service = read(written(web()))
        deployment["spec"] = {"replicas": 1, "template": {"spec": pod}}
        service["spec"] = {"ports": [{"port": 80, "targetPort": target}]}
        repository, _, tag = AGENT_IMAGE.rpartition(":")
        return render(
            namespace.folder,
            resources=[SHIPPED / "example" / name for name in ("deployment.yaml", "service.yaml")],
            components=components,
            patches=[{"patch": json.dumps(patch)} for patch in (deployment, service)],
            images=[{"name": "drain-agent", "newName": repository, "newTag": tag}],
        )

    service = Service(namespace)
    service.apply(build(SHIPPED / "sidecar", target=AGENT_PORT))
    assert service.under_load(lambda: service.apply(inject(build(target="drain-traffic")))) == {}
