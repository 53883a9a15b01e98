"""The real agent, as a process, with a real app and a Consul that misbehaves."""

import signal
import time

import pytest

from agent.consul.client import CHECK_TTL
from tests.support import app
from tests.support.faults import Hold, Lag, answer, applied_then, hang, reset
from tests.support.load import GOING_AWAY, Load
from tests.support.net import accepts, free_port, wait_until
from tests.support.process import Process

WEB = {"CONSUL_SERVICE": "web"}


def start_app(folder, port, **options):
    process = Process(app.command(port, name="app", **options), folder / "app.log")
    wait_until(lambda: accepts(port))
    return process


@pytest.fixture(scope="module")
def app_port(tmp_path_factory):
    with start_app(tmp_path_factory.mktemp("app"), port := free_port()):
        yield port


def services(agent, key):
    return [service[key] for service in agent.status.get("consul", {}).get("services", [])]


def seen_offered(agent):
    wait_until(lambda: (offers := services(agent, "offered")) and all(offers), "the agent to be offered")
    return agent


def stop(agent):
    agent.signal()
    assert agent.wait() == 0
    return agent.report


def consul_warnings(agent):
    return [line["message"] for line in agent.logs if line["level"] == "warning" and "consul" in line]


def test_nobody_is_told_to_leave_while_the_catalog_still_offers_the_instance(proxy, start_agent, app_port):
    proxy.inject(lag := Lag(), "health/service")
    agent = seen_offered(start_agent(app_port, env=proxy.env, MIN_DELAY="1.5s", **WEB))
    with Load(agent.port, posts=0, websockets=3) as load:
        load.wait_on("app")
        lag.freeze()
        agent.signal()
        time.sleep(2)  # the lag itself, which outlasts the minimum delay
        assert (agent.phase, load.closes) == ("withdrawing", [])
        lag.thaw()
        wait_until(lambda: load.close_codes[GOING_AWAY] >= 3)
    assert agent.wait() == 0
    assert agent.report["withdrawal"] == "confirmed"


def test_lost_replies_and_a_restart_of_consul_leave_one_registration_and_then_none(
    consul, proxy, start_agent, app_port
):
    for write in ("service/register", "service/deregister"):
        proxy.inject(answer(429), write, times=1)
        proxy.inject(applied_then(answer(504)), write)
    proxy.inject(reset, "health/service", times=2)
    agent = seen_offered(start_agent(app_port, env=proxy.env, MIN_DELAY="1s", **WEB))
    consul.restart(keep_index=True)
    wait_until(lambda: agent.metric("consul_repairs_total") == 1 and consul.offered("web"))
    assert list(consul.services()) == services(agent, "id")
    assert agent.metric("consul_requests_total", operation="register", result="error") >= 3
    proxy.reset_connections()
    assert stop(agent)["withdrawal"] == "confirmed"
    assert consul.services() == {}


@pytest.mark.parametrize("when", ["start", "shutdown"])
@pytest.mark.parametrize("fault", ["down", "hung", "403"])
def test_traffic_and_the_drain_go_on_without_consul(consul, proxy, start_agent, app_port, fault, when):
    def break_consul():
        if fault == "down":
            consul.stop()
        else:
            proxy.inject(hang if fault == "hung" else answer(403, "ACL not found"))

    if when == "start":
        break_consul()
    env = (consul if fault == "down" else proxy).env | {"CONSUL_HTTP_TOKEN": "s3cret"}
    agent = start_agent(app_port, env=env, LOG_LEVEL="debug", **WEB).wait_phase("serving")
    with Load(agent.port, posts=2, pause=0.02) as load:
        if when == "start":
            wait_until(lambda: agent.status["consul"]["error"])
        else:
            seen_offered(agent)
            break_consul()
        answered = len(load.answered["post"])
        wait_until(lambda: len(load.answered["post"]) > answered + 4)
        assert agent.ready
        agent.signal()
    assert agent.wait() == 0
    assert not load.losses
    assert (agent.report["outcome"], agent.report["withdrawal"]) == ("clean", "unconfirmed")
    (warning,) = consul_warnings(agent)
    assert ("denies access" if fault == "403" else "is unavailable") in warning
    assert "s3cret" not in agent.output


