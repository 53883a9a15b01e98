"""Jobs on Nomad's Docker driver, in a bridge network, under keep-alive POST and WebSocket load."""

import contextlib
import http.client

import pytest

from tests.docker.service import QUIT_IMAGE, WEBSOCKETS
from tests.support.net import accepts, fetch
from tests.support.nomad import SECOND, task, wait_slowly

pytestmark = [pytest.mark.docker, pytest.mark.timeout(300)]


def restart(service, allocation, *flags):
    before = allocation.app_starts
    service.nomad.cli("alloc", "restart", *flags, allocation.id)
    wait_slowly(lambda: allocation.app_starts > before and allocation.status.get("ready"), "the new app")


def assert_drained(load, allocations):
    assert load.losses == {}
    assert load.close_codes[1001] > 0
    assert {each.report["outcome"] for each in allocations} == {"clean"}


def alone(group):
    group["Count"], group["Update"]["Canary"] = 1, 1


def test_the_shipped_job_is_updated_and_restarted_with_nothing_lost(service):
    old = service.deploy(service.shipped(), "v1", alone)
    with service.load() as load:
        (new,) = service.deploy(service.shipped(), "v2", alone)
        load.wait_on("v2")
        restart(service, new, "-task", "app")
        load.wait_on("v2")
    assert_drained(load, [*old, new])
    assert old[0].report["withdrawal"] == "confirmed"


def test_a_job_is_injected_then_updated_and_restarted_with_nothing_lost_and_backed_out(service):
    service.deploy(service.plain(), "v1")
    with service.load() as control:
        old = service.deploy(service.injected(), "v2")
        control.wait_on("v2")
    assert control.close_codes == {1006: WEBSOCKETS}, "the version without the agent cuts its clients"

    with service.load() as load:
        new = service.deploy(service.injected(), "v3")
        load.wait_on("v3")
        restart(service, new[0])
        service.router.wait_targets(service.name, *(each.ports["drain_http"] for each in new))
        restart(service, new[1], "-task", "app")
        service.deploy(service.plain(), "v4")
        load.wait_on("v4")
    assert_drained(load, old + new)


def test_on_the_hosts_network_an_injected_job_is_restarted_with_nothing_lost(service):
    (allocation,) = service.deploy(service.injected(on_host=True), "v1", alone)
    with service.load() as load:
        restart(service, allocation, "-task", "app")
        load.wait_on()
    assert_drained(load, [allocation])


def answer_500(group):
    alone(group)
    own = task(group, "app")
    own["Env"] = (own["Env"] or {}) | {"BROKEN": "1"}
    group["Update"]["HealthyDeadline"] = 30 * SECOND


def test_a_release_that_answers_500_is_rolled_back_unseen(service):
    (good,) = service.deploy(service.injected(), "good", alone)
    with service.load() as load:
        bad_version = service.submit(service.injected(), "bad", answer_500)
        service.wait_deployment(bad_version, "failed")
        service.wait_deployment(bad_version + 1)
    assert service.allocations(bad_version)[0].app_starts == 1
    assert [each.id for each in service.allocations()] == [good.id]
    assert (load.losses, load.instances_seen) == ({}, {f"good-{good.id}"})


def test_had_its_check_been_dropped_that_release_would_pass(service):
    def drop_the_check(group):
        answer_500(group)
        del task(group, "drain-agent")["Env"]["DRAIN_APP_CHECK"]
        del group["Update"]["HealthyDeadline"]

    service.deploy(service.injected(), "bad", drop_the_check)
    assert fetch(service.router.ports[service.name], "/")[0] == 500


@pytest.mark.parametrize(("is_told", "code"), [(True, 1001), (False, 1006)], ids=["injected", "control"])
def test_an_image_with_its_own_stop_signal_drains_and_still_gets_that_signal(service, is_told, code):
    def change(group):
        alone(group)
        if not is_told:
            del task(group, "app")["Env"]["DRAIN_STOP_SIGNAL"]

    (allocation,) = service.deploy(service.injected(app_image=QUIT_IMAGE), "v1", change)
    with service.load() as load:
        restart(service, allocation, "-task", "app")
        load.wait_on()
    assert load.close_codes == {code: WEBSOCKETS}
    assert (load.losses == {}) == is_told
    assert [line for line in allocation.app_output.splitlines() if "got" in line] == ["got SIGQUIT"]


def test_in_transparent_mode_a_rollout_loses_nothing_on_the_jobs_own_port(service):
    old = service.deploy(service.injected("--transparent"), "v1")
    with service.load() as load:
        service.deploy(service.injected("--transparent"), "v2")
        load.wait_on("v2")
    assert_drained(load, old)
    assert set(old[0].ports) == {"http", "drain"}


@pytest.mark.parametrize(
    ("flags", "label"), [(["--transparent"], "http"), ([], "drain_http")], ids=["transparent", "control"]
)
def test_only_in_transparent_mode_the_app_sees_its_client_and_outlives_the_agent(service, flags, label):
    def keep_the_agent_down(group):
        alone(group)
        task(group, "drain-agent")["RestartPolicy"]["Delay"] = 300 * SECOND

    (allocation,) = service.deploy(service.injected(*flags), "v1", keep_the_agent_down)
    host, port = allocation.host, allocation.ports[label]
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=10)) as client:
        client.request("GET", "/?peer")
        seen, own = client.getresponse().read().decode(), client.sock.getsockname()[0]
        assert (seen == own) == bool(flags)
        assert not seen.startswith("127.")
        service.nomad.cli("alloc", "signal", "-s", "SIGKILL", "-task", "drain-agent", allocation.id)
        with contextlib.suppress(ConnectionResetError):
            assert client.sock.recv(1) == b"", "this connection went through the agent, and ends with it"
    wait_slowly(lambda: not accepts(allocation.ports["drain"], host), "the agent's sockets to close")
    if flags:
        assert {fetch(port, "/?peer", host=host) for _ in range(50)} == {(200, own)}
    else:
        assert not accepts(port, host)
