"""Who nginx and uvicorn take the client for, in transparent mode."""

import h2.connection
import h2.events
import pytest
from websockets.sync.client import connect as open_websocket

from tests.support.net import fetch, wait_until
from tests.transparent.networks import CLIENT, OTHER_CLIENT
from tests.transparent.pod import NGINX, PLAIN, UVICORN, Pod, next_caller

FORGED = {"X-Forwarded-For": "203.0.113.9"}
BOTH_FAMILIES = pytest.mark.parametrize("version", [4, 6])


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    with Pod(tmp_path_factory.mktemp("pod")) as pod:
        pod.start_nginx()
        pod.start_uvicorn()
        pod.plain_app = pod.listen(PLAIN)
        pod.agent = pod.start_transparent(NGINX, UVICORN, PLAIN).wait_phase("serving")
        yield pod


def relays_one(pod, protocol):
    """Without the agent the app would see the client too, so each test shows that it was in between."""
    wait_until(lambda: pod.agent.status["connections"][protocol] == 1, f"one {protocol} connection")


@BOTH_FAMILIES
def test_on_http1(pod, version):
    with pod.connect(NGINX, version) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: pod\r\n\r\n")
        assert client.recv(4096).endswith(f"\r\n\r\n{CLIENT[version]}".encode())
        relays_one(pod, "http1")


@BOTH_FAMILIES
def test_on_http2(pod, version):
    session = h2.connection.H2Connection()
    session.initiate_connection()
    request = {":method": "GET", ":scheme": "http", ":authority": "pod", ":path": "/"}
    session.send_headers(1, list(request.items()), end_stream=True)
    with pod.connect(NGINX, version) as client:
        client.sendall(session.data_to_send())
        events = (
            event for data in iter(lambda: client.recv(4096), b"") for event in session.receive_data(data)
        )
        body = next(event.data for event in events if isinstance(event, h2.events.DataReceived))
        assert body.decode() == CLIENT[version]
        relays_one(pod, "http2")


@BOTH_FAMILIES
def test_on_a_websocket(pod, version):
    with open_websocket("ws://pod/", sock=pod.connect(UVICORN, version), open_timeout=30) as websocket:
        assert websocket.recv(30) == CLIENT[version]
        relays_one(pod, "websocket")


@BOTH_FAMILIES
def test_on_an_unknown_protocol(pod, version):
    with pod.connect(PLAIN, version) as client:
        client.sendall(b"\x00hello")
        with next_caller(pod.plain_app) as served:
            assert served.getpeername()[0].removeprefix("::ffff:") == CLIENT[version]
            served.sendall(b"\x00welcome")
            assert client.recv(100) == b"\x00welcome"
            relays_one(pod, "tcp")


@BOTH_FAMILIES
def test_a_remote_client_gets_none_of_loopbacks_trust(pod, version):
    assert pod.get(NGINX, "/private", version=version)[0] == 403
    assert pod.get(UVICORN, version=version, headers=FORGED) == (200, CLIENT[version])


def test_a_neighbour_on_a_link_local_address_gets_none_either(pod):
    pod.network.ip("address add fe80::1/64 dev eth0 nodad")
    pod.outside.ip("address add fe80::2/64 dev eth0 nodad")
    with pod.outside.entered():
        assert fetch(NGINX, "/private", host="fe80::1%eth0", method="HEAD", headers={"Host": "pod"})[0] == 403


def test_a_local_client_keeps_it(pod):
    assert fetch(NGINX, "/private", method="HEAD")[0] == 200
    assert fetch(UVICORN, "/", headers=FORGED) == (200, FORGED["X-Forwarded-For"])


def test_a_rate_limit_tells_two_clients_apart(pod):
    statuses = [pod.get(NGINX, "/limited", client=client)[0] for client in (CLIENT, CLIENT, OTHER_CLIENT)]
    assert statuses == [200, 429, 200]
