"""What `inject` does to a workload, and what it refuses to do."""

import subprocess

import pytest

from agent.inject import kubernetes
from agent.inject.kubernetes.hooks import SIGNAL_FOLDER
from agent.inject.options import Options
from tests.inject.inputs import ingress
from tests.inject.manifests import (
    IMAGE,
    PROBE,
    WAIT,
    Injected,
    container,
    owned,
    pod_address,
    read,
    refusal,
    service,
    with_annotations,
    with_hook,
    with_labels,
    with_pod_annotations,
    workload,
    written,
)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Rollout", "Pod"])
def test_the_agent_takes_the_ports_name_from_the_container_that_the_service_targets(kind):
    logs = container("logs", 2020, "status")
    probes = {
        "readinessProbe": {"httpGet": {"port": "http"}},
        "livenessProbe": {"tcpSocket": {"port": "http"}},
    }
    migrate = container("migrate", None)
    result = Injected(workload(logs, container(**probes), kind=kind, initContainers=[migrate]), service())
    web = result.containers["web"]
    assert result.ports["http"] == ("web", 7710)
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
        "DRAIN_HANDOVER": "0s",
        "DRAIN_REPORT_FILE": "/dev/termination-log",
    }
    assert result.agent["readinessProbe"]["httpGet"]["path"] == "/servingz"
    assert result.pod["terminationGracePeriodSeconds"] == 67
    assert {each["name"]: each["valueFrom"]["fieldRef"]["fieldPath"] for each in result.agent["env"][:2]} == {
        "POD_NAME": "metadata.name",
        "POD_NAMESPACE": "metadata.namespace",
    }
    assert len(result.notes.splitlines()) == 2
    assert "names port 8080, add 7710" in result.notes


def test_the_output_assumes_little_of_the_cluster():
    result = Injected(workload(), service())
    assert [port["name"] for port in result.containers["web"]["ports"]] == ["http-app", "http", "drain-admin"]
    assert not {"ports", "startupProbe", "livenessProbe"} & result.agent.keys()
    assert not {"runAsUser", "runAsGroup"} & result.agent["securityContext"].keys()


@pytest.mark.parametrize(("pods_user", "agents_user"), [(0, 65532), (1000, None)])
def test_the_agent_has_a_fixed_user_only_where_it_would_be_root(pods_user, agents_user):
    result = Injected(workload(securityContext={"runAsUser": pods_user}))
    assert result.agent["securityContext"].get("runAsUser") == agents_user


def test_an_app_with_a_readiness_probe_is_not_made_to_wait_again():
    assert Injected(workload(container(readinessProbe=PROBE))).env["DRAIN_MIN_HEALTHY_TIME"] == "0s"


