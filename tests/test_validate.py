import contextlib
import http.server
import os
import signal
import socket
import ssl
import subprocess
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc
import pytest
import trustme

from agent.tools.validate.command import main
from tests.support.agent import COMMAND, clean_environment
from tests.support.consul import Consul
from tests.support.gunicorn import gunicorn_command
from tests.support.net import accepts, free_port, wait_until

WRITE = 'service "web" { policy = "write" }\n'
READ = 'service "web" { policy = "read" }\n'
NODES = 'node_prefix "" { policy = "read" }\n'


@pytest.fixture(scope="module")
def consul(tmp_path_factory):
    with Consul(tmp_path_factory.mktemp("validate"), acl=True) as consul:
        yield consul


class App(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response(503 if self.path == "/down" else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), App) as server:
        server.paths, server.handle_error = [], lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def app():
    with serving() as server:
        yield server


@pytest.fixture
def validate(monkeypatch, capsys, app):
    """Runs the command beside an app that answers."""

    def validate(*arguments, env=None, **settings):
        usual = {
            "LISTEN": f"127.0.0.1:{free_port()}",
            "APP_ADDRESS": app.server_port,
            "APP_CHECK_TIMEOUT": 20,
        }
        named = {f"DRAIN_{name}": str(value) for name, value in (usual | settings).items()}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", clean_environment() | named | (env or {}))
            status = main(list(arguments))
        text = "".join(capsys.readouterr())
        failed, warned = (
            [line[6:] for line in text.splitlines() if line.startswith(mark)] for mark in ("FAIL", "warn")
        )
        return types.SimpleNamespace(status=status, text=text, failed=failed, warned=warned)

    return validate


@pytest.fixture
def certificate(tmp_path):
    """Writes a certificate with its key, and returns the settings that name them."""

    def certificate(first_day=-1, last_day=90):
        start, end = (datetime.now(UTC) + timedelta(days=day) for day in (first_day, last_day))
        leaf = trustme.CA().issue_cert("localhost", not_before=start, not_after=end)
        leaf.private_key_and_cert_chain_pem.write_to_path(path := tmp_path / "tls.pem")
        return {"TLS_CERT": path, "TLS_KEY": path}

    return certificate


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


@pytest.mark.parametrize(
    ("env", "shown"),
    [
        ({}, ["Nomad", "Kubernetes"]),
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, ["Kubernetes"]),
        ({"NOMAD_ALLOC_ID": "a1"}, ["Nomad"]),
    ],
)
def test_the_kill_timeout_is_shown_for_the_platform_that_it_runs_on(validate, env, shown):
    advice = validate(env=env, CONSUL_MODE="off").text.partition("The kill timeout")[2]
    assert [name for name in ("Nomad", "Kubernetes") if name in advice] == shown
    assert ("inject and the controller set this" in advice) == ("Kubernetes" in shown)


def test_the_timeline_ends_at_a_short_deadline(validate):
    text = validate(TIMEOUT="8s", STREAM_GRACE="1m").text
    assert " 6s  the listeners close" in text
    assert " 6.5s  the last streams" in text
    assert "start to be ended" not in text
    assert "max_kill_timeout" not in text


def test_the_timeline_follows_the_hand_over_the_hold_and_an_automatic_grace(validate):
    usual = validate().text
    assert " 15s  hand-over" in usual
    assert "restarts" not in usual
    assert "hand" not in validate(HANDOVER="off").text
    text = validate(HANDOVER="2s", HOLD="12s", STREAM_GRACE="auto").text
    for part in [" 7s  hand-over", " 12s  the hold runs out", " 6s  streams older than 20s"]:
        assert part in text


def test_an_app_that_does_not_listen_fails_with_what_to_change(validate):
    port = free_port()
    result = validate(APP_ADDRESS=port)
    assert result.status == 1
    assert str(port) in result.failed[0]
    assert "set DRAIN_APP_ADDRESS" in result.text


def test_a_real_request_is_sent_and_a_check_that_only_connects_gets_a_warning(validate, app):
    result = validate()
    assert (result.status, app.paths) == (0, ["/"])
    assert "answers a GET with 200" in result.text
    assert ["TCP connect" in line for line in result.warned] == [True]
    assert validate(APP_CHECK="/up").warned == []
    assert validate(env={"POD_NAME": "web-1"}).warned == []
    assert validate(env={"NOMAD_ALLOC_ID": "a1"}, CONSUL_MODE="off").warned == []
    assert validate(APP_CHECK="/down").failed == ["App check: DRAIN_APP_CHECK answered 503"]


def test_an_opaque_port_is_sent_no_request(validate, app):
    assert (validate(PROTOCOL="tcp").status, app.paths) == (0, [])


def test_an_app_that_accepts_and_never_answers_gets_a_warning(validate):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = validate(APP_ADDRESS=silent.getsockname()[1], APP_CHECK_TIMEOUT="200ms")
    assert (result.status, result.warned[0]) == (0, "App on port main: gave no HTTP answer within 0.2s")


def test_an_app_that_cannot_read_the_proxy_header_is_named(validate):
    assert "cannot read the PROXY header" in validate(SEND_PROXY_PROTOCOL="true").warned[0]


@pytest.fixture
def grpc_port():
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield port
        server.stop(0).wait()


def test_a_grpc_server_is_asked_in_http2(validate, grpc_port):
    assert "ok    App on port main: speaks HTTP/2" in validate(APP_ADDRESS=grpc_port).text
    assert "cannot read the PROXY" in validate(APP_ADDRESS=grpc_port, SEND_PROXY_PROTOCOL=1).warned[0]


