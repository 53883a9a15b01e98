"""A transparent agent's drain, death, scale and privileges."""

import contextlib
import http.client
import itertools
import re
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosedOK
from websockets.sync.client import connect as open_websocket

from agent.base.capabilities import Capability
from tests.support.agent import COMMAND, clean_environment
from tests.support.net import wait_until
from tests.support.process import children
from tests.support.programs import require, unavailable
from tests.transparent.networks import CLIENT, POD
from tests.transparent.pod import NGINX, PLAIN, UVICORN, listener_of, next_caller, port_settings

KEPT = 5000
ANSWER = (200, CLIENT[4])


def test_a_drain_says_goodbye_and_late_clients_reach_the_app(pod):
    pod.start_nginx()
    pod.start_uvicorn()
    agent = pod.start_transparent(NGINX, UVICORN, IDLE_GRACE="10s").wait_phase("serving")
    with (
        contextlib.closing(http.client.HTTPConnection("pod")) as kept,
        open_websocket("ws://pod/", sock=pod.connect(UVICORN, 6), open_timeout=30) as websocket,
    ):

        def connection_header():
            kept.request("GET", "/")
            response = kept.getresponse()
            assert (response.status, response.read().decode()) == ANSWER
            return response.headers["Connection"]

        kept.sock = pod.connect(NGINX)
        assert (connection_header(), websocket.recv(30)) == ("keep-alive", CLIENT[6])
        agent.signal()
        wait_until(lambda: connection_header() == "close")
        with pytest.raises(ConnectionClosedOK, match="1001"):
            websocket.recv(30)
    assert agent.closed() == {("http1", "graceful"): 1, ("websocket", "graceful"): 1}
    assert (agent.report["outcome"], agent.report["bypassed_connections"]) == ("clean", 0)
    assert pod.get(NGINX) == ANSWER


@pytest.mark.parametrize(
    ("callers", "timeout", "problems"),
    [
        (["kube-probe/1.34", "Consul Health Check"], "20s", []),
        (["curl/8.5.0"], "3s", ["listeners_closed_early"]),
    ],
    ids=["checks", "negative control"],
)
def test_the_platforms_checks_pass_through_and_delay_no_drain(pod, callers, timeout, problems):
    pod.start_nginx()
    agent = pod.start_transparent(NGINX, QUIET="1500ms", TIMEOUT=timeout).wait_phase("serving")
    names, answers = itertools.cycle(callers), []

    def has_exited_after_a_check():
        with contextlib.suppress(ConnectionError):  # the exit itself may catch one
            pod.connect(NGINX).close()  # a TCP check
            answers.append(pod.get(NGINX, headers={"User-Agent": next(names), "Connection": "close"}))
        return not agent.running

    agent.signal()
    wait_until(has_exited_after_a_check)
    assert set(answers) == {ANSWER}
    assert agent.report["problems"] == problems


@pytest.mark.parametrize("version", [4, 6])
def test_after_a_kill_new_connections_reach_the_app_at_once_and_then_the_next_agent(pod, version):
    pod.start_nginx()
    for _ in range(2):
        agent = pod.start_transparent(NGINX).wait_phase("serving")
        with pod.connect(NGINX, version) as kept:
            kept.sendall(b"GET / HTTP/1.1\r\nHost: pod\r\n\r\n")
            assert kept.recv(4096).startswith(b"HTTP/1.1 200")
            assert agent.status["connections"]["http1"] == 1
            agent.signal(signal.SIGKILL)
            agent.wait()
            assert {pod.get(NGINX, version=version) for _ in range(50)} == {(200, CLIENT[version])}


def test_negative_control_a_killed_agent_that_is_not_transparent_refuses_its_clients(pod):
    pod.start_nginx()
    agent = pod.start_agent(NGINX).wait_phase("serving")
    assert pod.get(listener_of(NGINX))[0] == 200
    agent.kill()
    with pytest.raises(ConnectionRefusedError):
        pod.get(listener_of(NGINX))


