import re
import signal
import socket
import subprocess

import pytest
from hypothesis import HealthCheck, given, strategies
from hypothesis import settings as hypothesis_settings

from agent.base.ports import Address, Port
from agent.base.tls import TlsFiles
from agent.config.consul_variables import VARIABLES as CONSUL_VARIABLES
from agent.config.settings import VARIABLE_NAMES, SettingsError, parse_settings
from agent.config.variables import FIELDS, PORT_FIELDS
from tests.support.agent import COMMAND, clean_environment
from tests.support.manual import section

LOCAL = {"APP_SOURCE": "local"}  # without it there is a warning


def test_two_addresses_are_enough(load):
    settings = load()
    assert settings.all_ports == [Port("main", Address("", 8080), Address("127.0.0.1", 3000), "auto", None)]
    assert (settings.effective_consul_mode, settings.kill_timeout) == ("off", 22)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("LISTEN", ":80", Address("", 80)),
        ("LISTEN", " 'HTTP://0.0.0.0:80/' ", Address("0.0.0.0", 80)),
        ("LISTEN", "[::]:80", Address("::", 80)),
        ("APP_ADDRESS", "app:8080", Address("app", 8080)),
        ("APP_ADDRESS", "0.0.0.0:3000", Address("127.0.0.1", 3000)),
        ("APP_ADDRESS", "unix:/run/app.sock", Address(path="/run/app.sock")),
        ("APP_ADDRESS", "unix:///run/app.sock", Address(path="/run/app.sock")),
        ("PROTOCOL", "TCP", "tcp"),
        ("QUIET", "500ms", 0.5),
        ("QUIET", "1m30s", 90),
        ("QUIET", "1h 2m 3.5s", 3723.5),
        ("QUIET", '" 5 Seconds "', 5),
        ("QUIET", ".5", 0.5),
        ("QUIET", "0", 0),
        ("QUIET", "", 1),
        ("QUIET", '""', 1),
        ("STREAM_GRACE", "0", 0),
        ("STREAM_GRACE", "Off", "off"),
        ("STREAM_GRACE", "Auto", "auto"),
        ("HANDOVER", "", "auto"),
        ("HANDOVER", "off", None),
        ("HANDOVER", "0", 0),
        ("HOLD", "1m", 60),
        ("HOLD", "false", None),
        ("LONG_POLL_PATHS", "/poll, /socket.io/", ["/poll", "/socket.io/"]),
        ("APP_CHECK", "/up?deep=1", "/up?deep=1"),
        ("START_TIMEOUT", "false", None),
        ("MAX_FAILED_STARTS", "3", 3),
        ("MAX_CONNECTIONS", "auto", None),
        ("WS_REPLY_WAIT", "", "auto"),
        ("WS_REPLY_WAIT", "5s", 5),
        ("WS_HANDOVER", "true", True),
        ("STREAM_END", "", "auto"),
        ("STREAM_END", "clean", "clean"),
        ("WS_CLOSE_CODE", "4000", 4000),
        ("STOP_SIGNAL", "quit", signal.SIGQUIT),
        ("STOP_SIGNAL", "SigWinch", signal.SIGWINCH),
        ("STOP_SIGNAL", "2", signal.SIGINT),
        ("SEND_PROXY_PROTOCOL", "Yes", True),
        ("SEND_PROXY_PROTOCOL", "0", False),
        ("CONSUL_MODE", "False", "off"),  # what YAML makes of a bare `off`
        ("LOG_LEVEL", "WARN", "warning"),
        ("APP_CHECK", "localhost:3000/up?deep=1", "http://localhost:3000/up?deep=1"),
        ("PUSHGATEWAY_URL", "HTTPS://u:p%40@gateway/a", "https://u:p%40@gateway/a"),
        ("CONSUL_SERVICE_ADDRESS", "[fd00::1]", "fd00::1"),
        ("CONSUL_SERVICE_TAGS", "a, b c,", ["a", "b c"]),
        ("CONSUL_SERVICE_TAGS", '"a,b", "c"', ["a,b", "c"]),
        ("CONSUL_SERVICE_TAGS", '"["Host(`a`,`b`)", "é"]"', ["Host(`a`,`b`)", "é"]),
        ("CONSUL_SERVICE_META", "team = shop, query=a=b", {"team": "shop", "query": "a=b"}),
        ("CONSUL_SERVICE_META", '{"Version": 1.10, "canary": true}', {"Version": "1.10", "canary": "true"}),
    ],
)
def test_a_value_is_read_as_people_write_it(load, name, text, value):
    assert getattr(load(**{name: text}), name.lower()) == value