def test_clients_must_be_offered_what_the_app_speaks(validate, certificate, grpc_port):
    tls = certificate()
    assert validate(**tls).failed == validate(APP_ADDRESS=grpc_port, TLS_ALPN="h2", **tls).failed == []
    assert "does not speak HTTP/2" in validate(TLS_ALPN="h2,http/1.1", **tls).failed[0]
    assert "speaks only HTTP/2" in validate(APP_ADDRESS=grpc_port, **tls).failed[0]
    assert "speaks only HTTP/2" in validate(APP_ADDRESS=grpc_port, TLS_ALPN="h2,http/1.1", **tls).warned[0]


def test_tls_that_does_not_fit_the_app_is_named(validate, certificate, start_process):
    tls, port = certificate(), free_port()
    start_process(gunicorn_command(f"127.0.0.1:{port}", "--certfile", tls["TLS_CERT"]))
    wait_until(lambda: accepts(port))
    passed_through = validate(APP_ADDRESS=port)
    assert passed_through.status == 0
    assert "speaks TLS, which the agent does not terminate" in passed_through.warned[0]
    assert "Set DRAIN_APP_TLS=true" in validate(APP_ADDRESS=port, **tls).text
    fitting = validate(APP_ADDRESS=port, APP_TLS="true", APP_CHECK="/", **tls)
    assert (fitting.failed, fitting.warned) == ([], [])
    assert validate(APP_TLS="true", **tls).failed == ["App on port main: does not speak TLS"]


def test_an_app_that_wants_a_client_certificate_cannot_be_behind_the_agents_tls(validate, certificate):
    tls, context = certificate(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls["TLS_CERT"])
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_2
    with serving(context) as app:
        assert "speaks TLS" in validate(APP_ADDRESS=app.server_port).warned[0]
        assert "refuses the agent" in validate(APP_ADDRESS=app.server_port, APP_TLS=1, **tls).failed[0]


@pytest.mark.parametrize(
    ("days", "mark", "words"),
    [
        ((-1, 90), "ok", "expires at"),
        ((-0.1, 1), "ok", "expires at"),
        ((-80, 10), "warn", "expires soon"),
        ((-90, -1), "FAIL", "expired at"),
        ((1, 90), "FAIL", "not valid before"),
    ],
)
def test_a_certificates_dates_are_judged(validate, certificate, days, mark, words):
    (line,) = [
        line for line in validate(**certificate(*days)).text.splitlines() if line[6:].startswith("Certif")
    ]
    assert (line.split()[0], words in line) == (mark, True)


def test_expired_client_authorities_fail(validate, certificate, tmp_path):
    (tmp_path / "authorities").write_bytes(Path(certificate(-90, -1)["TLS_CERT"]).read_bytes())
    (failed,) = validate(**certificate(-1, 90), TLS_CLIENT_CA=tmp_path / "authorities").failed
    assert "authorities expired at" in failed


def test_a_reader_that_has_gone_causes_no_traceback(app):
    settings = {"DRAIN_LISTEN": str(free_port()), "DRAIN_APP_ADDRESS": str(app.server_port)}
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as output:
        done = subprocess.run(
            [COMMAND, "validate"], env=clean_environment() | settings, stdout=output, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_listener_that_makes_remote_clients_look_local_gets_a_warning(validate):
    assert "Set DRAIN_APP_SOURCE=local" in validate(LISTEN=free_port()).warned[0]


@pytest.fixture
def start_trial(start_process):
    """Runs `validate -- COMMAND` as a process, since it reaps every child."""

    def start_trial(port, *command, **settings):
        settings = {"LISTEN": f"127.0.0.1:{free_port()}", "APP_ADDRESS": port} | settings
        env = clean_environment() | {f"DRAIN_{name}": str(value) for name, value in settings.items()}
        return start_process([COMMAND, "validate", "--", *command], env=env)

    return start_trial


def test_with_a_command_it_starts_the_app_checks_it_and_stops_it(start_trial):
    port = free_port()
    command = gunicorn_command(f"127.0.0.1:{port}", "--proxy-protocol=v1")
    trial = start_trial(port, *command, APP_CHECK="/", APP_CHECK_TIMEOUT=20, SEND_PROXY_PROTOCOL="true")
    assert trial.wait() == 0
    for part in ["App start: healthy", "answers a GET with 200", "App stop: exited with status 0"]:
        assert part in trial.output
    assert not accepts(port)


def test_a_command_that_exits_fails_with_its_status(start_trial):
    trial = start_trial(free_port(), "sh", "-c", "exit 7")
    assert trial.wait() == 1
    assert "FAIL  App start: it exited with status 7" in trial.output


def test_a_command_is_not_run_if_it_is_missing_or_its_port_is_taken(validate, tmp_path):
    assert "already listens" in validate("--", "touch", str(tmp_path / "ran")).failed[0]
    assert not (tmp_path / "ran").exists()
    assert "cannot run 'no-such-app'" in validate("--", "no-such-app", APP_ADDRESS=free_port()).failed[0]


def test_an_interrupted_trial_leaves_no_app_behind_even_if_it_ignores_its_stop_signal(start_trial):
    script = 'trap "" TERM; echo "pid $$."; exec sleep 60'
    trial = start_trial(free_port(), "sh", "-c", script, TIMEOUT="200ms", MIN_DELAY=0)
    wait_until(lambda: trial.output.endswith(".\n"))
    pid = int(trial.output.split()[1].rstrip("."))
    trial.signal()
    assert trial.wait() == 128 + signal.SIGTERM
    assert not os.path.exists(f"/proc/{pid}")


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
