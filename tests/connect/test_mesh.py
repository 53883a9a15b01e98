"""A Connect job with canaries, under keep-alive POST and WebSocket load, on a default Nomad client."""

import contextlib
import http.client
import os
from pathlib import Path

import pytest

from tests.connect import guide
from tests.connect.shop import WEBSOCKETS
from tests.docker.service import AGENT_IMAGE
from tests.nomad.samples import changed
from tests.support.nomad import wait_slowly

pytestmark = [pytest.mark.connect, pytest.mark.timeout(600)]
RELEASED_JOB = Path(__file__).parents[1] / "released/nomad/guide.injected.hcl"
RELEASED_IMAGE = os.environ.get("RELEASED_IMAGE", AGENT_IMAGE)


def outcomes(shop, allocations):
    return [report["outcome"] for each in allocations for report in shop.reports(guide.READ_REPORTS, each)]


def restart(shop, allocation):
    before = allocation.app_starts
    shop.run(guide.RESTART, allocation)
    wait_slowly(lambda: allocation.app_starts > before and allocation.status.get("ready"), "the new app")
    shop.wait_serving()


def test_nothing_is_lost_in_a_deploy_a_stop_a_restart_and_a_removal_and_each_leaves_its_report(shop):
    first = shop.deploy(guide.INJECT, guide.RUN)
    checks = shop.run(guide.VALIDATE, first[0])
    with shop.load() as load:
        shop.release(2)
        stopped, restarted = shop.deploy(guide.INJECT, guide.RUN)
        load.wait_on("v2")

        shop.run(guide.STOP, stopped)
        shop.wait_stopped([stopped])
        last = shop.wait_serving()
        load.wait_off(f"v2-{stopped.id}")

        restart(shop, restarted)
        load.wait_on()
        shop.deploy(guide.UNINJECT, guide.RUN_PLAIN)
        load.wait_on()
    assert load.losses == {}
    assert load.close_codes[1001] > 2 * WEBSOCKETS
    assert outcomes(shop, [*first, stopped, *last]) == ["clean"] * 6
    assert ("ok " in checks, "warn " in checks) == (True, False), checks


def test_without_the_agent_a_deploy_cuts_every_websocket_and_without_the_launcher_so_does_a_restart(shop):
    shop.deploy(guide.RUN_PLAIN)
    with shop.load() as load:
        shop.release(2)
        uninspected = f"drain-agent inject --image {guide.AGENT_IMAGE} shop.nomad.hcl > drained.nomad.hcl"
        restarted, _ = shop.deploy(uninspected, guide.RUN)
        load.wait_on("v2")
    assert (load.close_codes[1006] >= WEBSOCKETS, load.close_codes[1001]) == (True, 0)
    assert load.failed("post") > 0

    with shop.load() as load:
        restart(shop, restarted)
    assert load.close_codes[1006] > 0


def test_a_drain_that_runs_to_its_deadline_reports_before_nomad_kills_the_agent(shop):
    both = shop.deploy(guide.INJECT_JSON, guide.RUN_JSON)
    with contextlib.closing(http.client.HTTPConnection(shop.host, shop.port, timeout=60)) as caller:
        caller.request("POST", "/slow?seconds=120&early=1", "too slow")
        caller.getresponse()
        shop.run("nomad job stop -detach shop")
        shop.wait_stopped(both)
    assert sorted(outcomes(shop, both)) == ["clean", "forced"]
    for allocation in both:
        events = allocation.read()["TaskStates"]["drain-agent"]["Events"]
        assert [event["ExitCode"] for event in events if event["Type"] == "Terminated"] != [137]


def test_a_job_that_version_0_2_injected_is_upgraded_and_rolled_back_with_nothing_lost(shop):
    released = RELEASED_JOB.read_text().replace("drain-agent:0.2.0", RELEASED_IMAGE)
    shop.write("shop.nomad.hcl", released)
    old = shop.deploy(guide.RUN_PLAIN)
    with shop.load() as load:
        new = shop.deploy(guide.INJECT, guide.RUN)
        shop.deploy("nomad job revert shop 0")
        load.wait_on()
    assert (load.losses, load.close_codes[1001] >= 2 * WEBSOCKETS) == ({}, True)
    assert outcomes(shop, old + new) == ["clean"] * 4


def test_a_job_with_addresses_of_its_own_becomes_healthy_and_is_reached_through_the_agent(shop):
    (job,) = guide.blocks("hcl")
    proxy = 'sidecar_service {\n proxy { local_service_address = "127.0.0.2" }\n }'
    direct = 'service {\n name = "shop-direct"\n port = 8080\n address_mode = "alloc"\n }\n task "app"'
    shop.write("shop.nomad.hcl", changed(job, "sidecar_service {}", proxy, 'task "app"', direct))
    both = shop.deploy(guide.INJECT, guide.RUN)
    with shop.load():
        shop.run("nomad job stop -detach shop")
        shop.wait_stopped(both)
    reports = [report for each in both for report in shop.reports(guide.READ_REPORTS, each)]
    assert sum(report["connections"]["websocket"]["graceful"] for report in reports) >= WEBSOCKETS