BAD_VALUES = {
    "LISTEN": [
        "0",
        "65536",
        "localhost",
        "::1:80",
        "8080:80",
        "https://a:1",
        "unix:/a",
        "a..b:1",
        "999.1.1.1:1",
    ],
    "APP_ADDRESS": ["unix:", "/run/app.sock", "unix:/" + "x" * 107, "app:3000/path", "${NOMAD_PORT_app}"],
    "PROTOCOL": ["http"],
    "QUIET": ["nan", "inf", "-1", "1e3", "1,5", "1m30", "5s5s", "1s1m", "2d", "9" * 400, "5s # why"],
    "TIMEOUT": ["0", "off"],
    "START_TIMEOUT": ["0"],
    "MAX_CONNECTIONS": ["0", "-1", "1.5", "10,000"],
    "WS_CLOSE_CODE": ["999", "1005", "1006", "1015", "2999", "5000"],
    "STOP_SIGNAL": ["KILL", "9", "sigstop", "CHLD", "ABRT", "TSTP", "XFSZ", "SYS", "TRAP", "0", "TERMINATE"],
    "SEND_PROXY_PROTOCOL": ["v2"],
    "HEALTH_PATH": ["healthz", "/a b", "/a?b"],
    "APP_CHECK": ["healthz", "//app/healthz", "/a b", "tcp", "ftp://app", "http://", "http://app:port/"],
    "APP_CHECK_INTERVAL": ["0"],
    "APP_CHECK_FAILURES": ["0", "off"],
    "HOLD": ["0", "true"],
    "HANDOVER": ["soon"],
    "STREAM_END": ["reset"],
    "LONG_POLL_PATHS": ["poll", "/a,b", "/a?b"],
    "APP_SOURCE": ["10.0.0.1"],
    "TLS_ALPN": ["H2", "http/2", "h2 http/1.1", ",", "off"],
    "TLS_CERT": ["-----BEGIN CERTIFICATE-----"],
    "CONTROL_DIR": ["off"],
    "CONSUL_SERVICE": ["two\nlines", "\udcff"],
    "CONSUL_SERVICE_ADDRESS": ["10.0.0.5:80"],
    "CONSUL_SERVICE_TAGS": ["[a, b]", '[["a"]]', '{"a": "b"}', "Host(`a`,`b`)", "[" * 5000],
    "CONSUL_SERVICE_META": [
        "a",
        "a=1,a=2",
        '{"a": 1, "a": 2}',
        "a.b=1",
        "consul-a=1",
        "a=" + "x" * 513,
        "[]",
    ],
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_is_refused_with_its_name_and_an_example(problems, name):
    for text in BAD_VALUES[name]:
        (problem,) = problems(**{name: text})
        assert re.fullmatch(rf"DRAIN_{name}\b.* is not valid: .+ Example: DRAIN_{name}=\S+", problem), text


@hypothesis_settings(
    derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), max_examples=60
)
@given(strategies.text("0159smh.:/[]{}\"',=@%-² \né\udcff", max_size=12))
def test_any_text_is_taken_or_refused_by_name(load, text):
    try:
        assert load(env=dict.fromkeys(VARIABLE_NAMES, text)).all_ports
    except SettingsError as refusal:
        assert all(problem.startswith("DRAIN_") and "Example: " in problem for problem in refusal.problems)


def test_the_examples_in_errors_are_valid(load, monkeypatch):
    monkeypatch.setattr(TlsFiles, "server_context", lambda files: None)  # the examples' files do not exist
    examples = {field.name.upper(): field.metadata["example"] for field in FIELDS.values()}
    assert len(examples) == len(VARIABLE_NAMES)
    assert load(**examples).warnings == []


