"""The injector, as text in and text out. test_files.py shows its results to a real Nomad."""

import difflib
import subprocess

import pytest

from agent.inject.nomad import hcl, inject, uninject
from agent.inject.options import Options
from agent.inject.refusal import RefusalError
from tests.nomad.cluster import JOBS, RELEASED_JOB
from tests.nomad.samples import (
    COMPUTED,
    CONNECT,
    DOCKER,
    DOCKER_ON_HOST,
    HTTP_CHECK,
    LONE,
    RAW_EXEC,
    SAMPLES,
    TRANSPARENT_PROXY,
    changed,
    in_check,
    in_group,
    in_task,
    with_port,
    with_task,
)
from tests.support.agent import COMMAND

LAUNCHER = '"${NOMAD_ALLOC_DIR}/drain-launcher.sh"'


class Injected:
    def __init__(self, text, *, app=None, transparent=False, **variables):
        result = inject(text, Options("agent:1", app, transparent, variables))
        self.text, self.notes = result.text, "\n".join(result.notes)
        assert uninject(self.text).text == text
        self.group = hcl.parse(self.text).root.block("job", "group")
        self.tasks = {task.label: task for task in self.group.blocks("task")}
        self.app, self.agent = self.tasks["app"], self.tasks["drain-agent"]
        self.env = values(self.agent.block("env"))
        self.ports = {port.label: values(port) for port in self.group.block("network").blocks("port")}
        self.service = self.group.block("service") or self.app.block("service")
        self.checks = [values(check) for check in self.service.blocks("check")]


def values(block):
    return {item.name: item.value.text.strip('"') for item in block.items if isinstance(item, hcl.Attribute)}


@pytest.mark.parametrize("name", SAMPLES)
def test_twice_is_once_and_uninject_restores_the_original_and_little_is_added(name):
    text, flags = SAMPLES[name]
    options = Options("agent:1", transparent="--transparent" in flags)
    once = inject(text, options).text
    assert inject(once, options).text == once
    assert uninject(once).text == text
    difference = difflib.ndiff(text.splitlines(), once.splitlines())
    assert 0 < sum(line.startswith("+") for line in difference) <= 70


def test_in_a_bridge_the_service_leads_to_the_agent_and_the_app_keeps_its_port():
    job = Injected(DOCKER)
    assert job.ports == {"http": {"to": "8080"}, "drain_http": {"to": "7710"}, "drain": {"to": "7711"}}
    assert job.service.literal("port") == "drain_http"
    assert (job.env["DRAIN_LISTEN"], job.env["DRAIN_APP_ADDRESS"]) == ("7710", "${NOMAD_PORT_http}")
    assert (job.env["DRAIN_APP_SOURCE"], job.env["DRAIN_STREAM_GRACE"]) == ("local", "auto")
    assert job.agent.literal("leader") == "true"


@pytest.mark.parametrize(
    ("text", "network_mode"), [(RAW_EXEC, None), (DOCKER_ON_HOST, "host")], ids=["raw", "docker"]
)
def test_on_the_hosts_network_every_address_is_nomads_choice(text, network_mode):
    job = Injected(text)
    addresses = [job.env[f"DRAIN_{name}"] for name in ("LISTEN", "APP_ADDRESS", "ADMIN_LISTEN")]
    assert addresses == ["${NOMAD_ADDR_drain_http}", "${NOMAD_ADDR_http}", "${NOMAD_ADDR_drain}"]
    assert job.agent.block("config").literal("network_mode") == network_mode


def test_envoy_is_pointed_at_an_agent_that_listens_on_loopback_and_on_a_free_port():
    job = Injected(changed(CONNECT, '"8080"', '"7710"'))
    assert job.service.block("connect", "sidecar_service", "proxy").literal("local_service_port") == "7712"
    assert (job.env["DRAIN_LISTEN"], job.env["DRAIN_APP_ADDRESS"]) == ("127.0.0.1:7712", "7710")


def test_the_meshs_transparent_proxy_leaves_the_agents_check_alone():
    proxy = Injected(TRANSPARENT_PROXY).service.block(
        "connect", "sidecar_service", "proxy", "transparent_proxy"
    )
    assert values(proxy)["exclude_inbound_ports"] == '["7711"]'


def test_the_agent_takes_over_a_static_port_in_a_bridge_and_warns_of_one_on_the_host():
    ports = Injected(changed(DOCKER, "{ to = 8080 }", "{ static = 80 }")).ports
    assert (ports["http"], ports["drain_http"]) == (
        {"static": "0", "to": "80"},
        {"static": "80", "to": "7710"},
    )
    on_host = Injected(changed(RAW_EXEC, '"http" {}', '"http" { static = 80 }'))
    assert on_host.ports["http"] == {"static": "80"}
    assert "are not drained" in on_host.notes


