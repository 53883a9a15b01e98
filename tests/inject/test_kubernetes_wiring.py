"""What `inject` does to a workload, and what it refuses to do."""

import subprocess

import pytest

from agent.inject import kubernetes
from agent.inject.kubernetes.hooks import MARKS
from agent.inject.options import Options
from tests.inject.manifests import WAIT, Injected, container, read, refusal, service, workload, written


def with_hook(handler, **fields):
    return workload(
        container(lifecycle={"postStart": {"sleep": {"seconds": 1}}, "preStop": handler}), **fields
    )


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_the_agent_takes_the_ports_name_from_the_container_that_the_service_targets(kind):
    logs = container("logs", 2020, "status")
    probes = {
        "readinessProbe": {"httpGet": {"port": "http"}},
        "livenessProbe": {"tcpSocket": {"port": "http"}},
    }
    migrate = container("migrate", None)
    result = Injected(workload(logs, container(**probes), kind=kind, initContainers=[migrate]), service())
    web = result.containers["web"]
    assert result.ports["http"] == ("drain-agent", 7710)
    assert result.ports["http-app"] == ("web", 8080)
    assert web["readinessProbe"]["httpGet"] == web["livenessProbe"]["tcpSocket"] == {"port": "http-app"}
    assert web["lifecycle"] == {"preStop": WAIT}
    assert result.containers["logs"] == logs
    assert result.pod["initContainers"] == [migrate, result.agent]
    assert result.objects[1] == service()
    assert "drain-agent/also-hold: logs" in result.notes


def test_the_output_opts_in_to_the_safer_settings():
    result = Injected(workload(), service())
    assert result.env == {
        "DRAIN_LISTEN": "7710",
        "DRAIN_APP_ADDRESS": "8080",
        "DRAIN_APP_SOURCE": "local",
        "DRAIN_HOLD": "10s",
        "DRAIN_TIMEOUT": "35s",
        "DRAIN_STREAM_GRACE": "auto",
        "DRAIN_HANDOVER": "0s",
        "DRAIN_REPORT_FILE": "/dev/termination-log",
    }
    assert result.agent["readinessProbe"]["httpGet"]["path"] == "/servingz"
    assert result.pod["terminationGracePeriodSeconds"] == 67


def test_each_port_gets_a_listener_that_the_pod_does_not_use():
    ports = [("http", 7710), ("grpc-web-public", 7711), ("main", 9000), ("http-app", 9001)]
    web = container() | {"ports": [{"name": name, "containerPort": number} for name, number in ports]}
    result = Injected(workload(web), service("http", "grpc-web-public", "main"))
    assert {name: port for name, (owner, port) in result.ports.items() if owner == "drain-agent"} == {
        "drain-admin": 7712,
        "http": 7713,
        "grpc-web-public": 7714,
        "main": 7715,
    }
    assert [port["name"] for port in result.containers["web"]["ports"]] == [
        "http-app-2",
        "grpc-web-pu-app",
        "main-app",
        "http-app",
    ]
    assert result.env["DRAIN_PORTS__GRPC_WEB_PUBLIC__APP_ADDRESS"] == "7711"
    assert result.containers["web"]["lifecycle"]["preStop"]["httpGet"]["port"] == 7712


@pytest.mark.parametrize("port", [{"port": 80, "targetPort": 8080}, {"port": 8080}])
def test_a_service_that_targets_a_number_gets_the_name_that_old_pods_have_too(port):
    result = Injected(workload(), service(ports=[port]))
    assert result.objects[1]["spec"]["ports"] == [port | {"targetPort": "http"}]


@pytest.mark.parametrize("web", [container(port_name=None), container(port=None)])
def test_a_port_with_no_name_is_named_in_a_step_of_its_own(web):
    objects = workload(web), service(8080)
    assert "--name-ports" in refusal(*objects)
    named = read(kubernetes.name_ports(written(*objects), None).text)
    assert named == [workload(container(port_name="port-8080")), service(8080)]
    assert Injected(*named).ports["port-8080"] == ("drain-agent", 7710)


