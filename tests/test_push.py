import base64
import os
import socket
import threading

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from agent.admin.push import push_report
from agent.config.settings import load_settings
from agent.lifecycle.report import Problem
from tests.support.net import free_port
from tests.support.prometheus import Pushgateway


@pytest.fixture
def push(monkeypatch):
    async def push(url, outcome="clean", withdrawal="confirmed", seconds=6.5, **env):
        required = {"DRAIN_LISTEN": "8080", "DRAIN_APP_ADDRESS": "3000", "DRAIN_PUSHGATEWAY_URL": url}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", required | env)
            settings = load_settings()
        report = {
            "outcome": outcome,
            "withdrawal": withdrawal,
            "duration_seconds": seconds,
            "undelivered_messages": 0,
            "problems": ["app_stopped_first"] if outcome == "forced" else [],
            "bypassed_connections": 2,
            "handed_over": 3,
            "unsure": 0,
            "connections": {"http1": {"graceful": 3, "forced": int(outcome == "forced")}},
        }
        await push_report(settings, report)

    return push


@pytest.fixture
def gateway(tmp_path):
    with Pushgateway(tmp_path) as gateway:
        yield gateway


async def test_many_instances_leave_one_group_a_result_and_clean_drains_hide_no_bad_one(push, gateway):
    await push(gateway.url, outcome="forced", seconds=20)
    await push(gateway.url, withdrawal="unconfirmed", seconds=8)
    for number in range(5):
        await push(gateway.url, seconds=number, NOMAD_ALLOC_ID=f"alloc-{number}")
    durations = [
        group["drain_agent_final_duration_seconds"]["metrics"][0] for group in gateway.api("metrics")
    ]
    assert sorted((d["labels"]["outcome"], d["labels"]["withdrawal"], d["value"]) for d in durations) == [
        ("clean", "confirmed", "4"),
        ("clean", "unconfirmed", "8"),
        ("forced", "confirmed", "20"),
    ]


@pytest.mark.parametrize(
    ("path", "env", "labels"),
    [
        ("/", {"NOMAD_JOB_NAME": "job", "DRAIN_CONSUL_SERVICE": "web"}, {"app": "web"}),
        ("/metrics", {"NOMAD_JOB_NAME": "job/dispatch-1", "NOMAD_JOB_PARENT_ID": "job"}, {"app": "job"}),
        ("", {"DRAIN_PUSHGATEWAY_APP": 'a/../"é" +?', "NOMAD_JOB_NAME": "job"}, {"app": 'a/../"é" +?'}),
        ("/metrics/job/drain-agent/zone/eu", {}, {"app": "unnamed", "zone": "eu"}),
        ("/metrics/job@base64/YS9i/zone/e%20u", {}, {"app": "unnamed", "job": "a/b", "zone": "e u"}),
        ("", {"DRAIN_PUSHGATEWAY_APP": "my shop"}, {"app": "my shop"}),
    ],
)
async def test_the_group_is_named_after_the_app(push, gateway, path, env, labels):
    await push(gateway.url + path, **env)
    (group,) = gateway.api("metrics")
    assert group["labels"] == {"job": "drain-agent", "outcome": "clean", "withdrawal": "confirmed"} | labels


@pytest.mark.parametrize(("password", "sent"), [("hunter%402", b"me:hunter@2"), ("caf%E9", b"me:caf\xe9")])
async def test_a_password_is_sent_but_not_logged_when_it_is_refused(push, caplog, password, sent):
    received = []

    async def refuse(request):
        received.append(request.headers["Authorization"])
        return web.Response(status=401)

    async with RawTestServer(refuse) as server:
        await push(f"http://me:{password}@127.0.0.1:{server.port}")
    assert received == [f"Basic {base64.b64encode(sent).decode()}"]
    assert [record.fields for record in caplog.records] == [{"error": "it answered 401 Unauthorized"}]


async def test_a_gateway_that_is_down_or_silent_costs_only_a_warning(push, caplog):
    await push(f"127.0.0.1:{free_port()}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        await push(f"127.0.0.1:{silent.getsockname()[1]}")
    refused, unanswered = (record.fields["error"] for record in caplog.records)
    assert "refused" in refused
    assert unanswered == "no answer in 1 s"


async def test_a_stuck_name_lookup_is_left_behind(push, caplog, monkeypatch):
    released, stuck = threading.Event(), []

    def lookup(*_):
        stuck.append(threading.current_thread())
        released.wait(60)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    await push(f"localhost:{free_port()}")
    assert [(thread.is_alive(), thread.daemon) for thread in stuck] == [(True, True)]
    assert caplog.records[0].fields == {"error": "no answer in 1 s"}
    released.set()
    stuck[0].join()


async def test_problems_bypasses_and_handovers_are_pushed_past_the_apps_proxy(push, gateway, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
        await push(gateway.url, outcome="forced")
    (group,) = gateway.api("metrics")
    problems = {
        each["labels"]["problem"]: each["value"] for each in group["drain_agent_final_problem"]["metrics"]
    }
    assert problems == dict.fromkeys(Problem, "0") | {"app_stopped_first": "1"}
    values = [
        group[f"drain_agent_final_{name}"]["metrics"][0]["value"]
        for name in ("bypassed_connections", "handed_over")
    ]
    assert values == ["2", "3"]
