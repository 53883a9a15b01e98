"""The injector, as text in and text out. test_files.py shows its results to a real Nomad."""

import difflib
import subprocess
from pathlib import Path

import pytest

from agent.inject.nomad import uninject
from tests.nomad.injecting import Injected, run, values
from tests.nomad.samples import (
    CONNECT,
    DOCKER,
    DOCKER_ON_HOST,
    EXPOSED_STATIC,
    FROM_VARIABLES,
    HTTP_CHECK,
    LONE,
    OLD_STYLE,
    ON_THE_ALLOCATIONS_ADDRESS,
    RAW_EXEC,
    RESTARTED_BY_CHECKS,
    SAMPLES,
    STATIC_ON_HOST,
    TRANSPARENT_PROXY,
    changed,
    in_check,
    in_task,
    with_port,
    with_proxy,
    with_task,
)
from tests.support.agent import COMMAND

RELEASED = Path(__file__).parents[1] / "released/nomad"


@pytest.mark.parametrize("name", SAMPLES)
def test_twice_is_once_and_uninject_restores_the_original_and_little_is_added(name):
    text, flags = SAMPLES[name]
    once = Injected(text, *flags).text
    assert uninject(once).text == text
    difference = difflib.ndiff(text.splitlines(), once.splitlines())
    assert 0 < sum(line.startswith("+") for line in difference) <= 75


def test_in_a_bridge_the_service_leads_to_the_agent_and_the_app_keeps_its_port():
    job = Injected(DOCKER)
    assert job.ports == {"http": {"to": "8080"}, "drain_http": {"to": "7710"}, "drain": {"to": "7711"}}
    assert job.service.text("port") == "drain_http"
    assert (job.env["DRAIN_LISTEN"], job.env["DRAIN_APP_ADDRESS"]) == ("7710", "${NOMAD_PORT_http}")
    assert (job.env["DRAIN_APP_SOURCE"], job.env.get("DRAIN_STREAM_GRACE")) == ("local", None)
    assert job.agent.text("leader") == "true"


@pytest.mark.parametrize(
    ("text", "network_mode"), [(RAW_EXEC, None), (DOCKER_ON_HOST, "host")], ids=["raw", "docker"]
)
def test_on_the_hosts_network_every_address_is_nomads_choice(text, network_mode):
    job = Injected(text)
    addresses = [job.env[f"DRAIN_{name}"] for name in ("LISTEN", "APP_ADDRESS", "ADMIN_LISTEN")]
    assert addresses == ["${NOMAD_ADDR_drain_http}", "${NOMAD_ADDR_http}", "${NOMAD_ADDR_drain}"]
    assert job.agent.first("config").text("network_mode") == network_mode


def test_envoy_is_pointed_at_an_agent_that_listens_on_loopback_and_on_a_free_port():
    job = Injected(changed(CONNECT, '"8080"', '"7710"'))
    assert job.service.first("connect", "sidecar_service", "proxy").text("local_service_port") == "7712"
    assert (job.env["DRAIN_LISTEN"], job.env["DRAIN_APP_ADDRESS"]) == ("127.0.0.1:7712", "7710")


def test_the_meshs_transparent_proxy_leaves_the_agents_check_alone():
    proxy = Injected(TRANSPARENT_PROXY).service.first(
        "connect", "sidecar_service", "proxy", "transparent_proxy"
    )
    assert proxy.value("exclude_inbound_ports") == ["7711"]


def test_the_agent_takes_over_a_static_port_in_a_bridge_and_warns_of_one_on_the_host():
    ports = Injected(changed(DOCKER, "{ to = 8080 }", "{ static = 80 }")).ports
    assert (ports["http"], ports["drain_http"]) == (
        {"static": "0", "to": "80"},
        {"static": "80", "to": "7710"},
    )
    on_host = Injected(changed(RAW_EXEC, '"http" {}', '"http" { static = 80 }'))
    assert on_host.ports["http"] == {"static": "80"}
    assert "holds the static port" in on_host.notes