def test_transparent_mode_changes_no_port():
    web = container(port_name=None)
    result = Injected(workload(web), service(8080, clusterIP="None"), transparent=True)
    assert result.objects[1] == service(8080, clusterIP="None")
    assert result.containers["web"] == web | {"lifecycle": {"preStop": WAIT}}
    assert [each["securityContext"]["capabilities"]["add"] for each in result.pod["initContainers"]] == [
        ["NET_ADMIN"],
        ["NET_RAW"],
    ]
    assert result.env["DRAIN_TRANSPARENT"] == "true"
    assert "DRAIN_HOLD" not in result.env


def test_the_name_can_be_declared_on_the_app_for_whatever_overlooks_a_sidecars_ports():
    meshed = workload()
    meshed["spec"]["template"]["metadata"]["labels"]["sidecar.istio.io/inject"] = "true"
    for each in (meshed, workload(annotations={"ports-on-app": "true"})):
        assert Injected(each, service()).ports["http"] == ("web", 7710)


@pytest.mark.parametrize(("own", "timeout", "grace"), [(0, "20s", 22), (10, "20s", 32), (120, "125s", 247)])
def test_a_request_and_the_apps_shutdown_each_keep_the_whole_grace_period(own, timeout, grace):
    result = Injected(workload(terminationGracePeriodSeconds=own))
    assert (result.env["DRAIN_TIMEOUT"], result.pod["terminationGracePeriodSeconds"]) == (timeout, grace)


@pytest.mark.parametrize(
    "handler",
    [
        {"sleep": {"seconds": 25}},
        {"exec": {"command": ["/bin/sleep", "25"]}},
        {"exec": {"command": ["/bin/sh", "-c", "sleep 25s;\n"]}},
    ],
)
def test_a_hook_that_sleeps_becomes_the_minimum_delay(handler):
    result = Injected(with_hook(handler))
    assert result.containers["web"]["lifecycle"] == {"postStart": {"sleep": {"seconds": 1}}, "preStop": WAIT}
    assert (result.env["DRAIN_MIN_DELAY"], result.env["DRAIN_TIMEOUT"]) == ("25s", "40s")


def test_a_live_object_that_was_never_applied_has_its_old_handler_nulled():
    live = with_hook({"sleep": {"seconds": 5}})
    live["metadata"]["uid"] = "1"
    assert Injected(live).containers["web"]["lifecycle"]["preStop"] == WAIT | {"sleep": None}


def test_a_hook_that_is_a_command_runs_unchanged_once_it_is_released(tmp_path):
    own = ["printf", "%s|", "it's $HOME", "é; *"]
    result = Injected(with_hook({"exec": {"command": own}}, annotations={"shell": "sh"}))
    command = result.containers["web"]["lifecycle"]["preStop"]["exec"]["command"]
    (tmp_path / "draining").touch()
    with subprocess.Popen(
        [word.replace(MARKS, str(tmp_path)) for word in command], stdout=subprocess.PIPE
    ) as hook:
        with pytest.raises(subprocess.TimeoutExpired):
            hook.wait(0.3)
        (tmp_path / "released").touch()
        assert hook.communicate(timeout=30)[0].decode() == "it's $HOME|é; *|"


def test_other_containers_are_held_on_request():
    result = Injected(workload(container("db", None), container(), annotations={"also-hold": "db"}))
    assert result.containers["db"]["lifecycle"] == {"preStop": WAIT}


