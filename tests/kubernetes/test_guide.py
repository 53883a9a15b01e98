"""The commands of docs/kubernetes.md, run as they are printed there."""

import json
import shutil

import pytest

from tests.inject.manifests import read
from tests.inject.test_kubernetes_text import shared_container
from tests.kubernetes.cluster import APP_PORT
from tests.kubernetes.services import Service, Shell, web, written
from tests.support.net import wait_until

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]
PROBE = {"httpGet": {"path": "/health", "port": APP_PORT}, "periodSeconds": 1, "timeoutSeconds": 10}
UNNAMED = written(web(ports=[{"containerPort": APP_PORT}], readinessProbe=PROBE), target=APP_PORT)
WATCH_REPORTS = """kubectl get pods -l app=web --watch \
-o jsonpath='{.status.initContainerStatuses[?(@.name=="drain-agent")].state.terminated.message}'"""


@pytest.fixture
def shell(namespace):
    (namespace.folder / "web.yaml").write_text(UNNAMED)
    return Shell(namespace)


def test_a_first_install_is_drained_and_backs_out(namespace, shell):
    service = Service(namespace)
    shell('drain-agent inject --first-install --image "$IMAGE" web.yaml | kubectl apply -f -')
    (pod,) = service.settle()
    with shell.in_background(WATCH_REPORTS) as output:
        assert service.under_load(lambda: shell("kubectl rollout restart deployment/web")) == {}
        wait_until(output)
        report, _ = json.JSONDecoder().raw_decode(output())
    assert report["outcome"] == "clean"
    assert {pod, namespace.name} <= {str(value) for value in report.values()}

    shell("kubectl get deployment/web service/web -o yaml | drain-agent uninject | kubectl replace -f -")
    service.settle()
    assert service.have_the_agent() == {False}
    (live,) = read(namespace.kubectl("get", "deployment/web", "-oyaml"))
    assert live["spec"]["template"]["spec"]["containers"][0]["ports"] == [
        {"containerPort": APP_PORT, "protocol": "TCP"}
    ]


def test_a_running_service_gets_its_port_named_and_then_the_agent(namespace, shell):
    service = Service(namespace)
    service.apply(UNNAMED)
    shell(
        "drain-agent inject --name-ports web.yaml > named.yaml",
        "kubectl apply -f named.yaml && kubectl rollout status deployment/web",
        "mv named.yaml web.yaml",
        'drain-agent inject --image "$IMAGE" web.yaml | kubectl apply -f -',
    )
    service.settle()
    assert service.have_the_agent() == {True}
    assert service.under_load(lambda: shell("kubectl rollout undo deployment/web")) == {}
    assert service.have_the_agent() == {False}


def test_a_kustomization_gets_the_agent(namespace, shell):
    (namespace.folder / "web.yaml").write_text(written(web(), replicas=0))
    (namespace.folder / "kustomization.yaml").write_text("resources: [web.yaml]")
    shell('kubectl kustomize . | drain-agent inject --image "$IMAGE" | kubectl apply -f -')
    names = namespace.kubectl("get", "deployment/web", "-ojsonpath={..initContainers[*].name}")
    assert names == "drain-agent"


def test_the_commands_that_refusals_give_for_anchors_and_templates_work(namespace, shell):
    def printed_command(text, program):
        (namespace.folder / "FILE").write_text(text)
        message = shell('! drain-agent inject --image "$IMAGE" FILE 2>&1')
        return message[message.index(f": {program} ") + 2 :].strip()

    command = printed_command(shared_container(), "kubectl")
    assert "name: drain-agent" in shell(f'{command} | drain-agent inject --image "$IMAGE"')

    (namespace.folder / "bin" / "helm").symlink_to(shutil.which("helm4"))
    shell("helm create web")
    command = printed_command((namespace.folder / "web/templates/deployment.yaml").read_text(), "helm")
    assert "name: drain-agent" in shell(command.replace("RELEASE CHART", "web ./web"))