def test_transparent_mode_changes_no_port():
    job = Injected(DOCKER, "--transparent")
    assert (job.service.text("port"), set(job.ports)) == ("http", {"http", "drain"})
    assert "DRAIN_APP_SOURCE" not in job.env
    assert job.tasks["drain-intercept"].first("config").value("cap_add") == ["net_admin"]
    assert job.agent.first("config").value("cap_add") == ["net_raw"]


def test_further_ports_are_relayed_unless_they_are_for_metrics_or_udp_or_another_task():
    text = DOCKER
    for number, label in enumerate(("my-grpc", "metrics", "dns", "exporter"), 9000):
        text = with_port(text, label, number)
    job = Injected(with_task(text, "other", 'env { PORT = "${NOMAD_PORT_exporter}" }'), "--app=app")
    assert {name: value for name, value in job.env.items() if name.endswith("APP_ADDRESS")} == {
        "DRAIN_APP_ADDRESS": "${NOMAD_PORT_http}",
        "DRAIN_PORTS__MY_GRPC__APP_ADDRESS": "${NOMAD_PORT_my-grpc}",
    }
    assert 'port "metrics" is not drained: the label suggests a port for operators' in job.notes
    assert 'port "dns" is not drained: the label suggests UDP' in job.notes
    assert 'port "exporter" is not drained' in job.notes


def test_with_a_hold_the_apps_check_moves_into_the_agent():
    job = Injected(DOCKER)
    assert [(check["port"], check["path"]) for check in job.checks] == [("drain", "/readyz")]
    moved = [job.env[f"DRAIN_APP_CHECK{end}"] for end in ("", "_INTERVAL", "_TIMEOUT")]
    assert (moved, job.env["DRAIN_HOLD"]) == (["/health", "10s", "3s"], "20s")


def test_a_moved_check_is_asked_of_its_own_port():
    other = 'service {\n      name = "rpc"\n      port = "grpc"\n    }\n    service {'
    job = Injected(changed(with_port(DOCKER, "grpc", 9090, service=False), "service {", other))
    assert (job.env["DRAIN_APP_ADDRESS"], job.env["DRAIN_APP_CHECK"]) == ("${NOMAD_PORT_http}", "/health")


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        pytest.param(DOCKER, {"DRAIN_HOLD": "off"}, id="no hold is wanted"),
        pytest.param(DOCKER, {"DRAIN_HOLD": "false"}, id="no hold is wanted, in other words"),
        pytest.param(RESTARTED_BY_CHECKS, {}, id="check_restart on the service"),
        pytest.param(DOCKER, {"DRAIN_APP_CHECK": "/other"}, id="the agent has another check"),
        pytest.param(in_check(DOCKER, "check_restart { limit = 3 }"), {}, id="check_restart"),
        pytest.param(in_check(DOCKER, 'header { Host = ["shop"] }'), {}, id="a header"),
        pytest.param(in_check(DOCKER, 'method = "POST"'), {}, id="POST"),
        pytest.param(in_check(DOCKER, 'protocol = "https"'), {}, id="TLS"),
        pytest.param(changed(DOCKER, HTTP_CHECK, f"{HTTP_CHECK}\n{HTTP_CHECK}"), {}, id="two checks"),
        pytest.param(changed(DOCKER, 'entrypoint = ["/shop"]', ""), {}, id="no launcher"),
    ],
)
def test_otherwise_the_check_stays_straight_on_the_app_and_nothing_is_held(text, variables):
    job = Injected(text, **variables)
    *own, added = ((check["port"], check["path"]) for check in job.checks)
    assert (set(own), added) == ({("http", "/health")}, ("drain", "/readyz"))
    assert job.env.get("DRAIN_HOLD", "off") in ("off", "false")


def test_nomads_own_registry_keeps_its_check_and_needs_no_consul():
    job = Injected(changed(DOCKER, 'name = "shop"', 'provider = "nomad"'))
    assert [check["path"] for check in job.checks] == ["/health", "/readyz"]
    assert (job.env["DRAIN_CONSUL_MODE"], job.env["DRAIN_HOLD"], job.agent.first("consul")) == (
        "off",
        "20s",
        None,
    )


