"""Every way of reaching Consul, and what each kind of token can do."""

import base64
import os
import shutil
from pathlib import Path

import pytest
import trustme

from agent.consul.catalog import NODE_HIDDEN
from tests.support.faults import FaultyProxy, Reply, answer
from tests.support.net import free_port, until

POLICY = (Path(__file__).parents[2] / "configs/consul-policy.hcl").read_text()
WRITE_ONLY = 'service "web" { policy = "write" }'
READ_ONLY = 'service_prefix "" { policy = "read" }\nnode_prefix "" { policy = "read" }'
WEB = {"CONSUL_SERVICE": "web", "CONSUL_SERVICE_ID": "web-1"}


@pytest.fixture
def guarded(start_consul):
    return start_consul(acl=True)


@pytest.fixture
async def consul_with(start_consul):
    """Afterwards every connection must close, which over TLS takes the loop a moment."""
    before = set()

    def start(**options):
        consul = start_consul(**options)
        before.update(os.listdir("/proc/self/fd"))
        return consul

    yield start
    await until(lambda: len(os.listdir("/proc/self/fd")) <= len(before), "connections to close")


@pytest.mark.parametrize("way", ["tls", "unix", "ipv6"])
async def test_a_drain_is_confirmed_over(consul_with, discover, offered, withdraw, way):
    consul = consul_with(**{way: True})
    discovery = discover(consul.env, **WEB)
    await offered(discovery)
    assert await withdraw(discovery) == "confirmed"
    await discovery.close(30)
    assert consul.services() == {}


async def test_the_servers_certificate_is_checked_unless_that_is_turned_off(
    consul_with, discover, offered, tmp_path
):
    consul = consul_with(tls=True)
    (folder := tmp_path / "authorities").mkdir()
    shutil.copy(consul.env["CONSUL_CACERT"], folder / "any name")
    for wrong in ({"CONSUL_CACERT": ""}, {"CONSUL_TLS_SERVER_NAME": "another"}):
        refusing = discover(consul.env | wrong, **WEB)
        assert "certificate verify failed" in await until(lambda: refusing.status()["error"])  # noqa: B023
    assert consul.services() == {}
    for right in ({"CONSUL_CAPATH": str(folder)}, {"CONSUL_HTTP_SSL_VERIFY": "0"}):
        discovery = discover(consul.env | {"CONSUL_CACERT": ""} | right, **WEB)
        await offered(discovery)
        await discovery.close(30)


async def test_a_rotated_client_certificate_is_taken_up(consul_with, discover, offered):
    consul = consul_with(tls=True)
    consul.issue_client_certificate(trustme.CA())
    discovery = discover(consul.env, **WEB)
    await until(lambda: discovery.status()["error"])
    assert consul.services() == {}
    consul.issue_client_certificate(consul.authority)
    await offered(discovery)


@pytest.mark.parametrize("mode", ["register", "adopt"])
async def test_the_shipped_policy_is_enough(guarded, discover, offered, withdraw, warnings, mode):
    env = guarded.env | {"CONSUL_HTTP_TOKEN": guarded.create_token(POLICY)}
    if mode == "adopt":
        guarded.register_as_nomad("alloc", "web", proxy=True)
        guarded.register_as_nomad("alloc", "web-drain")
    discovery = discover(env, **WEB) if mode == "register" else discover(env | {"NOMAD_ALLOC_ID": "alloc"})
    for _ in range(2):
        await offered(discovery, 1 if mode == "register" else 3)
        assert await withdraw(discovery) == "confirmed"
        assert guarded.offered("web") == guarded.offered("web", connect=True) == []
        discovery.resume()
    await discovery.close(30)
    assert len(guarded.services()) == (0 if mode == "register" else 3)
    assert warnings() == []


async def test_a_read_only_token_confirms_what_nomad_withdraws(guarded, discover, offered, warnings):
    (service,) = guarded.register_as_nomad("alloc", "web")
    token = guarded.create_token(READ_ONLY)
    discovery = discover(guarded.env | {"CONSUL_HTTP_TOKEN": token, "NOMAD_ALLOC_ID": "alloc"})
    await offered(discovery)
    discovery.withdraw(lambda: None)
    await until(lambda: discovery.requests["maintenance", "denied"] >= 2)
    assert discovery.withdrawal == "pending"
    guarded.deregister(service)
    await until(lambda: discovery.withdrawal == "confirmed")
    (line,) = warnings()
    assert "service:write" in line


async def test_one_service_that_is_denied_does_not_keep_the_other_out(guarded, discover, offered):
    denied = {"PORTS__A__LISTEN": "8081", "PORTS__A__APP_ADDRESS": "3001", "PORTS__A__CONSUL_SERVICE": "api"}
    discovery = discover(guarded.env | {"CONSUL_HTTP_TOKEN": guarded.create_token(POLICY)}, **WEB, **denied)
    await offered(discovery)
    status = discovery.status()
    assert [service["registered"] for service in status["services"]] == [True, False]
    assert status["error"].startswith("register: 403")
    await discovery.close(30)
    assert guarded.services() == {}


