"""What the components do to a Deployment that is not the example."""

import json

import pytest
import yaml

from tests.kubernetes.cluster import AGENT_IMAGE, SHIPPED, render

pytestmark = pytest.mark.kubernetes
POST_START = {"exec": {"command": ["warm-up"]}}
WAIT = {"httpGet": {"path": "/wait", "port": 7711}}
SUITABLE = {"name": "shop", "ports": [{"name": "drain-traffic", "containerPort": 8080}]}
POD = {
    "initContainers": [{"name": "migrate", "image": "shop"}],
    "containers": [
        {
            "name": "shop",
            "image": "shop",
            "lifecycle": {"postStart": POST_START, "preStop": {"sleep": {"seconds": 5}}},
        },
        {"name": "logs", "image": "shipper"},
    ],
}


def pods_after(folder, component, kind="Deployment", pod=POD, checked="false"):
    """The pods of two equal workloads, of which only `asked` has the label."""
    for name, labels in {
        "asked": {"drain-agent": "enabled", "drain-agent/checked": checked},
        "other": {},
    }.items():
        deployment = {
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": name, "labels": labels},
        }
        (folder / f"{name}.yaml").write_text(json.dumps(deployment | {"spec": {"template": {"spec": pod}}}))
    manifests = render(
        folder, resources=[folder / "asked.yaml", folder / "other.yaml"], components=[SHIPPED / component]
    )
    return {
        each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in yaml.safe_load_all(manifests)
    }


@pytest.mark.parametrize(
    ("component", "init_containers", "containers"),
    [
        ("sidecar", ["drain-agent", "migrate"], ["shop", "logs"]),
        ("plain-container", ["migrate"], ["shop", "logs", "drain-agent"]),
    ],
)
def test_a_component_adds_the_agent_and_the_hook_and_keeps_the_rest(
    tmp_path, component, init_containers, containers
):
    pods = pods_after(tmp_path, component)
    assert pods.keys() == {"asked", "other"}
    assert pods["other"] == POD
    assert [each["name"] for each in pods["asked"]["initContainers"]] == init_containers
    assert [each["name"] for each in pods["asked"]["containers"]] == containers
    shop, logs, *_ = pods["asked"]["containers"]
    assert shop["lifecycle"] == {"postStart": POST_START, "preStop": WAIT}
    assert logs == POD["containers"][1]


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
@pytest.mark.parametrize("component", ["sidecar", "plain-container"])
def test_a_component_treats_other_workloads_as_it_does_a_deployment(tmp_path, component, kind):
    assert pods_after(tmp_path, component, kind) == pods_after(tmp_path, component)


@pytest.mark.parametrize(
    ("pod", "path"),
    [
        ({"containers": [{"name": "logs", "ports": [{"name": "status"}]}, SUITABLE]}, "ports/0/name"),
        ({"containers": [SUITABLE | {"lifecycle": {"preStop": POST_START}}]}, "lifecycle"),
        ({"containers": [SUITABLE], "terminationGracePeriodSeconds": 120}, "terminationGracePeriodSeconds"),
    ],
)
def test_a_checked_workload_that_the_component_would_harm_fails_the_build(tmp_path, pod, path):
    with pytest.raises(AssertionError, match=f"{path} failed"):
        pods_after(tmp_path, "sidecar", pod=pod, checked="true")


@pytest.mark.parametrize("component", ["sidecar", "plain-container"])
def test_a_checked_workload_assumes_as_little_of_the_cluster_as_inject_does(tmp_path, component):
    pod = pods_after(tmp_path, component, pod={"containers": [SUITABLE]}, checked="true")["asked"]
    app, agent = *pod["containers"], *pod["initContainers"]
    assert [port["name"] for port in app["ports"]] == ["drain-app", "drain-traffic", "drain-admin"]
    assert not {"ports", "startupProbe"} & agent.keys()
    assert "runAsUser" not in agent["securityContext"]
    assert "DRAIN_STREAM_GRACE" not in [variable["name"] for variable in agent["env"]]


def test_the_namespace_refuses_a_pod_that_is_not_restricted(namespace):
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        namespace.kubectl("run", "lax", f"--image={AGENT_IMAGE}", "--dry-run=server")
