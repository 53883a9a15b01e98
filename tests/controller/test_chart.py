"""What the chart renders, and the shipped alerts and dashboard row."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from agent import __version__
from agent.controller import api, command, surroundings
from agent.controller.metrics import Metrics
from tests.controller.monitoring import CONFIGS, dashboard_queries
from tests.support.programs import require

CHART = Path(__file__).parents[2] / "deploy/helm/drain-agent"
EVERYTHING = ("certManager.enabled=true", "podMonitor.enabled=true", "namespaces={shop,blog}")


def template(*values):
    arguments = [
        "template",
        "drain-agent",
        CHART,
        "--namespace=system",
        *(f"--set={each}" for each in values),
    ]
    return subprocess.run([require("helm"), *arguments], capture_output=True, text=True)


def rendered(*values):
    done = template(*values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def flags_of(objects):
    [deployment] = of_kind(objects, "Deployment")
    return command._parser().parse_args(deployment["spec"]["template"]["spec"]["containers"][0]["args"][1:])


@pytest.mark.parametrize("values", [(), EVERYTHING])
def test_two_renderings_are_the_same_bytes_and_hold_no_certificate(values):
    first = template(*values).stdout
    assert first == template(*values).stdout != ""
    assert not re.search(r"^\s*(caBundle|data|stringData):", first, re.MULTILINE)


def test_the_defaults_fail_open_and_spare_the_system():
    objects = rendered()
    [webhook] = of_kind(objects, "MutatingWebhookConfiguration")[0]["webhooks"]
    assert (webhook["failurePolicy"], webhook["sideEffects"]) == ("Ignore", "None")
    assert webhook["namespaceSelector"]["matchExpressions"] == [
        {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "system"]}
    ]
    assert of_kind(objects, "Deployment")[0]["spec"]["replicas"] == 2
    assert of_kind(objects, "PodDisruptionBudget")[0]["spec"]["maxUnavailable"] == 1
    assert of_kind(objects, "PodMonitor", "Certificate") == []
    assert flags_of(objects).image == f"drain-agent:{__version__}"


def test_beyond_its_own_objects_it_may_only_read_and_write_events():
    rules = [rule for role in of_kind(rendered(), "Role", "ClusterRole") for rule in role["rules"]]
    unnamed = {
        (group, resource): set(rule["verbs"])
        for rule in rules
        if "resourceNames" not in rule
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
    watched = (*surroundings.IN_NAMESPACES, *surroundings.CLUSTER_WIDE, api.PODS, api.REPLICA_SETS)
    read = {(each.api_version.rpartition("/")[0], each.plural): {"list", "watch"} for each in watched}
    assert unnamed == {("", "events"): {"create", "get"}, **read}


def test_the_options_reach_the_command_and_narrow_its_rights():
    objects = rendered(*EVERYTHING, "image.tag=20261227")
    flags = flags_of(objects)
    assert (flags.external_certificate, flags.watch_namespace) == (True, ["shop", "blog"])
    assert flags.image == "drain-agent:20261227"
    assert of_kind(objects, "Secret") == []
    assert of_kind(objects, "Certificate")[0]["spec"]["dnsNames"] == ["drain-agent.system.svc"]
    assert of_kind(objects, "PodMonitor")[0]["spec"]["podMetricsEndpoints"][0]["honorLabels"] is True
    bindings = of_kind(objects, "RoleBinding", "ClusterRoleBinding")
    scopes = [
        each["metadata"].get("namespace")
        for each in bindings
        if each["roleRef"]["name"].endswith("workloads")
    ]
    assert sorted(scopes) == ["blog", "shop"]


@pytest.mark.parametrize(
    "value", ["replicas=3", "certificate.lifetime=5s", "namespaces={Shop}", "webhook.port=443"]
)
def test_the_schema_names_a_wrong_value(value):
    done = template(value)
    assert done.returncode != 0
    assert re.split("[.=]", value)[0] in done.stderr


def promtool(path):
    done = subprocess.run([require("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_alerts_pass_their_unit_tests():
    promtool(CONFIGS / "prometheus/controller_alerts_test.yml")


def test_the_dashboard_counts_each_drain_once_as_replicas_come_and_go(tmp_path):
    histories = {
        "steady": ("4x39 5x10 7x10", 3),
        "counted before its first scrape": ("_x45 2x15", 2),
        "replaced": ("1x39 2x3 stale", 1),
        "gone before the range": ("9x10 stale", 0),
        "restarted in place": ("6x39 0x4 1x15", 1),
    }
    series = [
        {
            "series": f'drain_agent_controller_drains_total{{instance="{name}", outcome="clean"}}',
            "values": values,
        }
        for name, (values, _) in histories.items()
    ]
    series += [
        {
            "series": f'drain_agent_controller_pods_without_agent{{instance="{name}", workload="web"}}',
            "values": "3x60",
        }
        for name in "ab"
    ]
    queries = dashboard_queries("30m")
    expected = {"Clean drains": sum(count for _, count in histories.values()), "Pods without the agent": 3}
    checks = [
        {"expr": queries[title], "eval_time": "60m", "exp_samples": [{"labels": "{}", "value": value}]}
        for title, value in expected.items()
    ]
    checks += [{"expr": f"({query}) < 0", "eval_time": "60m"} for query in queries.values()]  # all must parse
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    promtool(tmp_path / "test.yml")


def test_the_shipped_queries_name_only_metrics_that_exist():
    metrics = Metrics()
    text = (CONFIGS / "prometheus/controller_alerts.yml").read_text() + " ".join(
        dashboard_queries("1h").values()
    )
    named = {re.sub("_(total|sum|count|bucket)$", "", name) for name in re.findall(r"drain_agent_\w+", text)}
    assert named == {family.name for family in metrics.registry.collect() if family.name.startswith("drain")}
