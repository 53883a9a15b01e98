import os
import socket
import types

import pytest

from agent.tools.validate import main
from tests.support.agent import clean_environment
from tests.support.consul import Consul
from tests.support.net import free_port

WRITE = 'service "web" { policy = "write" }\n'
READ = 'service "web" { policy = "read" }\n'
NODES = 'node_prefix "" { policy = "read" }\n'


@pytest.fixture(scope="module")
def consul(tmp_path_factory):
    with Consul(tmp_path_factory.mktemp("validate"), acl=True) as consul:
        yield consul


@pytest.fixture
def validate(monkeypatch, capsys):
    """Runs the command beside an app that accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as app:

        def validate(*arguments, env=None, **settings):
            required = {"LISTEN": f"127.0.0.1:{free_port()}", "APP_ADDRESS": app.getsockname()[1]}
            named = {f"DRAIN_{name}": str(value) for name, value in (required | settings).items()}
            with monkeypatch.context() as patch:
                patch.setattr(os, "environ", clean_environment() | named | (env or {}))
                status = main(list(arguments))
            text = "".join(capsys.readouterr())
            failed = [
                line.removeprefix("FAIL").strip() for line in text.splitlines() if line.startswith("FAIL")
            ]
            return types.SimpleNamespace(status=status, text=text, failed=failed)

        yield validate


def with_token(consul, rules):
    return consul.env | {"CONSUL_HTTP_TOKEN": consul.create_token(rules)}


def test_a_good_setup_passes_and_shows_the_timeline_and_the_kill_timeout(validate, tmp_path):
    path = tmp_path / "agent.env"
    path.write_text("DRAIN_TIMEOUT=40.5s\nDRAIN_MIN_DELAY=3s\nDRAIN_STREAM_GRACE=4s\nDRAIN_QUITE=1\n")
    result = validate("--env-file", str(path))
    assert (result.status, result.failed) == (0, [])
    for part in [
        "warn  DRAIN_QUITE",
        " 3s  shedding",
        " 7s  streams",
        " 35.5s  the listeners close",
        " 40.5s  deadline",
        'kill_timeout = "43s"',
        "max_kill_timeout",
    ]:
        assert part in result.text


def test_the_timeline_ends_at_a_short_deadline(validate):
    text = validate(TIMEOUT="8s", STREAM_GRACE="1m").text
    assert " 6s  the listeners close" in text
    assert " 6.5s  the last streams" in text
    assert "start to be ended" not in text
    assert "max_kill_timeout" not in text


def test_an_app_that_does_not_listen_fails_with_what_to_change(validate):
    port = free_port()
    result = validate(APP_ADDRESS=port)
    assert result.status == 1
    assert str(port) in result.failed[0]
    assert "set DRAIN_APP_ADDRESS" in result.text


def test_a_failing_app_check_does_not_show_its_password(validate):
    result = validate(APP_CHECK=f"http://me:hunter2@127.0.0.1:{free_port()}/?key=hunter2")
    assert result.status == 1
    assert "DRAIN_APP_CHECK must" in result.text
    assert "hunter2" not in result.text


def test_the_report_file_is_checked_and_nothing_is_created(validate, tmp_path):
    assert validate(REPORT_FILE=tmp_path / "report.json", CONTROL_DIR=tmp_path / "control").status == 0
    for path in (tmp_path, tmp_path / "absent/report.json"):
        assert validate(REPORT_FILE=path).failed == [f"Report file: {path} cannot be written"]
    assert list(tmp_path.iterdir()) == []


def test_control_characters_in_a_name_are_escaped(validate):
    assert r"DRAIN_\x1b[2J is not a setting" in validate(env={"DRAIN_\x1b[2J": "1"}).text


def test_a_consul_that_is_down_fails(validate):
    result = validate(CONSUL_SERVICE="web", env={"CONSUL_HTTP_ADDR": f"127.0.0.1:{free_port()}"})
    assert result.status == 1
    assert "Check CONSUL_HTTP_ADDR" in result.text


def test_a_sufficient_token_passes_and_consul_is_left_unchanged(validate, consul):
    env = with_token(consul, WRITE + NODES)
    before = consul.services(), consul.checks()
    result = validate(CONSUL_SERVICE="web", env=env)
    assert (result.status, result.failed) == (0, [])
    assert "2s later if Consul lags" in result.text
    assert env["CONSUL_HTTP_TOKEN"] not in result.text
    assert (consul.services(), consul.checks()) == before


@pytest.mark.parametrize(("rules", "missing"), [(WRITE, NODES), (READ + NODES, WRITE)])
def test_a_token_that_lacks_a_rule_fails_with_that_rule(validate, consul, rules, missing):
    result = validate(CONSUL_SERVICE="web", env=with_token(consul, rules))
    assert (result.status, len(result.failed)) == (1, 1)
    assert missing in result.text


def test_an_unknown_token_fails(validate, consul):
    result = validate(CONSUL_SERVICE="web", env=consul.env | {"CONSUL_HTTP_TOKEN": "hunter2"})
    assert result.status == 1
    assert "to a valid token" in result.text
    assert "hunter2" not in result.text


def test_under_nomad_it_fails_until_the_allocations_service_is_found(validate, consul):
    env = with_token(consul, WRITE + NODES) | {"NOMAD_ALLOC_ID": "a1"}
    assert [line.partition(":")[0] for line in validate(env=env).failed] == ["Nomad's services"]
    consul.register("web", "_nomad-task-a1-group-web-web-http")
    result = validate(env=env)
    assert result.status == 0
    assert "Nomad's services: found web" in result.text
    assert consul.offered("web") == ["_nomad-task-a1-group-web-web-http"]