ADMIN_TAG = "drain_agent_admin_port=${NOMAD_HOST_PORT_drain}"


@pytest.mark.parametrize(
    ("canary_tags", "result"), [("[]", []), ('["canary"]', [ADMIN_TAG, "canary"])], ids=["none", "some"]
)
def test_nomads_own_registry_gets_the_admin_port_as_a_tag(canary_tags, result):
    own = f'provider = "nomad"\ntags = ["a"]\ncanary_tags = {canary_tags}'
    service = Injected(changed(DOCKER, 'name = "shop"', own)).service
    assert (service.value("tags"), service.value("canary_tags")) == ([ADMIN_TAG, "a"], result)


@pytest.mark.parametrize(
    ("own", "variables", "timeout", "of_agent", "of_app"),
    [
        ("5s", {}, None, "22s", "27s"),
        ("20s", {}, "25s", "27s", "30s"),
        ("40s", {}, "28s", "30s", "40s"),
        ("1m", {"DRAIN_TIMEOUT": "65s"}, "65s", "67s", "127s"),
        ("5s", {"DRAIN_MIN_DELAY": "30s"}, "45s", "47s", "52s"),
    ],
)
def test_a_request_keeps_its_time_within_a_clients_limit_unless_more_is_asked_for(
    own, variables, timeout, of_agent, of_app
):
    job = Injected(in_task(DOCKER, f'kill_timeout = "{own}"'), **variables)
    assert job.env.get("DRAIN_TIMEOUT") == timeout
    assert (job.agent.text("kill_timeout"), job.app.text("kill_timeout")) == (of_agent, of_app)
    assert ("max_kill_timeout" in job.notes) == (own == "40s" or bool(variables))


@pytest.mark.parametrize(("own", "min_delay", "rest"), [("15s", "15s", None), ("1m", "23s", "37s")])
def test_the_port_answers_for_as_long_as_the_tasks_shutdown_delay_and_only_once(own, min_delay, rest):
    job = Injected(in_task(RAW_EXEC, f'shutdown_delay = "{own}"'))
    assert (job.env["DRAIN_MIN_DELAY"], job.agent.text("shutdown_delay")) == (min_delay, rest)
    assert job.app.text("shutdown_delay") == "0s"


def test_the_agent_takes_over_a_static_port_that_docker_maps_even_with_no_service():
    text = changed(
        STATIC_ON_HOST, 'port "http"', 'port "admin" {}\n      port "http"', 'port = "http"', 'port = "admin"'
    )
    job = Injected(text)
    assert (job.ports["http"], job.ports["drain_http"]) == ({"static": "0", "to": "80"}, {"static": "80"})
    assert (job.agent.text("user"), job.agent.first("config").value("cap_add")) == ("0", ["net_bind_service"])
    assert 'port "admin" is not drained' in job.notes
    assert "user" not in Injected(changed(text, "= 80 ", "= 8000 ")).agent


def test_a_sidecar_that_has_the_only_service_is_taken_for_the_app():
    text = with_port(changed(DOCKER, 'port = "http"', 'port = "front"'), "front", 80, service=False)
    job = Injected(
        with_task(text, "front", 'lifecycle { hook = "poststart" }\n env { A = "${NOMAD_PORT_front}" }')
    )
    assert (job.service.text("port"), job.env["DRAIN_APP_ADDRESS"]) == ("drain_front", "${NOMAD_PORT_front}")
    assert 'port "http" is not drained' in job.notes


def test_a_value_may_come_from_a_default_a_local_or_nomads_own_variable():
    job = Injected(FROM_VARIABLES)
    assert (job.service.text("port"), job.env["DRAIN_LISTEN"]) == ("drain_http", "7710")
    assert "the default of var.mode." in job.notes
    by_number = Injected(changed(DOCKER, 'port = "http"', 'port = "${NOMAD_PORT_http}"'))
    assert by_number.service.text("port") == "drain_http"