def test_transparent_mode_changes_no_port():
    job = Injected(DOCKER, transparent=True)
    assert (job.service.literal("port"), set(job.ports)) == ("http", {"http", "drain"})
    assert "DRAIN_APP_SOURCE" not in job.env
    assert values(job.tasks["drain-intercept"].block("config"))["cap_add"] == '["net_admin"]'
    assert values(job.agent.block("config"))["cap_add"] == '["net_raw"]'


def test_further_ports_are_relayed_unless_they_are_for_metrics_or_udp_or_another_task():
    text = DOCKER
    for number, label in enumerate(("my-grpc", "metrics", "dns", "exporter"), 9000):
        text = with_port(text, label, number)
    job = Injected(with_task(text, "other", 'env { PORT = "${NOMAD_PORT_exporter}" }'), app="app")
    assert {name: value for name, value in job.env.items() if name.endswith("APP_ADDRESS")} == {
        "DRAIN_APP_ADDRESS": "${NOMAD_PORT_http}",
        "DRAIN_PORTS__MY_GRPC__APP_ADDRESS": "${NOMAD_PORT_my-grpc}",
    }
    assert job.notes.count("stays direct") == 3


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
    assert job.env.get("DRAIN_HOLD", "off") == "off"


def test_nomads_own_registry_keeps_its_check_and_needs_no_consul():
    job = Injected(changed(DOCKER, 'name = "shop"', 'provider = "nomad"'))
    assert [check["path"] for check in job.checks] == ["/health", "/readyz"]
    assert (job.env["DRAIN_CONSUL_MODE"], job.env["DRAIN_HOLD"], job.agent.block("consul")) == (
        "off",
        "20s",
        None,
    )


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (DOCKER, f'entrypoint = ["/bin/sh", {LAUNCHER}, /* drain-agent: up to here */ "/shop"]'),
        (COMPUTED, f'entrypoint = concat(["/bin/sh", {LAUNCHER}], /* drain-agent: up to here */ var.start)'),
        (RAW_EXEC, f'[{LAUNCHER}, "/usr/bin/shop", /* drain-agent: up to here */ "serve"]'),
        (changed(DOCKER, 'entrypoint = ["/shop"]', 'command = "node"'), f'[{LAUNCHER}, "node", '),
        (
            in_task(
                changed(DOCKER, 'entrypoint = ["/shop"]', 'command = "shop"'),
                "meta { drain_launcher = true }",
            ),
            f'[{LAUNCHER}, "shop", ',
        ),
    ],
    ids=["entrypoint", "variable", "raw_exec", "a runtime", "insisted on"],
)
def test_a_command_that_is_spelled_out_starts_through_the_launcher(text, start):
    job = Injected(text)
    assert start in job.text
    assert "drain-launcher" in job.tasks


@pytest.mark.parametrize(
    "text",
    [
        changed(DOCKER, 'entrypoint = ["/shop"]', ""),
        changed(DOCKER, 'entrypoint = ["/shop"]', 'command = "serve"'),
        in_task(
            changed(RAW_EXEC, "/usr/bin/shop", "shop"), 'artifact { source = "https://example.com/shop" }'
        ),
        in_task(DOCKER, "meta { drain_launcher = false }"),
    ],
    ids=["the image's own", "perhaps an argument", "downloaded", "no shell"],
)
def test_any_other_command_is_left_alone_and_the_loss_is_named(text):
    job = Injected(text)
    assert job.app.inside.text in text
    assert "cut the open connections" in job.notes


@pytest.mark.parametrize(
    ("line", "signal"),
    [("", "auto"), ('kill_signal = "SIGQUIT"', "SIGQUIT"), ('template { change_signal = "SIGWINCH" }', None)],
)
def test_the_launcher_is_told_the_apps_stop_signal(line, signal):
    job = Injected(in_task(DOCKER, f'{line}\n      env {{ A = "1" }}'))
    assert job.app.block("env").literal("DRAIN_STOP_SIGNAL") == signal


def test_a_request_keeps_the_time_that_the_apps_kill_timeout_gave_it():
    job = Injected(in_task(DOCKER, 'kill_timeout = "1m"'))
    assert job.env["DRAIN_TIMEOUT"] == "65s"
    assert (job.agent.literal("kill_timeout"), job.app.literal("kill_timeout")) == ("67s", "127s")
    assert "max_kill_timeout" in job.notes


