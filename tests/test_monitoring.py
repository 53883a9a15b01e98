"""The shipped Prometheus and Grafana files, against real servers."""

import json
import re
import socket
import subprocess

import trustme
import yaml

from tests.support import app
from tests.support.consul import Consul
from tests.support.net import free_port, wait_until
from tests.support.process import Process
from tests.support.programs import require
from tests.support.prometheus import CONFIGS, Prometheus, Pushgateway


def shipped(name):
    return yaml.safe_load((CONFIGS / "prometheus" / name).read_text())


def shipped_queries():
    dashboard = json.loads((CONFIGS / "grafana/dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    selector = re.fullmatch(r"label_values\((.+), app\)", dashboard["templating"]["list"][1]["query"])[1]
    rules = [rule["expr"] for group in shipped("alerts.yml")["groups"] for rule in group["rules"]]
    return [q.replace("$app", ".*").replace("$__rate_interval", "1m") for q in (*panels, selector)], rules


def test_the_alert_rules_pass_their_unit_tests():
    command = [require("promtool"), "test", "rules", CONFIGS / "prometheus/alerts_test.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_prometheus_finds_agents_through_consul_and_keeps_their_drains_after_they_exit(tmp_path, start_agent):
    app_port, pair = free_port(), tmp_path / "pair.pem"
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pair)
    tls_port = {
        "LISTEN": f"127.0.0.1:{free_port()}",
        "APP_ADDRESS": app_port,
        "TLS_CERT": pair,
        "TLS_KEY": pair,
    }
    with (
        Process(app.command(app_port), tmp_path / "app.log"),
        Consul(tmp_path) as consul,
        Pushgateway(tmp_path) as gateway,
    ):
        registering = start_agent(
            app_port, CONSUL_SERVICE="web", TIMEOUT="3s", PUSHGATEWAY_URL=gateway.url, env=consul.env
        ).wait_phase("serving")
        as_in_nomad = start_agent(
            app_port,
            TIMEOUT="60s",
            PUSHGATEWAY_URL=gateway.url,
            env={"NOMAD_JOB_NAME": "web"},
            **{f"PORTS__TLS__{name}": value for name, value in tls_port.items()},
        ).wait_phase("serving")
        agents = [registering, as_in_nomad]
        consul.register("web-admin", port=as_in_nomad.admin_port, Tags=["drain-agent"])
        consul.register("web-admin-sidecar-proxy", port=app_port, Tags=["drain-agent"])
        consul.register("unrelated", port=app_port)
        wait_until(lambda: consul.offered("web"))
        config = shipped("consul.yml")
        config["scrape_configs"][0]["consul_sd_configs"][0]["server"] = consul.address
        config["scrape_configs"][1]["static_configs"][0]["targets"] = [gateway.address]

        with (
            Prometheus(tmp_path, config) as prometheus,
            socket.create_connection(("127.0.0.1", registering.port)) as outlives_deadline,
            socket.create_connection(("127.0.0.1", as_in_nomad.port)) as finishes,
        ):
            wait_until(lambda: len(prometheus.query('drain_agent_phase{phase="serving"} == 1')) == 2)
            found = {address: labels["app"] for address, labels in prometheus.targets("drain-agent").items()}
            assert found == {f"127.0.0.1:{agent.admin_port}": "web" for agent in agents}
            for client in (outlives_deadline, finishes):
                client.sendall(b"POST /work HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n1")
            wait_until(lambda: len(prometheus.query("drain_agent_requests_in_flight > 0")) == 2)

            registering.signal()
            assert registering.wait() == 0
            as_in_nomad.signal()
            shedding = f'drain_agent_phase{{phase="shedding", instance="127.0.0.1:{as_in_nomad.admin_port}"}}'
            wait_until(lambda: prometheus.query(f"{shedding} == 1"))
            panels, rules = shipped_queries()
            empty = {query for query in panels if not prometheus.query(query)}
            finishes.sendall(b"2")
            assert as_in_nomad.wait() == 0

            wait_until(lambda: len(prometheus.query("drain_agent_final_timestamp_seconds")) == 2)
            closed = prometheus.query('drain_agent_final_connections{job="drain-agent", app="web"} == 1')
            assert sorted((s["outcome"], s["withdrawal"], s["protocol"], s["close"]) for s in closed) == [
                ("clean", "none", "http1", "graceful"),
                ("forced", "confirmed", "http1", "forced"),
            ]
            # The two agents share one app, so the second one's connection is a bypass to the first.
            firing = 'ALERTS{alertstate="firing", app="web"}'
            wait_until(lambda: len(prometheus.query(firing)) >= 2)
            alerts = prometheus.query('ALERTS{alertstate="firing"}')
            assert sorted(alert["alertname"] for alert in alerts) == [
                "DrainBypassed",
                "DrainForcedConnections",
            ]

            assert all("unconfirmed" in query for query in empty if not prometheus.query(query)), empty
            assert [rule["health"] for rule in prometheus.api("rules")["groups"][0]["rules"]] == ["ok"] * len(
                rules
            )
            named = set(re.findall(r"\b(?:drain_agent|process)_\w+", " ".join([*panels, *rules])))
            assert named - set(prometheus.api("label/__name__/values")) == set()


def test_the_kubernetes_config_keeps_only_admin_ports_of_live_pods(tmp_path):
    """No cluster is used: the pods are static targets with the labels that discovery gives."""

    def pod(port_name="drain-admin", phase="Running", **labels):
        meta = {"container_port_name": port_name, "phase": phase, "controller_name": "web-5d9c", **labels}
        return {
            "targets": [f"127.0.0.1:{free_port()}"],
            "labels": {f"__meta_kubernetes_pod_{name}": value for name, value in meta.items()},
        }

    kept = {
        "shop": pod(label_app_kubernetes_io_name="shop", label_app="old"),
        "api": pod(label_app="api", phase="Pending"),
        "web-5d9c": pod(),
    }
    config = shipped("kubernetes.yml")
    job = config["scrape_configs"][0]
    job["kubernetes_sd_configs"][0]["api_server"] = f"http://127.0.0.1:{free_port()}"
    job["static_configs"] = [*kept.values(), pod(port_name="http"), pod(phase="Succeeded")]
    with Prometheus(tmp_path, config | {"scrape_configs": [job]}) as prometheus:
        found = wait_until(lambda: prometheus.targets("drain-agent"))
    assert {labels["app"]: [address] for address, labels in found.items()} == {
        name: target["targets"] for name, target in kept.items()
    }