def test_locals_that_refer_to_each_other_without_end_count_as_computed():
    doubling = "".join(f'l{n} = "${{local.l{n + 1}}}${{local.l{n + 1}}}"\n' for n in range(2000))
    text = f"locals {{\n{doubling}l2000 = local.l0\n}}\n" + changed(DOCKER, '"bridge"', "local.l0")
    assert "mode is computed" in run(text)[2]


def test_a_network_and_a_service_in_the_task_move_into_the_group():
    job = Injected(OLD_STYLE)
    assert (job.ports["http"], job.app.first("config").value("ports")) == ({"to": "8080"}, ["http"])
    assert (job.app.first("service"), job.app.first("resources", "network")) == (None, None)
    assert (job.service.text("name"), job.service.value("tags")) == (
        "${NOMAD_JOB_NAME}-app",
        [ADMIN_TAG, "a"],
    )


def test_a_services_check_restart_moves_into_its_own_checks_and_not_the_agents():
    service = Injected(changed(RESTARTED_BY_CHECKS, HTTP_CHECK, f"{HTTP_CHECK}\n{HTTP_CHECK}")).service
    assert [each.mapping("check_restart") for each in service.all("check")] == [{"limit": "3"}] * 2 + [{}]
    assert not service.first("check_restart")
    both = Injected(in_check(RESTARTED_BY_CHECKS, 'check_restart { grace = "9s" }')).service
    assert both.first("check").mapping("check_restart") == {"grace": "9s", "limit": "3"}


def test_an_exposed_check_still_has_a_number_to_lead_to_once_the_static_port_is_the_agents():
    job = Injected(EXPOSED_STATIC)
    assert (job.service.text("port"), job.ports["drain_http"]["static"]) == ("8080", "8080")
    assert "port" not in job.checks[0]


def test_the_agents_check_uses_the_allocations_address_if_its_service_does():
    job = Injected(ON_THE_ALLOCATIONS_ADDRESS)
    assert [(each["port"], each["address_mode"]) for each in job.checks] == [
        ("8080", "alloc"),
        ("drain", "alloc"),
    ]
    assert job.service.mapping("meta") == {"drain_agent_admin_port": "7711"}


def test_the_agent_connects_to_the_address_that_envoy_did():
    job = Injected(with_proxy('local_service_address = "127.0.0.2"'))
    proxy = values(job.service.first("connect", "sidecar_service", "proxy"))
    assert proxy == {"local_service_address": "127.0.0.1", "local_service_port": "7710"}
    assert job.env["DRAIN_APP_ADDRESS"] == "127.0.0.2:8080"


def test_the_agent_logs_in_to_consul_only_if_asked():
    assert not Injected(DOCKER).agent.first("consul")
    assert Injected(DOCKER, "--consul-identity").agent.first("consul")