def test_one_of_two_services_that_is_missing_or_vanishes_is_shown_and_repaired(
    consul, proxy, start_agent, app_port
):
    async def drop_the_second(exchange):
        return await (answer(200)(exchange) if b'"api"' in exchange.body else exchange.forward())

    rule = proxy.inject(drop_the_second, "service/register")
    second = {"LISTEN": f"127.0.0.1:{free_port()}", "APP_ADDRESS": app_port, "CONSUL_SERVICE": "api"}
    agent = start_agent(app_port, env=proxy.env, **WEB, **{f"PORTS__API__{k}": v for k, v in second.items()})
    wait_until(lambda: services(agent, "offered") == [True, False] and agent.status["consul"]["error"])
    assert services(agent, "registered") == [True, False]
    assert agent.metric("consul_service_registered") == 1
    rule.end()
    seen_offered(agent)
    assert (agent.metric("consul_service_registered"), agent.metric("consul_repairs_total")) == (2, 1)
    consul.deregister(*consul.offered("api"))
    wait_until(lambda: agent.metric("consul_repairs_total") == 2 and consul.offered("api"), timeout=10)


def test_a_killed_agent_expires_and_its_successor_makes_no_duplicate(consul, start_agent, app_port):
    first = seen_offered(start_agent(app_port, env=consul.env, **WEB))
    before = consul.offered("web")
    first.signal(signal.SIGKILL)
    wait_until(lambda: not consul.offered("web"), timeout=CHECK_TTL + 5)
    seen_offered(start_agent(app_port, env=consul.env, port=first.port, **WEB))
    assert list(consul.services()) == consul.offered("web") == before


def test_a_signal_while_the_registration_is_in_flight_leaves_nothing(consul, proxy, start_agent, app_port):
    rule = proxy.inject(hold := Hold(), "service/register")
    agent = start_agent(app_port, env=proxy.env, MIN_DELAY="1s", **WEB).wait_phase("serving")
    wait_until(lambda: rule.hits)
    agent.signal()
    agent.wait_phase("withdrawing", "shedding")
    hold.release()
    assert agent.wait() == 0
    assert hold.delivered
    assert (consul.services(), agent.report["withdrawal"]) == ({}, "unconfirmed")


def test_a_token_that_cannot_read_nodes_is_never_told_confirmed(start_consul, start_agent, app_port):
    consul = start_consul(acl=True)
    token = consul.create_token('service "web" { policy = "write" }')
    agent = start_agent(app_port, env=consul.env | {"CONSUL_HTTP_TOKEN": token}, **WEB)
    wait_until(lambda: consul.offered("web") and consul_warnings(agent))
    assert stop(agent)["withdrawal"] == "unconfirmed"
    assert consul.services() == {}
    (warning,) = consul_warnings(agent)
    assert "node:read" in warning


def test_an_app_that_keeps_dying_before_its_healthy_time_is_never_offered(proxy, start_agent, tmp_path):
    port = free_port()
    agent = start_agent(port, env=proxy.env, MIN_HEALTHY_TIME="5s", **WEB)
    wait_until(lambda: services(agent, "registered") == [True])
    for failed_starts in (1, 2):
        with start_app(tmp_path, port):
            wait_until(lambda: agent.status["app_up"])
        wait_until(lambda: agent.metric("app_failed_starts_total") == failed_starts)  # noqa: B023
    assert proxy.seen("check/fail")
    assert not proxy.seen("check/pass")


def test_an_app_that_dies_leaves_consul_and_returns_with_it(consul, start_agent, tmp_path):
    with start_app(tmp_path, port := free_port()):
        agent = seen_offered(start_agent(port, env=consul.env, **WEB))
    wait_until(lambda: not consul.offered("web"), timeout=CHECK_TTL / 2)
    assert not agent.ready
    with start_app(tmp_path, port):
        wait_until(lambda: consul.offered("web"))
        assert agent.ready