def test_each_port_gets_a_listener_that_the_pod_does_not_use():
    ports = [("http", 7710), ("grpc-web-public", 7711), ("main", 9000), ("http-app", 9001)]
    web = container() | {"ports": [{"name": name, "containerPort": number} for name, number in ports]}
    result = Injected(workload(web), service("http", "grpc-web-public", "main"))
    assert {name: port for name, (owner, port) in result.ports.items() if 7712 <= port < 9000} == {
        "drain-admin": 7712,
        "http": 7713,
        "grpc-web-public": 7714,
        "main": 7715,
    }
    assert [port["name"] for port in result.containers["web"]["ports"][:4]] == [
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
    assert Injected(*named).ports["port-8080"] == ("web", 7710)


@pytest.mark.parametrize("web", [container(port_name=None), container(port=None), container(ports=[])])
def test_a_first_install_names_the_port_and_adds_the_agent_at_once(web):
    canary = with_labels(workload(web, name="canary"), app="web")
    result = Injected(workload(web), canary, service(8080, 9090), first_install=True)
    assert result.ports["port-8080"] == ("web", 7710)
    assert [port["targetPort"] for port in result.objects[2]["spec"]["ports"]] == ["port-8080", "port-9090"]
    assert kubernetes.inject(result.text, Options(IMAGE)).text == result.text


@pytest.mark.parametrize("by_flag", [True, False], ids=["flag", "annotation"])
def test_transparent_mode_changes_no_port(by_flag):
    web = container(port_name=None)
    asking = workload(web, annotations=None if by_flag else {"transparent": "true"})
    result = Injected(asking, service(8080, clusterIP="None"), transparent=by_flag)
    assert result.objects[1] == service(8080, clusterIP="None")
    assert result.containers["web"] == web | {"lifecycle": {"preStop": WAIT}}
    assert [each["securityContext"]["capabilities"]["add"] for each in result.pod["initContainers"]] == [
        ["NET_ADMIN"],
        ["NET_RAW"],
    ]
    assert result.env["DRAIN_TRANSPARENT"] == "true"
    assert "DRAIN_HOLD" not in result.env


def test_the_agents_ports_can_be_listed_on_the_agent():
    assert Injected(workload(annotations={"ports-on-app": "false"})).ports["http"] == ("drain-agent", 7710)


@pytest.mark.parametrize(
    "fields",
    [
        {"args": ["--listen=$(ADDRESS):8080"], "env": [pod_address("ADDRESS")]},
        {"env": [pod_address("HOST")]},
        {"command": ["sh", "-c", "exec app --bind $(hostname -i):8080"]},
    ],
)
def test_an_app_that_listens_on_the_pods_address_is_reached_there(fields):
    result = Injected(workload(container(**fields)), service())
    assert result.env["DRAIN_APP_ADDRESS"] == "[$(POD_IP)]:8080"
    assert result.agent["env"].index(pod_address("POD_IP")) < 4
    assert "pod's address alone" in refusal(workload(container(**fields)), transparent=True)


def test_the_pods_address_as_a_setting_is_refused_in_transparent_mode():
    pod = workload(annotations={"app-address": "[$(POD_IP)]:8080"})
    assert "DRAIN_APP_ADDRESS is the pod's address" in refusal(pod, transparent=True)


def test_intercept_has_the_variables_that_its_settings_refer_to():
    env = [{"name": "BASE", "value": "8080"}, {"name": "PORT", "value": "$(BASE)"}]
    result = Injected(workload(container(env=env), annotations={"app-address": "$(PORT)"}), transparent=True)
    names = [each["name"] for each in result.containers["drain-agent-intercept"]["env"]]
    assert names.index("BASE") < names.index("PORT") < names.index("DRAIN_APP_ADDRESS")
    assert "POD_NAME" not in names


def test_a_policy_is_refused_before_the_user_is_told_to_roll_out_a_ports_name():
    message = refusal(workload(container(port_name=None)), service(8080), ingress(8080))
    assert "Add port 7710 beside 8080" in message


def test_the_advice_for_a_headless_service_names_all_of_its_ports():
    web = container()
    web["ports"].append({"name": "grpc", "containerPort": 9000})
    assert 'ports: "http,grpc"' in refusal(workload(web), service("http", "grpc", clusterIP="None"))


def test_an_app_that_only_advertises_the_pods_address_can_be_transparent():
    web = container(args=["--advertise-addr=$(POD_IP)"], env=[pod_address("POD_IP")])
    assert Injected(workload(web), transparent=True).env["DRAIN_APP_ADDRESS"] == "8080"


def test_a_setting_can_refer_to_a_variable_of_the_apps():
    env = [{"name": "NODE", "value": "n"}, {"name": "CONSUL", "value": "$(NODE):8500"}, {"name": "OTHER"}]
    result = Injected(workload(container(env=env)), variables={"CONSUL_HTTP_ADDR": "$(CONSUL)"})
    assert result.agent["env"][-3:] == [*env[:2], {"name": "CONSUL_HTTP_ADDR", "value": "$(CONSUL)"}]


def test_the_agent_shares_the_volume_that_holds_consuls_authority():
    mount = {"name": "consul", "mountPath": "/consul"}
    variables = {"DRAIN_CONSUL_SERVICE": "web", "CONSUL_CACERT": "/consul/ca.pem"}
    result = Injected(workload(container(volumeMounts=[mount])), variables=variables)
    assert result.agent["volumeMounts"] == [mount | {"readOnly": True}]


def test_a_setting_survives_a_second_inject_until_it_is_taken_back():
    first = Injected(workload(), variables={"DRAIN_HOLD": "false", "DRAIN_MIN_DELAY": "30s"})
    assert (first.env["DRAIN_HOLD"], first.env["DRAIN_TIMEOUT"]) == ("false", "60s")
    assert kubernetes.inject(first.text, Options(IMAGE)).text == first.text
    taken_back = Options(IMAGE, variables={"DRAIN_HOLD": "", "DRAIN_MIN_DELAY": ""})
    assert read(kubernetes.inject(first.text, taken_back).text) == Injected(workload()).objects


def test_an_exporter_beside_the_app_is_not_taken_for_it():
    result = Injected(workload(container("stats", 9113, "metrics"), container()), service("metrics", "http"))
    assert result.containers["web"]["lifecycle"] == {"preStop": WAIT}


@pytest.mark.parametrize(("name", "label"), [("shop", "web"), ("web", "shop")])
def test_the_container_with_the_name_of_the_workload_or_its_label_is_the_app(name, label):
    two = with_labels(workload(container("etcd", None), container(port=None), name=name), app=label)
    assert "lifecycle" in Injected(two, service(443, app=label), first_install=True).containers["web"]


@pytest.mark.parametrize("target", ["http", 8080])
def test_helms_test_pod_is_left_alone_though_the_service_selects_it(target):
    test = with_labels(
        workload(container("wget", None), kind="Pod", name="test", restartPolicy="Never"), app="web"
    )
    assert Injected(workload(), service(target), test).objects[2] == test


def test_prometheus_is_told_the_port_that_it_scraped():
    scrape = {"prometheus.io/scrape": "true"}
    result = Injected(with_pod_annotations(workload(), scrape), with_annotations(service(), scrape))
    assert result.annotations["prometheus.io/port"] == "8080"
    assert result.objects[1]["metadata"]["annotations"]["prometheus.io/port"] == "8080"


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({"sidecar.istio.io/inject": "true"}, {"traffic.sidecar.istio.io/excludeInboundPorts": "7711"}),
        ({"sidecar.istio.io/inject": "false"}, {}),
        (
            {"linkerd.io/inject": "enabled", "config.linkerd.io/skip-inbound-ports": "25"},
            {"config.linkerd.io/skip-inbound-ports": "25,7711"},
        ),
        *(
            (
                {"consul.hashicorp.com/connect-inject": "true", **port},
                {
                    "consul.hashicorp.com/transparent-proxy-exclude-inbound-ports": "7711",
                    "consul.hashicorp.com/connect-service-port": "http",
                },
            )
            for port in ({}, {"consul.hashicorp.com/connect-service-port": "8080"})
        ),
    ],
)
def test_a_mesh_lets_the_hook_through_and_sends_traffic_to_the_agent(given, added):
    annotations = Injected(with_pod_annotations(workload(), given), service()).annotations
    del annotations["drain-agent/injected"]
    assert annotations == given | added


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
        [word.replace(SIGNAL_FOLDER, str(tmp_path)) for word in command], stdout=subprocess.PIPE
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