def test_every_problem_is_told_at_once(problems):
    found = problems(
        "DRAIN_LISTEN=7711\nnonsense here\nDRAIN_QUIET=soon\nDRAIN_TIMEOUT=3\nDRAIN_APP_ADRESS=1\n",
        env={"CONSUL_HTTP_SSL": "perhaps"},
        CONSUL_SERVICE="web",
    )
    expected = [
        "line 2",
        "DRAIN_QUIET='soon'",
        "DRAIN_APP_ADDRESS is required",
        "DRAIN_LISTEN and DRAIN_ADMIN_LISTEN",
        "DRAIN_MIN_DELAY (5s, the default) must be below DRAIN_TIMEOUT (3s)",
        "CONSUL_HTTP_SSL",
        "DRAIN_APP_ADRESS is not a setting",
    ]
    for part, problem in zip(expected, found, strict=True):
        assert part in problem


def test_a_refused_value_causes_no_second_problem(problems):
    assert len(problems(TIMEOUT="1 minut", MIN_DELAY="30s")) == 1
    assert len(problems(CONSUL_MODE="register", CONSUL_SERVICE="a\tb")) == 1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"APP_ADDRESS": "8080"}, "DRAIN_APP_ADDRESS leads to DRAIN_LISTEN"),
        ({"APP_ADDRESS": "127.0.0.2:8080"}, "leads to DRAIN_LISTEN"),
        ({"APP_ADDRESS": "[::1]:8080"}, "leads to DRAIN_LISTEN"),
        ({"APP_ADDRESS": f"{socket.gethostname()}:8080"}, "leads to DRAIN_LISTEN"),
        ({"LISTEN": "127.0.0.1:80", "APP_ADDRESS": "LocalHost:80"}, "leads to DRAIN_LISTEN"),
        ({"LISTEN": "0.0.0.0:80", "APP_ADDRESS": "[::ffff:127.0.0.1]:80"}, "leads to DRAIN_LISTEN"),
        ({"LISTEN": "web:80", "APP_ADDRESS": "WEB:80"}, "leads to DRAIN_LISTEN"),
        ({"APP_ADDRESS": "7711"}, "leads to DRAIN_ADMIN_LISTEN"),
        ({"APP_CHECK": "http://localhost:7711/readyz"}, "DRAIN_APP_CHECK leads to DRAIN_ADMIN_LISTEN"),
        ({"PORTS__A__LISTEN": "3000", "PORTS__A__APP_ADDRESS": "1"}, "leads to DRAIN_PORTS__A__LISTEN"),
        ({"PORTS__A__LISTEN": "localhost:8080", "PORTS__A__APP_ADDRESS": "1"}, "both use port 8080"),
        ({"PORTS__A__LISTEN": "1"}, "DRAIN_PORTS__A__APP_ADDRESS is required"),
        ({"PORTS__MAIN__LISTEN": "1", "PORTS__MAIN__APP_ADDRESS": "2"}, "first port's name"),
        ({"PORTS__A__LISTEN": "1", "PORTS__a__LISTEN": "2", "PORTS__A__APP_ADDRESS": "3"}, "two values"),
        ({"LISTEN": ""}, "DRAIN_LISTEN is required"),
        ({"TIMEOUT": "9s", "MIN_DELAY": "9s"}, "DRAIN_MIN_DELAY (9s) must be below"),
        ({"START_TIMEOUT": "1s"}, "can never become ready"),
        ({"TLS_KEY": "a"}, "DRAIN_TLS_KEY needs DRAIN_TLS_CERT"),
        ({"TLS_CERT": "a"}, "DRAIN_TLS_CERT needs DRAIN_TLS_KEY"),
        ({"TLS_CLIENT_CA": "a"}, "DRAIN_TLS_CLIENT_CA needs DRAIN_TLS_CERT"),
        ({"APP_TLS": "true"}, "DRAIN_APP_TLS needs DRAIN_TLS_CERT"),
        ({"TRANSPARENT": "true", "APP_ADDRESS": "unix:/a"}, "a TCP port on loopback"),
        ({"TRANSPARENT": "true", "APP_ADDRESS": "app:80"}, "a TCP port on loopback"),
        ({"TRANSPARENT": "1", "PORTS__A__LISTEN": "1", "PORTS__A__APP_ADDRESS": "3000"}, "one listener only"),
        ({"CONSUL_MODE": "register"}, "Example: DRAIN_CONSUL_SERVICE=web"),
        ({"CONSUL_MODE": "adopt"}, "needs NOMAD_ALLOC_ID"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(problems, settings, expected):
    (problem,) = problems(**settings)
    assert expected in problem


@pytest.mark.parametrize(
    ("listen", "app"), [("127.0.0.2:80", "127.0.0.1:80"), ("0.0.0.0:80", "[::1]:80"), ("80", "app:80")]
)
def test_the_app_may_have_the_same_port_on_another_address(load, listen, app):
    assert str(load(LISTEN=listen, APP_ADDRESS=app).all_ports[0].app_address) == app


def test_named_ports_follow_the_main_one_or_stand_alone(load):
    named = {
        "PORTS__db_1__LISTEN": "5432",
        "PORTS__DB_1__APP_ADDRESS": "unix:/db",
        "PORTS__DB_1__PROTOCOL": "Tcp",
        "PORTS__DB_1__CONSUL_SERVICE": "db",
    }
    port = Port("db_1", Address("", 5432), Address(path="/db"), "tcp", "db")
    assert load(**named).all_ports == [load().all_ports[0], port]
    alone = load("", **named)
    assert (alone.all_ports, alone.effective_consul_mode) == ([port], "register")


@pytest.mark.parametrize(
    ("settings", "mode"),
    [({}, "adopt"), ({"CONSUL_SERVICE": "web"}, "register"), ({"CONSUL_MODE": "off"}, "off")],
)
def test_the_consul_mode_under_nomad(load, settings, mode):
    assert load(env={"NOMAD_ALLOC_ID": "a1"}, **settings).effective_consul_mode == mode


def test_consuls_variables_matter_only_when_consul_is_used(load):
    assert load(env={"CONSUL_HTTP_ADDR": "ftp://x"}).effective_consul_mode == "off"
    assert (
        load("CONSUL_HTTP_ADDR=consul:1", LISTEN="8080", APP_ADDRESS="3000", CONSUL_SERVICE="web").consul.port
        == 1
    )


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("DRAIN_TIMOUT", "DRAIN_TIMEOUT"),
        ("drain_timeout", "DRAIN_TIMEOUT"),
        ("DRAIN_ADMIN_PORT", "DRAIN_ADMIN_LISTEN"),
        ("DRAIN_PORTS_GRPC_LISTEN", "DRAIN_PORTS__GRPC__LISTEN"),
        ("DRAIN_PORTS__GRPC__PROTO", "DRAIN_PORTS__GRPC__PROTOCOL"),
        ("DRAIN_CONSUL_SERVICE_META__TEAM", "DRAIN_CONSUL_SERVICE_META"),
        ("DRAIN_CONSUL_TOKEN", "CONSUL_HTTP_TOKEN"),
    ],
)
def test_an_unknown_variable_gets_a_warning_with_the_nearest_name(load, name, nearest):
    assert load(env={name: "9"}, **LOCAL).warnings == [
        f"{name} is not a setting and is ignored. The nearest is {nearest}."
    ]