@pytest.mark.parametrize(
    ("theirs", "requests", "limits"),
    [
        ({}, {"cpu": "100m", "memory": "96Mi"}, None),
        ({"limits": {"memory": "1Gi"}}, {"cpu": "100m", "memory": "96Mi"}, {"memory": "256Mi"}),
        ({"limits": {"cpu": 2, "memory": "1Gi"}}, *[{"cpu": "500m", "memory": "256Mi"}] * 2),
    ],
)
def test_the_agent_has_limits_where_the_app_has(theirs, requests, limits):
    resources = Injected(workload(container(resources=theirs))).agent["resources"]
    assert (resources["requests"], resources.get("limits")) == (requests, limits)


def test_annotations_set_variables_and_win_over_the_command_line():
    annotations = {"timeout": "2m", "DRAIN_QUIET": "3s", "memory-limit": "1Gi"}
    variables = {"DRAIN_TIMEOUT": "50s", "DRAIN_PUSHGATEWAY_APP": "a: 'b' #\"é"}
    result = Injected(workload(annotations=annotations), variables=variables)
    assert result.env.items() >= (variables | {"DRAIN_TIMEOUT": "2m", "DRAIN_QUIET": "3s"}).items()
    assert result.pod["terminationGracePeriodSeconds"] == 152
    assert result.agent["resources"]["limits"] == {"memory": "1Gi"}


def test_the_agent_shares_the_volume_that_holds_its_certificate():
    mounts = [{"name": "data", "mountPath": "/tl"}, {"name": "tls", "mountPath": "/tls"}]
    variables = {"DRAIN_TLS_CERT": "/tls/tls.crt", "DRAIN_TLS_KEY": "/tls/tls.key"}
    result = Injected(workload(container(volumeMounts=mounts)), variables=variables)
    assert result.agent["volumeMounts"] == [mounts[1] | {"readOnly": True}]
    assert "in none of the volumes of web" in refusal(workload(), variables=variables)
    assert "needs DRAIN_TLS_KEY" in refusal(workload(), variables={"DRAIN_TLS_CERT": "/tls/tls.crt"})


def with_mode(mode):
    return {"secretName": "tls", "items": [{"key": "key", "path": "tls.key", "mode": mode}]}


def notes_on_tls_volume(volume, mount=(), **pod):
    app = container(volumeMounts=[{"name": "tls", "mountPath": "/tls", **dict(mount)}])
    variables = {"DRAIN_TLS_CERT": "/tls/tls.crt", "DRAIN_TLS_KEY": "/tls/tls.key"}
    return Injected(workload(app, volumes=[{"name": "tls", **volume}], **pod), variables=variables).notes


@pytest.mark.parametrize(
    ("volume", "warns"),
    [
        ({"secret": {"secretName": "tls"}}, False),
        ({"secret": {"defaultMode": 420}}, False),
        ({"secret": {"defaultMode": "0644"}}, False),
        ({"secret": {"defaultMode": "0400", **with_mode("0444")}}, False),
        ({"secret": {"defaultMode": 256}}, True),
        ({"secret": {"defaultMode": "0440"}}, True),
        ({"secret": with_mode("0o600")}, True),
        ({"projected": {"sources": [{"secret": with_mode("0400")}]}}, True),
        ({"projected": {"defaultMode": 256, "sources": [{"secret": {"name": "tls"}}]}}, True),
    ],
)
def test_a_secret_that_only_root_may_read_is_named(volume, warns):
    assert ("fsGroup" in notes_on_tls_volume(volume)) == warns
    assert "fsGroup" not in notes_on_tls_volume(volume, securityContext={"fsGroup": 1000})


def test_a_secret_that_is_never_updated_is_named():
    secret = {"secret": {"secretName": "tls"}}
    assert "subPath" in notes_on_tls_volume(secret, {"subPath": "tls"})
    assert "subPath" not in notes_on_tls_volume(secret)