async def test_a_rotated_token_file_is_taken_up(guarded, discover, offered, withdraw, tmp_path, warnings):
    file, old = tmp_path / "token", guarded.create_token(POLICY)
    file.write_text(f"{old}\n")
    discovery = discover(guarded.env | {"CONSUL_HTTP_TOKEN_FILE": str(file)}, **WEB)
    await offered(discovery)
    file.unlink()
    discovery.set_ready(False)
    await offered(discovery, 0)
    assert warnings() == []
    file.write_text(guarded.create_token(POLICY))
    guarded.revoke_token(old)
    discovery.set_ready(True)
    await offered(discovery)
    assert await withdraw(discovery) == "confirmed"
    await discovery.close(30)
    assert guarded.services() == {}


async def test_a_token_that_is_replaced_just_before_the_signal_still_withdraws(
    guarded, discover, offered, withdraw, tmp_path
):
    file, old = tmp_path / "token", guarded.create_token(POLICY)
    file.write_text(old)
    discovery = discover(guarded.env | {"CONSUL_HTTP_TOKEN_FILE": str(file)}, **WEB)
    await offered(discovery)
    file.write_text(guarded.create_token(POLICY))
    guarded.revoke_token(old)
    assert await withdraw(discovery) == "confirmed"
    await until(lambda: not guarded.get("/v1/catalog/service/web"))


async def test_a_registration_left_under_a_revoked_token_is_taken_over(guarded, discover, offered):
    old = guarded.create_token(POLICY)
    first = discover(guarded.env | {"CONSUL_HTTP_TOKEN": old}, ready=False, **WEB)
    await until(lambda: first.requests["fail", "ok"])
    guarded.revoke_token(old)
    await first.close(30)
    assert list(guarded.services()) == ["web-1"]
    await offered(discover(guarded.env | {"CONSUL_HTTP_TOKEN": guarded.create_token(POLICY)}, **WEB))


async def test_a_maintenance_left_under_a_revoked_token_is_lifted_from_the_catalog(
    guarded, discover, offered
):
    guarded.register_as_nomad("alloc", "web")
    env, old = guarded.env | {"NOMAD_ALLOC_ID": "alloc"}, guarded.create_token(POLICY)
    first = discover(env | {"CONSUL_HTTP_TOKEN": old})
    await offered(first)
    await first.close(30)
    guarded.revoke_token(old)
    second = discover(env | {"CONSUL_HTTP_TOKEN": guarded.create_token(POLICY)})
    await offered(second)
    await until(lambda: second.repairs == 1)


@pytest.mark.parametrize("rules", [WRITE_ONLY, 'node_prefix "" { policy = "read" }'])
async def test_a_new_token_that_cannot_see_the_instance_confirms_nothing(
    guarded, discover, offered, withdraw, tmp_path, rules
):
    (file := tmp_path / "token").write_text(guarded.create_token(POLICY))
    discovery = discover(guarded.env | {"CONSUL_HTTP_TOKEN_FILE": str(file)}, **WEB)
    await offered(discovery)
    file.write_text(guarded.create_token(rules))
    assert await withdraw(discovery) == "unconfirmed"


async def test_a_token_whose_policy_loses_the_nodes_confirms_nothing(
    guarded, discover, offered, withdraw, warnings
):
    discovery = discover(guarded.env | {"CONSUL_HTTP_TOKEN": guarded.create_token(POLICY)}, **WEB)
    await offered(discovery)
    (policy,) = (each for each in guarded.get("/v1/acl/policies") if each["Name"] != "global-management")
    guarded.put(f"/v1/acl/policy/{policy['ID']}", {"Name": policy["Name"], "Rules": WRITE_ONLY})
    assert await withdraw(discovery) == "unconfirmed"
    assert warnings() == [NODE_HIDDEN]


async def test_secrets_travel_in_headers_and_are_never_printed(proxy, discover, caplog, monkeypatch):
    async def quote_the_request(exchange):
        return Reply(
            502, f"{exchange.headers['x-consul-token']} {exchange.headers['authorization']}".encode()
        )

    proxy.inject(quote_the_request)
    monkeypatch.setitem(os.environ, "CONSUL_HTTP_TOKEN", "not-this-one")
    discovery = discover(proxy.env | {"CONSUL_HTTP_TOKEN": "s3cret", "CONSUL_HTTP_AUTH": "me:pa:ss"}, **WEB)
    assert await until(lambda: discovery.status()["error"]) == "services: 502 [hidden] Basic [hidden]"
    assert [record.fields["error"] for record in caplog.records] == [discovery.status()["error"]]
    first = proxy.exchanges[0]
    assert first.headers["x-consul-token"] == "s3cret"
    assert base64.b64decode(first.headers["authorization"].split()[1]) == b"me:pa:ss"
    assert "s3cret" not in first.target


async def test_the_apps_proxy_variables_are_ignored(consul, discover, offered, monkeypatch):
    with FaultyProxy(free_port()) as web_proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{web_proxy.port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        await offered(discover(consul.env, **WEB))
        assert web_proxy.exchanges == []


async def test_a_path_prefix_namespace_and_partition_are_sent(proxy, discover):
    proxy.inject(answer(200, "{}"))
    scope = {"CONSUL_NAMESPACE": "a&b", "CONSUL_PARTITION": "eu"}
    discover({"CONSUL_HTTP_ADDR": f"http://127.0.0.1:{proxy.port}/consul/"} | scope, **WEB)
    (write, *_) = await until(lambda: proxy.seen("^PUT"))
    assert write.target == "/consul/v1/agent/service/register?ns=a%26b&partition=eu"