def test_only_a_lone_instance_with_no_canary_gets_short_waits_and_a_warning():
    lone, with_canary = Injected(LONE), Injected(changed(LONE, "  group", "  update { canary = 1 }\n  group"))
    assert (lone.env["DRAIN_MIN_DELAY"], "outage" in lone.notes) == ("0s", True)
    assert ("DRAIN_MIN_DELAY" in with_canary.env, "outage" in with_canary.notes) == (False, False)


def test_an_app_that_was_the_leader_gives_way():
    assert Injected(in_task(DOCKER, "leader = true")).app.literal("leader") == "false"


def test_the_agents_need_for_its_own_certificate_files_is_named():
    files = dict.fromkeys(["DRAIN_TLS_CERT", "DRAIN_TLS_KEY"], "${NOMAD_SECRETS_DIR}/tls.pem")
    assert "a template of its own" in Injected(DOCKER, **files).notes
    assert "a template of its own" not in Injected(DOCKER).notes


def test_a_value_from_the_command_line_stays_text():
    job = Injected(DOCKER, DRAIN_REPORT_FILE='${NOMAD_ALLOC_DIR}/"é\\ ${file("x")} %{if} }')
    assert job.env["DRAIN_REPORT_FILE"] == r"${NOMAD_ALLOC_DIR}/\"é\\ $${file(\"x\")} %%{if} }"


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
    assert "left as it is" in job.notes


IN_THE_TASK = in_task(
    changed(DOCKER, 'port = "http"', ""), 'service {\n provider = "nomad"\n port = "http"\n }'
)
REFUSED = {
    "not valid HCL from line": changed(DOCKER, "count = 2", "count = = 2"),
    "template that is not rendered": changed(DOCKER, "count = 2", "count = [[ .count ]]"),
    "is part of a template": changed(DOCKER, "shop:1", "[[ .image ]]"),
    "nested more than 64": changed(DOCKER, "count = 2", "count = " + "[" * 100_000),
    "larger than 1 MiB": DOCKER + "#" * 2**20 + "\n",
    "has 2 job blocks": DOCKER + DOCKER,
    "batch job": changed(DOCKER, "  group", '  type = "batch"\n  group'),
    "which task is the app. It has: app, other": with_task(DOCKER, "other"),
    "is the leader": with_task(DOCKER, "logs", "leader = true\nlifecycle { sidecar = true }"),
    'driver "java"': changed(DOCKER, '"docker"', '"java"'),
    "port is computed": changed(DOCKER, 'port = "http"', "port = var.port"),
    "which the group does not have": changed(DOCKER, 'port = "http"', 'port = "web"'),
    "only Nomad can work out": in_group(DOCKER, 'dynamic "service" {}'),
    "check_restart": changed(DOCKER, 'name = "shop"', "check_restart { limit = 3 }"),
    "network_mode": changed(DOCKER, "image ", 'network_mode = "weave"\nimage '),
    "until the app stops": IN_THE_TASK,
    'a port named "drain"': with_port(DOCKER, "drain", 1, service=False),
    "progress_deadline": in_task(DOCKER, 'kill_timeout = "6m"'),
    "an agent that inject did not add": RELEASED_JOB.read_text(),
    'task "app" runs an agent': (JOBS / "wrapper.nomad.hcl").read_text(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_done_safely_is_refused_with_its_cause(cause):
    with pytest.raises(RefusalError, match=cause):
        inject(REFUSED[cause], Options("agent:1"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transparent": True}, "a network that is the group's own"),
        ({"app": "api"}, 'no task "api"'),
        ({"variables": {"DRAIN_LISTEN": "80"}}, "must match the job's ports"),
        ({"variables": {"DRAIN_MIN_DELAY": "1m", "DRAIN_TIMEOUT": "9s"}}, "would not start"),
    ],
)
def test_options_that_do_not_fit_the_job_are_refused(options, cause):
    with pytest.raises(RefusalError, match=cause):
        inject(DOCKER_ON_HOST, Options("agent:1", **options))


def test_the_command_keeps_a_byte_order_mark_and_windows_line_ends():
    def as_saved(text):
        return ("\ufeff" + text.replace("\n", "\r\n")).encode()

    done = subprocess.run([COMMAND, "inject", "--image=agent:1"], input=as_saved(DOCKER), capture_output=True)
    assert (done.returncode, done.stdout) == (0, as_saved(Injected(DOCKER).text))


def test_injecting_again_stays_transparent_and_names_the_settings_that_it_changes():
    first = Injected(DOCKER, transparent=True, DRAIN_QUIET="3s").text
    again = inject(changed(first, '"20s"', '"25s"'), Options("agent:1"))
    assert again.text == Injected(DOCKER, transparent=True).text
    assert [note.partition(": ")[2] for note in again.notes[-2:]] == [
        "DRAIN_HOLD is different now.",
        "DRAIN_QUIET is gone now.",
    ]
