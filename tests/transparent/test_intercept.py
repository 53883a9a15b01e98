"""The rules alone, read back with `nft` and `ip`."""

import socket
import subprocess
from pathlib import Path

import pytest

from agent.tools.intercept import command, firewall
from tests.support.agent import COMMAND, clean_environment
from tests.support.programs import require
from tests.transparent.networks import POD
from tests.transparent.pod import NGINX, PLAIN, listener_of, port_settings

ONE_PORT, TWO_PORTS = port_settings(PLAIN), port_settings(PLAIN, NGINX)


@pytest.fixture
def pod(pod):
    """A link-local address would add a route of its own a second after the link came up."""
    pod.network.ip("address flush dev eth0 scope link")
    return pod


def steered_listener(host, port):
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
    listener.settimeout(20)
    listener.bind((host, port))
    listener.listen()
    return listener


def test_twice_is_the_same_as_once_and_removing_leaves_only_what_others_made(pod):
    pod.network.nft("table inet theirs { chain steer { tcp dport 1 drop; }; }", "table ip drain_agent {}")
    pod.network.ip("rule add from 127.0.0.1 priority 7712 lookup 5", "route add blackhole default table 5")
    before = pod.network.rules()
    assert pod.intercept(**TWO_PORTS) == 0
    once = pod.network.rules()
    assert (once.count("tproxy"), once.count("lookup 7712")) == (4, 4)
    assert f"from 127.0.0.1 iif lo ipproto tcp sport {PLAIN} lookup 7712" in once
    assert f"from ::1 iif lo ipproto tcp sport {NGINX} lookup 7712" in once
    assert (pod.intercept(**TWO_PORTS), pod.network.rules()) == (0, once)
    for _ in range(2):
        assert (pod.intercept("--remove"), pod.network.rules()) == (0, before)


def test_a_port_that_left_the_settings_is_steered_no_more(pod):
    pod.intercept(**ONE_PORT)
    one_port = pod.network.rules()
    pod.intercept(**TWO_PORTS)
    assert (pod.intercept(**ONE_PORT), pod.network.rules()) == (0, one_port)


@pytest.mark.parametrize(
    ("host", "version"), [("::", 4), ("::", 6), ("0.0.0.0", 4), ("127.0.0.1", 4), ("::1", 6)]
)
def test_a_connection_reaches_the_listener_wherever_that_is_bound(pod, host, version):
    port = listener_of(PLAIN)
    assert (
        pod.intercept(LISTEN=f"[{host}]:{port}" if ":" in host else f"{host}:{port}", APP_ADDRESS=PLAIN) == 0
    )
    with (
        steered_listener(host, port) as listener,
        pod.connect(PLAIN, version),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockname()[1] == PLAIN


def test_a_connection_that_is_older_than_the_rules_goes_on(pod):
    app = pod.listen(PLAIN)
    with pod.connect(PLAIN) as client, app.accept()[0] as served, steered_listener("::", listener_of(PLAIN)):
        pod.intercept(**ONE_PORT)
        for sender, receiver in ((client, served), (served, client)):
            sender.sendall(b"x")
            assert receiver.recv(1) == b"x"


def test_a_meshs_redirect_comes_first_and_its_proxy_is_then_steered(pod):
    pod.network.nft(
        "table ip mesh { chain inbound { type nat hook prerouting priority dstnat;",
        f"tcp dport {PLAIN} redirect to :15006; }}; }}",
    )
    pod.intercept(**ONE_PORT)
    (proxy := pod.listen(15006)).settimeout(20)
    with (
        steered_listener("::", listener_of(PLAIN)) as listener,
        pod.connect(PLAIN),
        proxy.accept()[0],
        socket.create_connection((POD[4], PLAIN), 20, ("127.0.0.6", 0)),  # as Istio's proxy dials
        listener.accept()[0] as accepted,
    ):
        assert accepted.getpeername()[0] == "::ffff:127.0.0.6"


def test_without_ipv6_only_ipv4_is_steered(pod, capsys):
    Path("/proc/sys/net/ipv6/conf/all/disable_ipv6").write_text("1")
    assert pod.intercept(**ONE_PORT) == 0
    assert capsys.readouterr().out == "port 8082 is steered to the agent's port 9082 (IPv4)\n"


@pytest.fixture
def refusal(pod, capsys):
    """Runs `intercept`, checks that it changed nothing, and returns its status and complaint."""

    def run(**settings):
        before = pod.network.rules()
        capsys.readouterr()
        status = pod.intercept(**TWO_PORTS | settings)
        output = capsys.readouterr()
        assert (pod.network.rules(), output.out) == (before, "")
        return status, output.err

    return run


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"TRANSPARENT": "false"}, "DRAIN_TRANSPARENT=true"),
        ({"APP_ADDRESS": f"{POD[4]}:{PLAIN}"}, "on loopback"),
        ({"APP_ADDRESS": "unix:/run/app.sock"}, "on loopback"),
        ({"LISTEN": "eighty"}, "DRAIN_LISTEN"),
    ],
)
def test_settings_that_cannot_work_are_refused(refusal, settings, cause):
    status, complaint = refusal(**settings)
    assert status == 2
    assert cause in complaint


def test_a_hosts_own_network_is_refused(refusal, monkeypatch):
    """The test must not aim at the real host, so a setting that every network has stands in for the sign."""
    monkeypatch.setattr(command, "HOST_ONLY_SETTING", Path("/proc/sys/net/core/somaxconn"))
    status, complaint = refusal()
    assert status == 2
    assert "the host's own network" in complaint


def test_a_routing_table_that_another_uses_is_left_alone(pod, refusal):
    pod.network.ip("rule add fwmark 9 lookup 7712")
    status, complaint = refusal()
    assert status == 1
    assert "routing table 7712" in complaint


@pytest.mark.parametrize("had_rules", [False, True])
def test_a_missing_kernel_feature_is_named_and_half_the_rules_are_not_left(
    pod, refusal, monkeypatch, had_rules
):
    if had_rules:
        pod.intercept(**ONE_PORT)
    real = firewall.genex

    def unknown_for_ipv6(name, fields):
        return (
            {"attrs": [("NFTA_EXPR_NAME", "absent")]}
            if fields.get("family") == socket.AF_INET6
            else real(name, fields)
        )

    monkeypatch.setattr(firewall, "genex", unknown_for_ipv6)
    status, complaint = refusal()
    assert status == 1
    assert "nft_tproxy" in complaint


def test_the_command_needs_net_admin_and_no_other_capability_or_program(pod):
    def run(capabilities):
        env = clean_environment() | {f"DRAIN_{name}": str(value) for name, value in ONE_PORT.items()}
        limited = [
            require("setpriv"),
            "--inh-caps=-all",
            f"--bounding-set={capabilities}",
            COMMAND,
            "intercept",
        ]
        return subprocess.run(
            limited, env=env | {"DRAIN_TRANSPARENT": "1", "PATH": ""}, capture_output=True, text=True
        )

    refused = run("-net_admin")
    assert refused.returncode == 1
    assert "needs the capability NET_ADMIN" in refused.stderr
    allowed = run("-all,+net_admin")
    assert (allowed.returncode, allowed.stderr) == (0, "")
    assert "tproxy" in pod.network.rules()
