"""Services that were written without the agent get it by one apply, and back out again."""

import contextlib
import json
import os
import subprocess

import pytest

from agent.inject import kubernetes
from agent.inject.options import Options
from tests.inject import manifests
from tests.inject.inputs import ACCEPTED, INPUTS, NOTED, SCRAPED
from tests.inject.manifests import read
from tests.inject.test_kubernetes_released import RELEASED
from tests.kubernetes.cluster import (
    ADMIN_PORT,
    AGENT_IMAGE,
    AGENT_PORT,
    APP_IMAGE,
    APP_PORT,
    PATIENCE,
    RELEASED_IMAGE,
    SHIPPED,
    render,
)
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
from tests.support import programs
from tests.support.net import accepts, fetch, free_port, wait_until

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
    inject_roll_and_undo(service, helm.upgrade_with_the_agent)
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
    helm.set(replicaCount=0)
    helm.upgrade()
    before = live_specs(namespace)
    helm.upgrade_with_the_agent()
    assert live_specs(namespace)[0]["template"]["spec"]["initContainers"][0]["image"] == AGENT_IMAGE
    helm.upgrade()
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


def test_ports_that_are_listed_on_the_agent_lead_through_it(namespace):
    service = Service(namespace)
    service.apply(inject(written(web(), annotations={"ports-on-app": "false"})))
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


def test_upgrading_from_the_last_release_and_rolling_back_lose_nothing(namespace):
    released = (RELEASED / "injected-sample-app.yaml").read_text()
    released = released.replace("agent-image", RELEASED_IMAGE).replace("app-image", APP_IMAGE)

    def agents():
        found = [pod["spec"]["initContainers"][0] for pod in namespace.pods().values()]
        return {(agent["image"], "startupProbe" in agent) for agent in found}

    service = Service(namespace)
    service.apply(released)
    assert service.under_load(lambda: service.apply(inject(released))) == {}
    assert agents() == {(AGENT_IMAGE, False)}
    assert service.under_load(lambda: service.rollout("undo")) == {}
    assert agents() == {(RELEASED_IMAGE, True)}


def test_a_bare_pod_whose_app_listens_on_the_pods_address_serves(namespace):
    def apply(text):
        namespace.kubectl("apply", "-f-", stdin=text)

    app = web(
        args=["/app/app.py", "--host=$(ADDRESS)", f"--port={APP_PORT}"],
        env=[manifests.pod_address("ADDRESS")],
    )
    Service(namespace)
    for name, annotations in (("web", {}), ("control", {"app-address": str(APP_PORT)})):
        pod = manifests.workload(app, kind="Pod", name=name, volumes=VOLUMES, annotations=annotations)
        apply(inject(manifests.written(pod)))
    namespace.wait_for("web", "condition=Ready")
    assert fetch(AGENT_PORT, "/", host=namespace.address_of("web"))[0] == 200
    # The negative control looks for the app on loopback.
    wait_until(lambda: namespace.container("control", "web")["ready"], timeout=PATIENCE)
    address = namespace.address_of("control")
    wait_until(lambda: accepts(ADMIN_PORT, address))
    assert fetch(ADMIN_PORT, "/servingz", host=address)[0] == 503


def test_the_api_server_accepts_what_inject_writes(namespace):
    namespace.allow_capabilities()
    budget = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "50m", "memory": "128Mi"}}
    limited = manifests.container(resources={"limits": {"memory": "1Gi"}})
    tight = [
        manifests.workload(manifests.container(resources=budget), kind="Pod", resources=budget),
        manifests.workload(limited, kind="Pod", annotations={"memory-request": "512Mi"}),
    ]
    inputs = [INPUTS[name] for name in (*ACCEPTED, *NOTED)]
    inputs += [(manifests.written(pod), Options(AGENT_IMAGE)) for pod in tight]
    workloads = [read(kubernetes.inject(text, options).text)[0] for text, options in inputs]
    built_in = [
        each | {"metadata": each["metadata"] | {"namespace": namespace.name}}
        for each in workloads
        if each["kind"] != "Rollout"
    ]
    created = namespace.kubectl("create", "--dry-run=server", "-f-", stdin=manifests.written(*built_in))
    assert len(created.splitlines()) == len(built_in) > 30


@contextlib.contextmanager
def prometheus(namespace, *jobs):
    """Run a real Prometheus on the namespace. Yields a function that returns a job's targets and health."""
    # Debian builds Prometheus without Kubernetes discovery.
    program = programs.from_conda_forge("prometheus") or programs.unavailable("install micromamba")
    for job in jobs:
        discovery = {"kubeconfig_file": os.environ["KUBECONFIG"], "namespaces": {"names": [namespace.name]}}
        job["kubernetes_sd_configs"][0] |= discovery
    config = {"global": {"scrape_interval": "2s"}, "scrape_configs": jobs}
    (namespace.folder / "prometheus.yml").write_text(json.dumps(config))
    port = free_port()

    def targets(job):
        status, body = fetch(port, "/api/v1/targets") if accepts(port) else (None, "")
        found = json.loads(body)["data"]["activeTargets"] if status == 200 else []
        return {each["labels"]["instance"]: each["health"] for each in found if each["scrapePool"] == job}

    process = subprocess.Popen([program, f"--web.listen-address=127.0.0.1:{port}"], cwd=namespace.folder)
    try:
        yield targets
    finally:
        process.kill()
        process.wait()


def test_prometheus_finds_the_agent_and_scrapes_the_app_once_and_validate_has_no_warning(namespace):
    deployment, its_service = read(written(web()))
    service = Service(namespace)
    (pod,) = service.apply(
        inject(manifests.written(deployment, manifests.with_annotations(its_service, SCRAPED)))
    )
    admin, app, through_agent = (
        f"{namespace.address_of(pod)}:{port}" for port in (ADMIN_PORT, APP_PORT, AGENT_PORT)
    )
    shipped = read((SHIPPED.parents[1] / "configs" / "prometheus" / "kubernetes.yml").read_text())[0]
    port_from_annotation = {
        "source_labels": ["__address__", "__meta_kubernetes_service_annotation_prometheus_io_port"],
        "regex": r"(.+):\d+;(\d+)",
        "replacement": "$1:$2",
        "target_label": "__address__",
    }
    usual = {
        "job_name": "endpoints",
        "kubernetes_sd_configs": [{"role": "endpoints"}],
        "relabel_configs": [port_from_annotation],
    }
    with prometheus(namespace, shipped["scrape_configs"][0], usual) as targets:
        wait_until(lambda: targets("drain-agent") == {admin: "up"}, timeout=PATIENCE)
        wait_until(lambda: targets("endpoints").keys() == {app}, timeout=PATIENCE)
        # The negative control: without the annotation, the app is found through the agent too.
        namespace.kubectl("annotate", service.name, "prometheus.io/port-")
        wait_until(lambda: targets("endpoints").keys() >= {app, through_agent}, timeout=PATIENCE)

    checks = namespace.kubectl("exec", pod, "-c", "drain-agent", "--", "drain-agent", "validate")
    assert [line for line in checks.splitlines() if line.startswith(("warn", "FAIL"))] == []
