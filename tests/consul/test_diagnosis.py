import pytest

from agent.tools.validate.consul import diagnose
from tests.support.faults import FaultyProxy, answer
from tests.support.net import free_port

WRITE, READ_NODES = 'service "web" { policy = "write" }\n', 'node_prefix "" { policy = "read" }\n'


@pytest.fixture
def failures(options_for):
    async def run(env, **settings):
        findings = await diagnose(options_for(env, **settings))
        assert all(finding.mark != "FAIL" or finding.fix for finding in findings)
        return [finding.subject for finding in findings if finding.mark == "FAIL"]

    return run


async def test_each_missing_permission_is_found_without_a_write(start_consul, failures):
    consul = start_consul(acl=True)
    expected = {
        consul.create_token(WRITE + READ_NODES): [],
        consul.create_token(WRITE): ["Consul catalog"],
        consul.create_token(READ_NODES): ["Consul service web"],
        "": ["Consul service web", "Consul catalog"],
        "unknown": ["Consul token"],
    }
    with FaultyProxy(consul.port) as proxy:
        for token, subjects in expected.items():
            assert await failures(proxy.env | {"CONSUL_HTTP_TOKEN": token}, CONSUL_SERVICE="web") == subjects
    assert proxy.seen("^(?!GET|POST /v1/internal/acl/authorize)") == []


async def test_nomads_services_are_looked_for(consul, failures, options_for):
    env = consul.env | {"NOMAD_ALLOC_ID": "alloc"}
    assert await failures(env) == ["Nomad's services"]
    consul.register_as_nomad("alloc", "web", proxy=True)
    assert await failures(env) == []
    assert "found web, web-sidecar-proxy" in [finding.detail for finding in await diagnose(options_for(env))]


async def test_it_says_so_where_it_cannot_tell(proxy, options_for):
    proxy.inject(answer(404), "authorize")
    findings = await diagnose(options_for(proxy.env, CONSUL_SERVICE="web"))
    assert [finding.detail.startswith("cannot tell") for finding in findings] == [False, True, True]


async def test_a_consul_that_is_down_or_has_no_leader_is_a_failure(proxy, failures):
    assert await failures({"CONSUL_HTTP_ADDR": f"127.0.0.1:{free_port()}"}, CONSUL_SERVICE="web") == [
        "Consul"
    ]
    proxy.inject(answer(200, '""'), "status/leader")
    assert await failures(proxy.env, CONSUL_SERVICE="web") == ["Consul"]


async def test_with_consul_off_nothing_is_asked(proxy, failures):
    assert await failures(proxy.env) == []
    assert proxy.exchanges == []
