"""The report names what clients lost, also where the agent itself cut nothing."""

import contextlib
import signal

import pytest

from tests.relay.test_limits import with_file_limit
from tests.support.messages import GET, OK
from tests.support.net import wait_until

SLOW = {"MIN_DELAY": "2s"}


def verdict(agent):
    assert agent.wait() == 0
    return agent.report["outcome"], agent.report["problems"], agent.report["abandoned_requests"]


def answer_and_close(pairs):
    for _, app in pairs:
        with contextlib.suppress(OSError):
            app.send(OK).close()


@pytest.mark.parametrize("ending", ["close", "reset"])
@pytest.mark.parametrize("proxy_dies_first", [False, True])
def test_a_proxy_in_front_that_dies_at_the_signal_is_reported(serve, raw_app, ending, proxy_dies_first):
    agent = serve(**SLOW)
    pairs = [raw_app.pair(agent.port, GET) for _ in range(17)]
    idle_client, idle_app = pairs[-1]
    idle_app.send(OK)
    idle_client.expect(OK)
    if not proxy_dies_first:
        agent.signal()
        agent.wait_phase("withdrawing", "shedding")
    agent.signal(signal.SIGSTOP)  # a process that dies closes all of its sockets in one go
    for client, _ in pairs:
        getattr(client, ending)()
    agent.signal(signal.SIGCONT)
    if proxy_dies_first:
        with contextlib.suppress(OSError):
            pairs[0][1].read_to_end()
        agent.signal()
    answer_and_close(pairs[:-1])
    idle_app.close()
    assert verdict(agent) == ("forced", ["clients_cut_in_front"], 16)


def test_clients_that_give_up_while_another_stays_are_only_counted(serve, raw_app):
    agent = serve(**SLOW)
    staying, *leaving = [raw_app.pair(agent.port, GET) for _ in range(5)]
    agent.shed()
    for client, app in leaving:
        client.close()
        app.read_to_end()
        app.close()
    answer_and_close([staying])
    staying[0].read_to_end()
    assert verdict(agent) == ("clean", [], 4)


def test_clients_that_half_close_and_read_their_answers_have_lost_nothing(serve, raw_app):
    agent = serve(**SLOW)
    pairs = [raw_app.pair(agent.port, GET) for _ in range(5)]
    agent.signal()
    for client, app in pairs:
        client.half_close()
        app.read_to_end()
    answer_and_close(pairs)
    assert all(client.read_to_end().startswith(b"HTTP/1.1 200") for client, _ in pairs)
    assert verdict(agent) == ("clean", [], 0)


@pytest.mark.parametrize(
    ("limit", "problem"),
    [
        ({"prefix": with_file_limit(64, 64)}, "open_files_limit"),
        ({"MAX_CONNECTIONS": 9}, "max_connections_limit"),
    ],
)
def test_clients_that_were_lost_at_a_limit_are_not_blamed_on_the_load_balancer(
    serve, raw_app, limit, problem
):
    agent = serve(TIMEOUT="3s", QUIET="2s", **limit)
    # These clients never close, so each keeps its place for a second, and the queue outlasts the drain.
    raw_app.on_arrival = lambda app: app.expect(GET).send(OK).close()
    for _ in range(300):
        raw_app.connect(agent.port).send(GET)
    wait_until(lambda: agent.metric("connections") == agent.metric("max_connections"))
    agent.shed()
    assert verdict(agent)[:2] == ("forced", [problem])
    assert agent.report["listeners_closed_early"]


@pytest.mark.parametrize(
    ("env", "origin"),
    [
        ({}, {}),
        ({"NOMAD_JOB_NAME": "shop", "NOMAD_ALLOC_ID": "a1"}, {"job": "shop", "allocation": "a1"}),
        ({"POD_NAMESPACE": "shop", "POD_NAME": "web-1"}, {"namespace": "shop", "pod": "web-1"}),
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1", "POD_NAMESPACE": "a"}, {"namespace": "a", "pod": "host"}),
    ],
)
def test_a_report_names_its_allocation_or_pod(serve, env, origin):
    agent = serve(env={"KUBERNETES_SERVICE_HOST": None, "HOSTNAME": "host"} | env, CONSUL_MODE="off")
    agent.signal()
    assert agent.wait() == 0
    (logged,) = [line for line in agent.logs if line["message"] == "drained"]
    for report in (agent.report, logged):
        assert {
            name: report[name] for name in report.keys() & {"job", "allocation", "namespace", "pod"}
        } == origin


def test_a_report_with_huge_names_fits_a_termination_log(serve):
    names = ("NOMAD_JOB_NAME", "NOMAD_ALLOC_ID", "POD_NAMESPACE", "POD_NAME")
    agent = serve(env=dict.fromkeys(names, '\U0001f600"' * 3000), CONSUL_MODE="off")
    agent.signal()
    assert agent.wait() == 0
    assert agent.report["pod"] and agent.report_path.stat().st_size < 4096
