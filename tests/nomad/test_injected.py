"""A job that was written without the agent, after `drain-agent inject`."""

import socket
import ssl
import time
from datetime import datetime

import pytest
import trustme
import yaml

from tests.nomad.cluster import WEBSOCKETS
from tests.support.agent import COMMAND
from tests.support.net import accepts, wait_until
from tests.support.nomad import SECOND, task
from tests.support.prometheus import CONFIGS, Prometheus

pytestmark = [pytest.mark.nomad, pytest.mark.timeout(240)]
NO_HOLD = ["--set=DRAIN_HOLD=off"]


def restart_the_app(cluster, allocations):
    cluster.nomad.cli("alloc", "restart", "-task", "app", allocations[0].id)


def change_every_template(cluster, _):
    cluster.consul.put("/v1/kv/config", "changed")


def restart_under_load(cluster, allocations, restart):
    starts = [each.app_starts for each in allocations]
    with cluster.load(channels=0) as load:
        restart(cluster, allocations)
        for allocation, before in zip(allocations, starts, strict=True):
            wait_until(lambda a=allocation, b=before: a.app_starts > b and a.status["ready"], timeout=60)
        # Once the router has had no instance, it answers the connections made then with 404 for good.
        wait_until(lambda: load.failures or load.is_on("v1"), timeout=60)
    return load


RESTARTS = [
    pytest.param(1, restart_the_app, id="a lone replica"),
    pytest.param(2, change_every_template, id="all replicas together"),
]


@pytest.mark.parametrize(("count", "restart"), RESTARTS)
def test_with_a_hold_nothing_fails_while_no_app_runs(cluster, count, restart):
    allocations = cluster.start_plain(count=count)
    with cluster.watch(lambda: len(cluster.consul.offered("web"))) as offered:
        load = restart_under_load(cluster, allocations, restart)
    cluster.assert_nothing_lost(load)
    assert load.close_codes[1001] >= WEBSOCKETS
    assert offered == [count]


@pytest.mark.parametrize(("count", "restart"), RESTARTS)
def test_without_a_hold_the_same_restart_fails_requests(cluster, count, restart):
    allocations = cluster.start_plain(count=count, inject=NO_HOLD)
    assert restart_under_load(cluster, allocations, restart).failed("post") > 0


def test_a_hold_does_not_hide_a_version_that_keeps_crashing(cluster):
    def retry_once(group):
        task(group, "app")["RestartPolicy"] = {"Attempts": 1, "Delay": SECOND, "Mode": "fail"}
        group["Update"]["MinHealthyTime"] = 10 * SECOND  # Nomad's default

    cluster.deploy_plain("bad", count=1, change=retry_once, exit_after=3)
    cluster.wait_deployment(0, "failed")
    first = max(cluster.allocations(0), key=lambda each: each.app_starts)
    cluster.wait_stopped([first])
    assert (first.app_starts, cluster.offers(first)) == (2, False)


@pytest.mark.parametrize(("handover", "handed_over", "outcome"), [("1s", 1, "clean"), ("off", 0, "forced")])
def test_on_a_stop_the_launcher_hands_an_opaque_connection_to_the_app(
    cluster, handover, handed_over, outcome
):
    def fail_at_once(group):
        task(group, "app")["RestartPolicy"] = {"Attempts": 0, "Mode": "fail"}

    settings = ["PROTOCOL=tcp", f"HANDOVER={handover}", "MIN_DELAY=0s", "STREAM_GRACE=6s"]
    inject = [f"--set=DRAIN_{each}" for each in settings]
    (allocation,) = cluster.start_plain(count=1, inject=inject, change=fail_at_once, shutdown_seconds=1)
    with socket.create_connection(("127.0.0.1", allocation.ports["drain_web_http"]), timeout=30) as opaque:
        opaque.sendall(b"GET / HTTP/1.1\r\nHost: web\r\n\r\n")
        assert opaque.recv(4096).startswith(b"HTTP/1.1 200")
        cluster.nomad.cli("job", "stop", "-detach", "web")
        while opaque.recv(4096):
            pass
        signals_before_the_close = allocation.app_output.count("got SIGTERM")
    cluster.wait_stopped([allocation])
    assert (signals_before_the_close, allocation.app_output.count("got SIG")) == (handed_over, 1)
    assert (allocation.report["handed_over"], allocation.report["outcome"]) == (handed_over, outcome)
    assert allocation.read()["ClientStatus"] == "complete"
    assert not {"Restarting", "Not Restarting"} & set(allocation.events("app"))