@pytest.mark.parametrize("service", ["DRAIN", "DRAIN_AGENT", "DRAIN_PORTS", "DRAIN_PORTS__A", "DRAIN_CONSUL"])
def test_kubernetes_service_links_change_nothing(load, service):
    links = {
        "SERVICE_HOST": "10.96.0.7",
        "SERVICE_PORT": "80",
        "SERVICE_PORT_DRAIN_ADMIN": "80",
        "PORT": "tcp://10.96.0.7:80",
        "PORT_80_TCP": "tcp://10.96.0.7:80",
        "PORT_80_TCP_PROTO": "tcp",
        "PORT_80_TCP_PORT": "80",
        "PORT_80_TCP_ADDR": "10.96.0.7",
    }
    assert load(env={f"{service}_{name}": value for name, value in links.items()}) == load()


def test_a_registration_that_will_surprise_gets_a_warning(load):
    assert "ignored: DRAIN_CONSUL_SERVICE_TAGS" in load(CONSUL_SERVICE_TAGS="a").warnings[0]
    assert "DNS" in load(CONSUL_SERVICE="web.").warnings[0]


@pytest.mark.parametrize(
    ("settings", "warned"),
    [
        ({}, True),
        ({"LISTEN": "10.0.0.5:80", "APP_ADDRESS": "localhost:3000"}, True),
        ({"LISTEN": "127.0.0.1:80", "PORTS__A__LISTEN": "81", "PORTS__A__APP_ADDRESS": "[::1]:1"}, True),
        ({"LISTEN": "127.0.0.2:80"}, False),
        ({"LISTEN": "[::1]:80"}, False),
        ({"APP_ADDRESS": "app:3000"}, False),
        ({"APP_ADDRESS": "unix:/run/app.sock"}, False),
        ({"APP_SOURCE": "local"}, False),
        ({"APP_SOURCE": "loopback"}, False),
        ({"TRANSPARENT": "true"}, False),
        ({"SEND_PROXY_PROTOCOL": "true"}, False),
    ],
)
def test_a_warning_says_when_remote_clients_would_look_local(load, settings, warned):
    assert ["DRAIN_APP_SOURCE=local" in warning for warning in load(**settings).warnings] == [True] * warned


