"""Allocations that Nomad stops, under keep-alive POST, gRPC and WebSocket load."""

import contextlib
import http.client
import json

import pytest

from tests.nomad.cluster import DRAINING, WEBSOCKETS, remove_launcher
from tests.support.net import wait_until
from tests.support.nomad import SECOND, task

pytestmark = [pytest.mark.nomad, pytest.mark.timeout(240)]


def assert_drained(allocations, withdrawal="confirmed"):
    for allocation in allocations:
        assert (allocation.report["outcome"], allocation.report["withdrawal"]) == ("clean", withdrawal)


def update(cluster, **options):
    """Replace v1 with v2 under load."""
    old = cluster.start(**options)
    with cluster.load() as load:
        cluster.deploy("v2", **options)
        cluster.wait_deployment(1)
        cluster.wait_stopped(old)
        load.wait_on("v2")
    return old, load


@pytest.mark.parametrize(
    ("file", "canaries"), [("host", 0), ("wrapper", 2)], ids=["rolling", "wrapper, blue/green"]
)
def test_an_update_loses_nothing(cluster, file, canaries):
    old, load = update(cluster, file=file, canaries=canaries)
    cluster.assert_nothing_lost(load)
    assert_drained(old)


def test_a_released_job_with_its_pasted_launcher_still_drains_a_restart_and_a_stop(cluster):
    restarted, stopped = both = cluster.start(file="released")
    with cluster.load() as load:
        cluster.nomad.cli("alloc", "restart", "-task", "app", restarted.id)
        wait_until(lambda: restarted.app_starts == 2 and cluster.offers(restarted), timeout=60)
        cluster.wait_routed(both)
        cluster.nomad.cli("alloc", "stop", "-detach", stopped.id)
        cluster.wait_stopped([stopped])
        load.wait_off(f"v1-{stopped.id}")
    cluster.assert_nothing_lost(load)
    assert_drained(both)


def test_without_the_agent_a_shutdown_delay_still_cuts_every_websocket(cluster):
    def remove_agent(group):
        remove_launcher(group)
        app = task(group, "app")
        app["Config"]["args"] = [
            each.replace("PORT_app_grpc", "PORT_grpc").replace("PORT_app", "PORT_http")
            for each in app["Config"]["args"]
        ]
        group |= {"Tasks": [app], "ShutdownDelay": 3 * SECOND}
        del group["Services"][2:]
        for service in group["Services"]:
            service["Checks"][0] |= {"PortLabel": "http", "Path": "/health"}

    _, load = update(cluster, canaries=2, change=remove_agent)
    assert load.close_codes == {1006: WEBSOCKETS}


def test_promoting_canaries_loses_nothing_and_moves_each_websocket_once(cluster):
    def promote_by_hand(group):
        group["Update"]["AutoPromote"] = False

    old = cluster.start(canaries=2, change=promote_by_hand)
    with cluster.load() as load:
        cluster.deploy("v2", canaries=2, change=promote_by_hand)
        wait_until(lambda: len(cluster.consul.offered("web")) == 4, timeout=60)
        wait_until(lambda: cluster.deployment(1)["TaskGroups"]["web"]["HealthyAllocs"] == 2)
        cluster.nomad.cli("job", "promote", "-detach", "web")
        cluster.wait_stopped(old)
        load.wait_on("v2")
    cluster.assert_nothing_lost(load)
    assert load.moves("websocket") == {1: WEBSOCKETS}
    assert_drained(old)


def test_nomads_own_registry_serves_a_blue_green_deploy_with_no_consul(cluster_without_consul):
    def hide_canaries(group):
        # This registry lists an instance whether it is ready or not.
        for service in group["Services"]:
            service["CanaryTags"] = ["canary"]

    old, load = update(cluster_without_consul, canaries=2, change=hide_canaries)
    cluster_without_consul.assert_nothing_lost(load)
    assert_drained(old, withdrawal="none")


def test_stopping_one_allocation_loses_nothing(cluster):
    stopped, _ = cluster.start()
    with cluster.load() as load, cluster.watch(lambda: cluster.offers(stopped)) as offered:
        cluster.nomad.cli("alloc", "stop", "-detach", stopped.id)
        cluster.wait_stopped([stopped])
        load.wait_off(f"v1-{stopped.id}")
    cluster.assert_nothing_lost(load)
    assert offered == [True, False]
    assert_drained([stopped])


@pytest.mark.parametrize(
    "command",
    ["job stop -detach web", "node drain -self -enable -yes -detach"],
    ids=["job stop", "node drain"],
)
def test_what_is_in_flight_completes_when_the_last_instance_goes(cluster, command):
    # Without the launcher: being the leader must be enough for a stop.
    def one_plain_app(group):
        remove_launcher(group)
        group["Count"] = 1

    (allocation,) = cluster.start(change=one_plain_app)
    caller = http.client.HTTPConnection("127.0.0.1", cluster.router.ports["web"], timeout=30)
    with contextlib.closing(caller), cluster.load(posts=0, channels=0) as load:
        caller.request("POST", "/slow?seconds=10&early=1", "in flight")
        response = caller.getresponse()
        cluster.nomad.cli(*command.split())
        wait_until(lambda: allocation.status.get("phase") in DRAINING)
        assert json.load(response) == {"instance": f"v1-{allocation.id}", "id": "in flight"}
        cluster.wait_stopped([allocation])
    assert load.close_codes == {1001: WEBSOCKETS}
    assert_drained([allocation])
    assert allocation.report["duration_seconds"] > 6, "the request should have outlasted the minimum delay"


def test_a_version_that_exits_after_three_seconds_is_never_offered_and_is_rolled_back(cluster):
    def retry_soon(group):
        task(group, "app")["RestartPolicy"] = {"Attempts": 1, "Delay": SECOND, "Mode": "fail"}

    good = cluster.start(change=retry_soon)
    with cluster.load() as load, cluster.watch(lambda: cluster.consul.offered("web")) as offered:
        cluster.deploy("bad", change=retry_soon, app_options={"exit_after": 3})
        cluster.wait_deployment(1, "failed")
        bad = cluster.allocations(1)
        cluster.wait_deployment(2)
    assert max(allocation.app_starts for allocation in bad) == 2
    assert len(offered) == 1
    assert "rolling back to job version 0" in cluster.deployment(1)["StatusDescription"]
    assert {allocation.id for allocation in cluster.allocations(2)} == {allocation.id for allocation in good}
    assert load.losses == {}
    assert load.instances_seen == {f"v1-{allocation.id}" for allocation in good}


def test_with_no_minimum_healthy_time_that_version_is_offered(cluster):
    def trust_at_once(group):
        task(group, "drain-agent")["Env"]["DRAIN_MIN_HEALTHY_TIME"] = "0"
        task(group, "app")["RestartPolicy"] = {"Attempts": 20, "Delay": SECOND}
        group["Count"] = 1

    cluster.deploy("bad", change=trust_at_once, app_options={"exit_after": 3})
    assert wait_until(lambda: cluster.consul.offered("web"), timeout=60)