def test_the_agent_ends_tls_with_a_template_of_its_own_and_follows_its_changes(cluster):
    def store_certificate(year):
        leaf = authority.issue_cert("web", not_after=datetime(year, 6, 1))
        items = {"pem": leaf.private_key_and_cert_chain_pem.bytes().decode()}
        cluster.nomad.api("PUT", "/v1/var/nomad/jobs/web", {"Path": "nomad/jobs/web", "Items": items})

    def add_template(group):
        data = '{{ with nomadVar "nomad/jobs/web" }}{{ .pem }}{{ end }}'
        template = {"DestPath": "secrets/tls.pem", "EmbeddedTmpl": data, "ChangeMode": "noop"}
        task(group, "drain-agent")["Templates"] = [template]

    def served_year():
        address = ("127.0.0.1", allocation.ports["drain_web_http"])
        with context.wrap_socket(socket.create_connection(address, 30), server_hostname="web") as sock:
            sock.sendall(b"GET / HTTP/1.1\r\nHost: web\r\n\r\n")
            assert sock.recv(4096).startswith(b"HTTP/1.1 200")
            return sock.getpeercert()["notAfter"].split()[3]

    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    store_certificate(2040)
    inject = [f"--set=DRAIN_TLS_{name}=${{NOMAD_SECRETS_DIR}}/tls.pem" for name in ("CERT", "KEY")]
    (allocation,) = cluster.start_plain(count=1, inject=inject, change=add_template)
    assert served_year() == "2040"
    store_certificate(2041)
    wait_until(lambda: served_year() == "2041", timeout=60)
    assert "Restarting" not in allocation.events("drain-agent")


def test_the_shipped_prometheus_configuration_finds_the_agent_and_validate_has_no_warning(cluster, tmp_path):
    (allocation,) = cluster.start_plain(count=1, inject=NO_HOLD)
    config = yaml.safe_load((CONFIGS / "prometheus/consul.yml").read_text())
    agents = config["scrape_configs"][0]
    agents["consul_sd_configs"][0]["server"] = cluster.consul.address
    with Prometheus(tmp_path, config | {"scrape_configs": [agents]}) as prometheus:
        (found,) = wait_until(lambda: prometheus.query('drain_agent_phase{phase="serving"} == 1'), timeout=60)
    assert (found["app"], found["instance"]) == ("web", f"127.0.0.1:{allocation.ports['drain']}")
    checks = cluster.nomad.cli(
        "alloc", "exec", "-i=false", "-task=drain-agent", allocation.id, COMMAND, "validate"
    )
    assert ("ok " in checks, "warn " in checks) == (True, False), checks


def as_prometheus_discovers(nomad):
    """Debian's and conda-forge's Prometheus have no Nomad discovery, so this labels targets as it would."""
    for namespace in nomad.api("GET", "/v1/services"):
        for service in namespace["Services"]:
            for each in nomad.api("GET", f"/v1/service/{service['ServiceName']}"):
                labels = {"__meta_nomad_service": each["ServiceName"]}
                if each["Tags"]:
                    labels["__meta_nomad_tags"] = f",{','.join(each['Tags'])},"
                yield {"targets": [f"{each['Address']}:{each['Port']}"], "labels": labels}


@pytest.mark.parametrize("job", ["injected", "shipped"])
def test_the_shipped_rules_pick_the_agent_from_nomads_own_registry(job, cluster_without_consul, tmp_path):
    cluster = cluster_without_consul
    allocations = cluster.start_plain(count=1, inject=NO_HOLD) if job == "injected" else cluster.start()
    config = yaml.safe_load((CONFIGS / "prometheus/nomad.yml").read_text())
    agents = config["scrape_configs"][0]
    del agents["nomad_sd_configs"]
    agents["static_configs"] = list(as_prometheus_discovers(cluster.nomad))
    expected = {f"127.0.0.1:{each.ports['drain']}": "web" for each in allocations}
    with Prometheus(tmp_path, config | {"scrape_configs": [agents]}) as prometheus:
        serving = 'drain_agent_phase{phase="serving"} == 1'
        wait_until(lambda: len(prometheus.query(serving)) == len(expected), timeout=60)
        assert {
            address: each["app"] for address, each in prometheus.targets("drain-agent").items()
        } == expected


def test_the_port_answers_for_the_whole_of_the_tasks_shutdown_delay(cluster):
    (allocation,) = cluster.start_plain(count=1, in_task='shutdown_delay = "8s"')
    stopped_at = time.monotonic()
    cluster.nomad.cli("job", "stop", "-detach", "web")
    wait_until(lambda: not accepts(allocation.ports["drain_web_http"]) or time.sleep(0.5), timeout=60)
    assert time.monotonic() - stopped_at >= 8
