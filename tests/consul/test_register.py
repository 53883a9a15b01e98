"""Register mode against a Consul that works."""

import subprocess
import sys

import pytest

from agent.consul import create_discovery
from tests.support.agent import clean_environment
from tests.support.net import until

WEB = {"CONSUL_SERVICE": "web", "CONSUL_SERVICE_ID": "web-1"}
SECOND_PORT = {
    "PORTS__API__LISTEN": "127.0.0.1:8081",
    "PORTS__API__APP_ADDRESS": "3001",
    "PORTS__API__CONSUL_SERVICE": "api",
}


async def test_the_service_is_offered_only_while_ready(consul, discover, offered):
    discovery = discover(consul.env, ready=False, **WEB, CONSUL_SERVICE_TAGS="a,b", CONSUL_SERVICE_META="k=v")
    await until(lambda: discovery.requests["fail", "ok"])
    assert consul.offered("web") == []
    assert discovery.status() == {
        "mode": "register",
        "services": [{"id": "web-1", "name": "web", "registered": True, "offered": False}],
        "error": None,
    }
    discovery.set_ready(True)
    await offered(discovery)
    (service,) = consul.instances("web")
    assert (service["Address"], service["Port"], service["Tags"]) == ("127.0.0.1", 8080, ["a", "b"])
    assert service["Meta"] == {"k": "v", "drain_agent_admin_port": "7711"}
    discovery.set_ready(False)
    await offered(discovery, 0)
    assert consul.checks()["service:web-1"]["Output"] == "not ready"


async def test_each_drain_is_confirmed_and_each_resume_offers_again(
    consul, discover, offered, withdraw, warnings
):
    discovery = discover(consul.env, **WEB, **SECOND_PORT)
    for _ in range(3):
        await offered(discovery, 2)
        assert (consul.offered("web"), consul.offered("api")) == (["web-1"], ["web-1-api"])
        assert await withdraw(discovery) == "confirmed"
        assert consul.offered("web") == consul.offered("api") == []
        await until(lambda: not consul.services())
        discovery.resume()
    assert (discovery.repairs, warnings()) == (0, [])


async def test_an_instance_that_was_never_offered_is_neither_awaited_nor_confirmed(consul, discover):
    discovery = discover(consul.env, ready=False, **WEB)
    await until(consul.services)
    discovery.withdraw(lambda: None)
    assert discovery.withdrawal == "unconfirmed"
    discovery.set_ready(True)
    await until(lambda: not consul.services())
    assert discovery.withdrawal == "unconfirmed"
    assert not discovery.requests["pass", "ok"]


async def test_closing_without_a_drain_leaves_nothing(consul, discover, offered):
    discovery = discover(consul.env, **WEB, **SECOND_PORT)
    await offered(discovery, 2)
    await discovery.close(30)
    assert consul.services() == {}


async def test_an_agent_that_never_started_leaves_its_twin_registered(consul, discover, offered, options_for):
    await offered(discover(consul.env, **WEB))
    await create_discovery(options_for(consul.env, **WEB)).close(30)
    assert consul.offered("web") == ["web-1"]


async def test_the_same_id_on_another_node_does_not_hold_up_the_withdrawal(
    consul, discover, offered, withdraw
):
    other = {"Node": "another", "Address": "127.0.0.2", "Service": {"ID": "web-1", "Service": "web"}}
    consul.put("/v1/catalog/register", other)
    discovery = discover(consul.env, **WEB)
    await until(lambda: len(consul.offered("web")) == 2)
    await offered(discovery)
    assert await withdraw(discovery) == "confirmed"
    assert [service["Port"] for service in consul.instances("web")] == [0]


async def test_a_neighbour_whose_id_contains_ours_is_left_alone(consul, discover, offered):
    consul.register("web", "web-10")
    discovery = discover(consul.env, **WEB)
    await offered(discovery)
    await discovery.close(30)
    assert list(consul.services()) == ["web-10"]


async def test_an_operators_maintenance_outlasts_a_drain_until_the_operator_lifts_it(
    consul, discover, offered, withdraw
):
    discovery = discover(consul.env, **WEB)
    await offered(discovery)
    consul.set_maintenance("web-1", reason="bad disk")
    await offered(discovery, 0)
    await withdraw(discovery)
    await until(lambda: not consul.services())
    discovery.resume()
    await until(lambda: consul.checks().get("service:web-1", {}).get("Status") == "passing")
    assert consul.maintenance_reason("web-1") == "bad disk"
    consul.set_maintenance("web-1", False)
    await offered(discovery)
    await withdraw(discovery)
    await until(lambda: not consul.services())
    discovery.resume()
    await offered(discovery)


async def test_an_older_definition_is_replaced_and_its_maintenance_kept(consul, discover):
    consul.register("web", "web-1", 9999, Meta={"old": "yes"})
    consul.set_maintenance("web-1", reason="bad disk")
    discovery = discover(consul.env, **WEB)
    await until(lambda: discovery.requests["pass", "ok"])
    service = consul.services()["web-1"]
    assert (service["Port"], list(service["Meta"])) == (8080, ["drain_agent_admin_port"])
    assert consul.maintenance_reason("web-1") == "bad disk"


async def test_an_id_stays_text_in_paths_and_filters(consul, discover, offered, withdraw):
    awkward = 'a "b" or \\"c\\ `d` ?e=#f %2F/é'
    discovery = discover(consul.env, CONSUL_SERVICE="web", CONSUL_SERVICE_ID=awkward)
    await offered(discovery)
    assert consul.offered("web") == [awkward]
    assert await withdraw(discovery) == "confirmed"
    await until(lambda: not consul.services())


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"DRAIN_LISTEN": "8080"}, {"DRAIN_LISTEN": "8081"}),
        ({"DRAIN_LISTEN": "127.0.0.2:8080"}, {"DRAIN_LISTEN": "127.0.0.3:8080"}),
        ({"DRAIN_CONSUL_SERVICE_ADDRESS": "10.0.0.1"}, {"DRAIN_CONSUL_SERVICE_ADDRESS": "10.0.0.2"}),
        ({"NOMAD_ALLOC_ID": "a"}, {"NOMAD_ALLOC_ID": "b"}),
    ],
)
def test_the_default_id_is_stable_and_differs_between_replicas(options_for, one, other):
    first, again, second = (
        options_for(env, LISTEN="8080", CONSUL_SERVICE="web").services[0].id for env in (one, one, other)
    )
    assert first == again != second


def test_in_transparent_mode_the_apps_port_is_registered(options_for):
    (service,) = options_for({}, LISTEN="127.0.0.1:7710", TRANSPARENT="true", **WEB).services
    assert (service.address, service.port) == ("", 3000)


def test_with_consul_off_its_libraries_are_not_imported():
    script = (
        "import sys; from agent.consul import create_discovery;"
        "from agent.config.settings import load_settings;"
        "from agent.consul.options import consul_options;"
        "off = create_discovery(consul_options(load_settings()));"
        "print(off.withdrawal, off.status()['mode'], {'consul', 'requests'} & set(sys.modules))"
    )
    env = clean_environment() | {"DRAIN_LISTEN": "8080", "DRAIN_APP_ADDRESS": "3000"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "none off set()\n"