@pytest.mark.parametrize(
    "variables",
    [
        {"DRAIN_CONSUL_MODE": "adopt"},
        {"CONSUL_CACERT": "/secrets/ca.pem", "CONSUL_HTTP_SSL": "true"},
        {"DRAIN_QUIET": "${NOMAD_META_quiet}", "CONSUL_HTTP_TOKEN": "${var.token}"},
        {"DRAIN_HOLD": "${NOMAD_META_hold}"},
        {"DRAIN_APP_ADDRESS": "unix:/alloc/app.sock"},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_a_setting_arrives_as_it_was_given_and_can_be_taken_back(variables):
    job = Injected(DOCKER, **variables)
    assert all(
        job.agent.first("env").attributes[name].text == f'"{text}"' for name, text in variables.items()
    )
    assert Injected(job.text, **dict.fromkeys(variables, "")).text == Injected(DOCKER).text


def test_the_stop_signal_goes_to_the_launcher_and_not_to_the_agent():
    job = Injected(RAW_EXEC, DRAIN_STOP_SIGNAL="SIGQUIT")
    assert (job.app.mapping("env"), "DRAIN_STOP_SIGNAL" in job.env) == (
        {"DRAIN_STOP_SIGNAL": "SIGQUIT"},
        False,
    )


def test_only_a_lone_instance_with_no_canary_gets_short_waits_and_a_warning():
    lone, with_canary = Injected(LONE), Injected(changed(LONE, "  group", "  update { canary = 1 }\n  group"))
    assert (lone.env["DRAIN_MIN_DELAY"], "outage" in lone.notes) == ("0s", True)
    assert ("DRAIN_MIN_DELAY" in with_canary.env, "outage" in with_canary.notes) == (False, False)


def test_an_app_that_was_the_leader_gives_way():
    assert Injected(in_task(DOCKER, "leader = true")).app.text("leader") == "false"


def test_a_value_from_the_command_line_stays_text():
    job = Injected(DOCKER, DRAIN_REPORT_FILE='${NOMAD_ALLOC_DIR}/"é\\ ${file("x")} %{if} }')
    assert r'"${NOMAD_ALLOC_DIR}/\"é\\ $${file(\"x\")} %%{if} }"' in job.text


def test_the_users_later_edits_survive_uninject():
    edits = ('"/shop"]', '"/shop", "-v"]', "shop:1", "shop:2")
    assert uninject(changed(Injected(DOCKER).text, *edits)).text == changed(DOCKER, *edits)
    added_to = changed(
        Injected(CONNECT).text, "          proxy {", '          tags = ["a"]\n          proxy {'
    )
    assert 'sidecar_service {\n          tags = ["a"]\n        }' in uninject(added_to).text


def test_a_group_with_no_port_is_left_as_it_is():
    worker = '  group "worker" {\n    task "work" { driver = "java" }\n  }\n'
    job = Injected(DOCKER.removesuffix("}\n") + worker + "}\n")
    assert job.text.endswith(worker + "}\n")


def test_each_group_keeps_the_app_that_was_named_for_it():
    group = with_task(DOCKER, "other").partition("  group")[2].removesuffix("}\n")
    first = with_task(DOCKER, "other").removesuffix("}\n")
    text = first + "  group" + changed(group, '"web"', '"api"', '"app"', '"api"') + "}\n"
    one = Injected(text, "--app=app").text
    assert (one.count("leader "), Injected(one, "--app=api").text.count("leader ")) == (1, 2)


def test_the_command_keeps_a_byte_order_mark_and_windows_line_ends():
    def as_saved(text):
        return ("\ufeff" + text.replace("\n", "\r\n")).encode()

    done = subprocess.run([COMMAND, "inject", "--image=agent:1"], input=as_saved(DOCKER), capture_output=True)
    assert (done.returncode, done.stdout) == (0, as_saved(Injected(DOCKER).text))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("docker", ["--set=DRAIN_QUIET=3s"]),
        ("connect", ["--set=DRAIN_TIMEOUT=25s"]),
        ("lone", []),
        ("transparent", ["--transparent"]),
        ("static", ["--set=DRAIN_HOLD=off"]),
    ],
)
def test_what_version_0_2_injected_with_these_flags_is_restored_and_is_upgraded_in_place(name, flags):
    plain, injected = ((RELEASED / f"{name}.{stage}.hcl").read_text() for stage in ("plain", "injected"))
    assert uninject(injected).text == plain
    assert Injected(injected).text == Injected(injected, *flags).text == Injected(plain, *flags).text


def test_injecting_again_keeps_what_was_added_to_the_agents_task_by_hand():
    template = "template {\n data = <<E\n  x\nE\n }\n restart { delay"
    edited = changed(Injected(DOCKER).text, '"20s"', '"25s"\nDRAIN_QUIET = "3s"', "restart { delay", template)
    job = Injected(edited)
    assert (job.env["DRAIN_HOLD"], job.env["DRAIN_QUIET"]) == ("25s", "3s")
    assert job.agent.first("template").attributes["data"].text == "<<E\n  x\nE"
