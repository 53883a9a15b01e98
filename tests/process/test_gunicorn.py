"""The real agent's checks, as real gunicorn takes them."""

import time

import pytest
import trustme

from tests.support.gunicorn import gunicorn_command
from tests.support.net import fetch, free_port, wait_until


@pytest.mark.parametrize("case", ["connect", "path", "path on a Unix socket", "path with TLS"])
def test_checks_with_the_proxy_protocol_or_tls_pass_and_are_quiet(
    case, start_agent, start_process, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("app")
    address = f"unix:{folder}/socket" if "Unix" in case else f"127.0.0.1:{free_port()}"
    options, settings = ["--proxy-protocol=v1"], {"SEND_PROXY_PROTOCOL": "true"}
    if "TLS" in case:  # gunicorn reads a PROXY header only inside TLS, so the two cannot be combined
        trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
            pem := folder / "pem"
        )
        options, settings = ["--certfile", pem], {"TLS_CERT": pem, "TLS_KEY": pem, "APP_TLS": "true"}
    app = start_process(gunicorn_command(address, *options, "--log-level=warning"))
    check = "/up" if "path" in case else None
    start_agent(
        address, APP_CHECK=check, APP_CHECK_INTERVAL="50ms", MIN_HEALTHY_TIME="300ms", **settings
    ).wait_phase("serving")
    assert set(app.output.splitlines()) == ({"request GET /up"} if check else set())


def test_two_slow_requests_in_two_workers_leave_it_ready_until_it_is_hung(
    start_agent, start_process, raw_app
):
    port = free_port()
    app = start_process(gunicorn_command(f"127.0.0.1:{port}", "--workers=2"))
    agent = start_agent(port, APP_CHECK="/up", APP_CHECK_TIMEOUT="1s").wait_phase("serving")
    began, slow = time.monotonic(), []
    for count in (1, 2):
        slow.append(
            raw_app.connect(agent.port).send(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
        )
        wait_until(lambda count=count: app.output.count("POST") == count)
    wait_until(lambda: not agent.ready)
    assert time.monotonic() - began > 3  # three timeouts, not one
    slow[0].send(b"x").expect(b"HTTP/1.1 200")
    wait_until(lambda: agent.ready)
    assert fetch(agent.port, "/") == (200, "ok")