@pytest.fixture
def many_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 2 * KEPT + 2000:
        unavailable(f"{KEPT} connections need more than the hard limit of {limits[1]} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_thousands_of_kept_connections_from_one_address_all_work(pod, many_files):
    """The agent dials from the client's address too, so its ports could collide with the client's own."""
    app = pod.listen(PLAIN)
    agent = pod.start_transparent(PLAIN).wait_phase("serving")
    pairs = []
    for _ in range(KEPT):
        client = pod.enter_context(pod.connect(PLAIN))
        client.sendall(b"\x00")
        pairs.append((client, pod.enter_context(next_caller(app))))
    for number, (_, served) in enumerate(pairs):
        served.sendall(b"%d" % number)
    assert [int(client.recv(10)) for client, _ in pairs] == list(range(KEPT))
    assert {served.getpeername()[0] for _, served in pairs} == {f"::ffff:{CLIENT[4]}"}
    assert agent.status["connections"]["tcp"] == KEPT


@pytest.mark.parametrize("version", [4, 6])
def test_an_app_that_listens_only_on_the_pods_address_is_named(pod, version):
    family = socket.AF_INET if version == 4 else socket.AF_INET6
    pod.enter_context(socket.create_server((POD[version], PLAIN), family=family))
    agent = pod.start_transparent(PLAIN)
    wait_until(lambda: "Make it listen on 0.0.0.0 or ::" in agent.output)
    assert POD[version] in agent.output
    assert not agent.ready


def permitted(pid):
    """The capabilities of each of a process's threads."""
    statuses = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return {int(re.search(r"CapPrm:\s*(\w+)", status)[1], 16) for status in statuses}


def limited_to(capabilities):
    return [require("setpriv"), "--inh-caps=-all", f"--bounding-set={capabilities}", "--no-new-privs"]


@pytest.mark.parametrize(
    ("given", "kept"), [("+all", Capability.NET_RAW), ("-net_raw", Capability.NET_ADMIN)]
)
def test_the_agent_keeps_one_capability(pod, given, kept):
    pod.start_nginx()
    agent = pod.start_transparent(NGINX, prefix=limited_to(given)).wait_phase("serving")
    assert pod.get(NGINX) == ANSWER
    assert permitted(agent.pid) - {0} == {kept}


def test_a_wrapped_app_keeps_its_own_capabilities_and_can_be_stopped_as_another_user(pod):
    as_another_user = [require("setpriv"), "--reuid=65534", "--inh-caps=+chown", "--ambient-caps=+chown"]
    agent = pod.start_transparent(PLAIN, prefix=limited_to("+all"), wrap=[*as_another_user, "sleep", "600"])
    wait_until(lambda: agent.logs)  # until then, its child is the one that reads the settings
    (app,) = wait_until(lambda: children(agent.pid))
    wait_until(lambda: Path(f"/proc/{app}/comm").read_text() == "sleep\n")
    assert permitted(app) == {1}  # CAP_CHOWN
    wait_until(lambda: permitted(agent.pid) - {0} == {Capability.NET_RAW | Capability.KILL})
    agent.signal()
    assert agent.wait() == 128 + signal.SIGTERM


def test_without_the_capability_the_agent_says_so_and_does_not_start(pod):
    agent = pod.start_transparent(PLAIN, prefix=limited_to("-all"))
    assert agent.wait() == 1
    assert "NET_RAW" in agent.output
    assert "Traceback" not in agent.output


def test_validate_names_the_ports_that_are_not_steered_with_only_the_agents_capability(pod):
    def steering():
        both = port_settings(NGINX, UVICORN) | {"TRANSPARENT": "true"}
        env = clean_environment() | {f"DRAIN_{name}": str(value) for name, value in both.items()}
        command = [*limited_to("-all,+net_raw"), COMMAND, "validate"]
        output = subprocess.run(command, env=env, capture_output=True, text=True).stdout
        return re.findall(r"^(\S+) +Steering: (?:port (\d+))?", output, re.M)

    assert steering() == [("warn", str(NGINX)), ("warn", str(UVICORN))]
    pod.intercept(**port_settings(NGINX))
    assert steering() == [("warn", str(UVICORN))]
    pod.intercept(**port_settings(NGINX, UVICORN))
    assert steering() == [("ok", "")]
