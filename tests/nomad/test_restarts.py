"""Restarts, which ignore Nomad's order of stopping and register the service again in mid-drain."""

import pytest

from tests.nomad.cluster import remove_launcher
from tests.support.net import wait_until
from tests.support.nomad import task

pytestmark = [pytest.mark.nomad, pytest.mark.timeout(240)]


def restart_all_tasks(cluster, allocation):
    cluster.nomad.cli("alloc", "restart", allocation.id)


def restart_the_app(cluster, allocation):
    cluster.nomad.cli("alloc", "restart", "-task", "app", allocation.id)


def change_the_apps_template(cluster, allocation):
    cluster.consul.put(f"/v1/kv/{allocation.id}", "changed")


def add_template_and_hold_nothing(group):
    group["Tasks"][-1]["Env"]["DRAIN_HOLD"] = "off"
    text = '{{ keyOrDefault (env "NOMAD_ALLOC_ID") "" }}'
    task(group, "app")["Templates"] = [
        {"EmbeddedTmpl": text, "DestPath": "local/config", "ChangeMode": "restart", "Splay": 1}
    ]


@pytest.mark.parametrize(
    ("file", "restart", "shutdown_seconds"),
    [
        # Long enough for the restarted agent to find the old app healthy, and to offer it if nothing held it.
        pytest.param("host", restart_all_tasks, 10, id="alloc restart"),
        pytest.param("host", restart_the_app, 0, id="alloc restart -task"),
        pytest.param("host", change_the_apps_template, 0, id="template"),
        pytest.param("wrapper", restart_all_tasks, 0, id="wrapper"),
    ],
)
def test_with_no_hold_a_restart_loses_nothing_and_only_the_new_app_is_offered_again(
    cluster, file, restart, shutdown_seconds
):
    both = cluster.start(
        file=file, change=add_template_and_hold_nothing, app_options={"shutdown_seconds": shutdown_seconds}
    )
    restarted = both[0]

    def sample():
        return cluster.offers(restarted), restarted.app_starts

    with cluster.load() as load, cluster.watch(sample) as history:
        restart(cluster, restarted)
        wait_until(lambda: history[-1] == (True, 2), "the new app to be offered", timeout=60)
        cluster.wait_routed(both)
        load.wait_off(f"v1-{restarted.id}")
    cluster.assert_nothing_lost(load)
    assert history == [(True, 1), (False, 1), (False, 2), (True, 2)]
    assert restarted.report["outcome"] == "clean"
    with cluster.load() as later:
        assert f"v1-{restarted.id}" in later.instances


def test_a_killed_agent_is_restarted_and_serves_the_same_app_again(cluster):
    both = cluster.start()
    crashed = both[0]
    cluster.nomad.cli("alloc", "signal", "-s", "SIGKILL", "-task", "drain-agent", crashed.id)
    wait_until(lambda: not crashed.status.get("ready"), "the agent to die")
    wait_until(lambda: crashed.status.get("ready") and cluster.offers(crashed), "its return", timeout=60)
    cluster.wait_routed(both)
    with cluster.load() as load:
        assert f"v1-{crashed.id}" in load.instances
    assert load.losses == {}
    assert crashed.app_starts == 1


def test_without_the_launcher_a_restart_cuts_websockets(cluster):
    restarted, _ = cluster.start(change=remove_launcher)
    with cluster.load() as load:
        restart_all_tasks(cluster, restarted)
        wait_until(lambda: restarted.app_starts == 2)
        load.wait_on()
    assert load.close_codes[1006] > 0