def test_only_the_given_variables_are_read(load, monkeypatch):
    monkeypatch.setenv("DRAIN_QUIET", "9")
    assert load().quiet == 1


def test_parsing_does_not_look_at_this_machine(problems):
    elsewhere = {
        "DRAIN_LISTEN": "8080",
        "DRAIN_APP_ADDRESS": f"{socket.gethostname()}:8080",
        "DRAIN_TLS_CERT": "/absent/tls.crt",
        "DRAIN_TLS_KEY": "/absent/tls.key",
        "DRAIN_CONSUL_SERVICE": "web",
        "CONSUL_HTTP_SSL": "true",
        "CONSUL_CACERT": "/absent/ca.crt",
        "CONSUL_HTTP_TOKEN_FILE": "/absent/token",
    }
    assert parse_settings(elsewhere).tls_cert == "/absent/tls.crt"
    assert len(problems(env=elsewhere)) == 4


def test_secrets_are_never_shown(load, problems):
    url = "http://user:hunter2@host"
    refused = problems(
        "DRAIN_LISTEN=8080\nCONSUL_HTTP_TOKEN hunter2\nCONSUL_HTTP_AUTH=hunter2\nCONSUL_HTTP_AUTH=hunter22\n",
        APP_ADDRESS=url,
        APP_CHECK="http://user:hunter2/x@host",
        PUSHGATEWAY_URL="ftp://host/hunter2",
        TOKEN="hunter2",
    )
    assert len(refused) == 6
    taken = load(
        APP_CHECK=url, PUSHGATEWAY_URL=url, CONSUL_SERVICE="web", env={"CONSUL_HTTP_TOKEN": "hunter2"}
    )
    assert "hunter2" not in f"{refused} {taken} {taken!r}"


@pytest.mark.parametrize("command", ["run", "validate"])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], "DRAIN_LISTEN is required"), (["--env-file", "absent.env"], "'absent.env' cannot be read")],
)
def test_bad_settings_end_a_command_with_status_2(tmp_path, command, arguments, expected):
    result = subprocess.run(
        [COMMAND, command, *arguments], env=clean_environment(), cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert expected in result.stderr
    assert "Traceback" not in result.stderr


def test_the_reference_has_every_variable_with_its_default(load):
    rows = re.findall(r"^\| `((?:DRAIN|CONSUL)_\S+)` \|(.*?)\|", section("Settings"), re.M)
    as_for_consul = re.findall(r"`(CONSUL_\w+)`", section("Consul").rpartition("|")[2])
    assert sorted([*dict(rows), *as_for_consul]) == sorted([*VARIABLE_NAMES, *CONSUL_VARIABLES])
    assert sorted(re.findall(r"^\| `DRAIN_(\w+)`", section("Ports"), re.M)) == sorted(PORT_FIELDS)

    shown = {name: match[1] for name, default in rows if (match := re.fullmatch(r" `(.+)` ", default))}
    assert load(env=shown, CONSUL_SERVICE="web") == load(CONSUL_SERVICE="web", APP_SOURCE="loopback")
    have_defaults = {name for name, field in FIELDS.items() if field.default_factory() not in (None, [], {})}
    assert have_defaults <= set(shown)