@pytest.mark.parametrize(("applied", "warns"), [('{"spec":{}}', True), ('{"spec":{"replicas":3}}', False)])
def test_a_live_object_whose_manifest_leaves_the_replicas_to_an_autoscaler_gets_a_warning(applied, warns):
    live = workload()
    live["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": applied}
    live["spec"]["replicas"] = 3
    injected = kubernetes.inject(Injected(live).text, Options("new"))
    for result in (injected, kubernetes.uninject(injected.text)):
        assert any("scales it to 1" in note for note in result.notes) == warns


@pytest.mark.parametrize("transparent", [False, True])
def test_injecting_a_new_image_keeps_what_was_set_before(transparent):
    two = workload(container("proxy", 80, "front"), container())
    first = Injected(two, app="web", transparent=transparent, variables={"DRAIN_TIMEOUT": "5m"}).text
    assert kubernetes.inject(first, Options("new")).text == first.replace("example.com/drain-agent:1", "new")


def test_only_workloads_that_serve_and_do_not_opt_out_are_changed():
    others = [
        workload(name="worker"),
        workload(name="db", annotations={"inject": "false"}),
        service(name="db", app="db"),
        workload(name="old", kind="ReplicaSet"),
    ]
    result = Injected(workload(), service(), *others)
    assert result.objects[2:] == others
    assert result.notes.count("is left as it is") == 3


def test_a_headless_service_beside_an_ordinary_one_is_pointed_out():
    result = Injected(workload(kind="StatefulSet"), service(), service(8080, name="peers", clusterIP="None"))
    assert result.objects[2] == service(8080, name="peers", clusterIP="None")
    assert "headless Service peers" in result.notes


def policy(*ports):
    spec = {"podSelector": {}, "ingress": [{"ports": [{"port": port} for port in ports]}]}
    metadata = {"name": "in"}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("ports", [["http"], [8080, 7710], [53]])
def test_a_policy_that_treats_the_agent_as_it_does_the_app_is_accepted(ports):
    assert Injected(workload(), service(), policy(*ports)).objects[2] == policy(*ports)


def canary():
    other = workload(container(port_name=None), name="canary", annotations={"inject": "false"})
    other["spec"]["template"]["metadata"]["labels"]["app"] = "web"
    return other


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([workload(container("a", 1, "a"), container("b", 2, "b")), service("a", "b")], "(a, b) with --app"),
        ([workload(container("a", None), container("b", None)), service(8080)], "(a, b) with --app"),
        ([workload(), service(clusterIP="None")], "only through the headless Service web"),
        ([workload(hostNetwork=True)], "host's network"),
        ([workload(container(ports=[{"name": "a", "containerPort": 1, "hostPort": 1}]))], "hostPort"),
        ([workload(), service(8080), canary()], "also selects Deployment canary"),
        ([workload(), service(), policy(8080)], "but not the agent's 7710"),
        ([workload(), service("https")], "nothing shows a TCP port"),
        ([with_hook({"httpGet": {"path": "/stop", "port": 8080}})], "cannot also wait"),
        ([with_hook({"exec": {"command": ["nginx", "-s", "quit"]}})], "drain-agent/shell"),
        ([workload(initContainers=[container("drain-agent", None)])], "Upgrade"),
        ([workload(annotations={"timout": "5s"})], "The nearest is DRAIN_TIMEOUT"),
        ([workload(annotations={"timeout": "soon"})], "is not valid"),
        ([workload(annotations={"timeout": "3s"})], "DRAIN_MIN_DELAY"),
        ([workload(annotations={"admin-listen": "127.0.0.1:9"})], "only one address"),
        ([workload(annotations={"transparent": "true"})], "--transparent"),
        ([workload(annotations={"injected": "{"})], "is not as inject wrote it"),
        ([workload(containers="web")], "must be a list of mappings"),
        ([service()], "Nothing here can take the agent"),
    ],
)
def test_what_cannot_be_done_safely_is_refused_with_its_cause(objects, cause):
    assert cause in refusal(*objects)


def test_an_app_that_no_pod_has_is_refused():
    assert "--app names none of its containers (web)" in refusal(workload(), app="wbe")
