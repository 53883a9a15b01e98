"""The shipped manifests and image, through real rollouts behind a Service."""

import pytest

from tests.kubernetes.cluster import SICK_MARK
from tests.support.load import ABNORMAL, GOING_AWAY

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(400)]
both_forms = pytest.mark.parametrize("form", ["sidecar", "plain-container"])


def roll_out(namespace, old_pods):
    with namespace.load() as load:
        load.wait_on(*old_pods)
        for pod in old_pods:
            namespace.keep(pod)
        namespace.kubectl("rollout", "restart", "deployment/web")
        namespace.wait_rolled_out()
        for pod in old_pods:
            namespace.wait_ended(pod)
        load.wait_off(*old_pods)
    return load


def clean_report(namespace, pod):
    report = namespace.report(pod)
    assert report["outcome"] == "clean"
    return report


@both_forms
def test_a_rollout_loses_nothing(namespace, form):
    old_pods = namespace.deploy(form)
    load = roll_out(namespace, old_pods)
    assert load.losses == {}
    assert set(load.close_codes) == {GOING_AWAY}
    reports = [clean_report(namespace, pod) for pod in old_pods]
    assert sum(report["connections"]["websocket"]["graceful"] for report in reports) == len(load.closes)


def test_a_rollout_with_only_a_shutdown_delay_fails_requests_and_cuts_websockets(namespace):
    load = roll_out(namespace, namespace.deploy("delay"))
    assert load.failed("post") > 0
    assert set(load.close_codes) == {ABNORMAL}


@both_forms
def test_deleting_a_pod_loses_nothing(namespace, form):
    namespace.deploy(form)
    with namespace.load() as load:
        load.wait_on()
        websockets = [client.current for client in load.clients if client.kind == "websocket"]
        busiest = max(set(websockets), key=websockets.count)
        namespace.keep(busiest)
        namespace.kubectl("delete", "pod", busiest, "--wait=false")
        namespace.wait_ended(busiest)
        load.wait_off(busiest)
    assert load.losses == {}
    assert load.close_codes == {GOING_AWAY: websockets.count(busiest)}
    assert clean_report(namespace, busiest)["connections"]["websocket"]["graceful"] == len(load.closes)


def test_the_pod_serves_again_after_a_liveness_restart_of_the_app(namespace):
    (pod,) = namespace.deploy("sidecar", replicas=1)
    namespace.kubectl("exec", pod, "-c", "web", "--", "touch", SICK_MARK)
    namespace.wait_for(pod, "jsonpath={.status.containerStatuses[0].restartCount}=1")
    namespace.wait_for(pod, "condition=Ready")
    namespace.wait_agent_ready(pod)
    # kube-proxy may apply the restart's NotReady after the pod is Ready again, and nothing tells when it
    # has caught up. So losses are counted at the pod, and the Service must only lead every client to it.
    with namespace.load_past_the_service(pod) as direct, namespace.load() as through_service:
        direct.wait_on(pod)
        through_service.wait_on(pod)
    assert direct.losses == {}
    assert namespace.container(pod, "drain-agent")["restartCount"] == 0