@pytest.mark.parametrize(
    ("theirs", "asked", "memory"),
    [
        ({"limits": {"memory": "1Gi"}}, {"memory-request": "512Mi"}, ("512Mi", "512Mi")),
        ({"limits": {"memory": "1Gi"}}, {"memory-request": "0.1Gi"}, ("0.1Gi", "256Mi")),
        ({}, {"memory-limit": "80Mi"}, ("80Mi", "80Mi")),
        ({"limits": {"cpu": 1, "memory": "1Gi"}}, {"memory-request": "128Mi"}, ("128Mi", "128Mi")),
    ],
)
def test_the_agents_request_is_never_above_its_limit(theirs, asked, memory):
    resources = Injected(workload(container(resources=theirs), annotations=asked)).agent["resources"]
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == memory


def test_the_agent_asks_for_nothing_that_the_pod_budgets_as_a_whole():
    budget = {"requests": {"memory": "64Mi"}, "limits": {"memory": "128Mi"}}
    result = Injected(workload(container(resources=budget), resources=budget))
    assert result.agent["resources"] == {"requests": {"cpu": "100m"}}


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
        owned(workload(name="web", kind="ReplicaSet"), "Deployment"),
        owned(workload(name="web", kind="Pod"), "ReplicaSet"),
        workload(name="node", hostNetwork=True),
        service(name="node", app="node"),
    ]
    result = Injected(workload(), service(), *others)
    assert result.objects[2:] == others
    assert result.notes.count("is left as it is") == 5


def test_a_headless_service_beside_an_ordinary_one_is_pointed_out():
    result = Injected(workload(kind="StatefulSet"), service(), service(8080, name="peers", clusterIP="None"))
    assert result.objects[2] == service(8080, name="peers", clusterIP="None")
    assert "headless Service peers" in result.notes


def test_an_app_that_no_pod_has_is_refused():
    assert "--app names none of its containers (web)" in refusal(workload(), app="wbe")
