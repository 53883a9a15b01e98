"""DRAIN_APP_SOURCE, which needs no rules and no capability."""

from tests.support.net import fetch
from tests.support.programs import require
from tests.transparent.networks import CLIENT, OTHER_CLIENT, POD
from tests.transparent.pod import NGINX, UVICORN, listener_of

FORGED = {"X-Forwarded-For": "203.0.113.9"}


def start(pod, **settings):
    pod.start_nginx()
    pod.start_uvicorn()
    unprivileged = [require("setpriv"), "--inh-caps=-all", "--bounding-set=-all"]
    pod.start_agent(NGINX, UVICORN, prefix=unprivileged, **settings).wait_phase("serving")
    return listener_of(NGINX), listener_of(UVICORN)


def test_with_local_only_a_local_client_looks_local(pod):
    nginx, uvicorn = start(pod, APP_SOURCE="local")
    for version, seen_as in ((4, POD[4]), (6, "127.0.0.2")):  # the apps are dialled over IPv4
        assert pod.get(nginx, "/private", version=version)[0] == 403
        assert pod.get(uvicorn, version=version, headers=FORGED) == (200, seen_as)
    assert fetch(nginx, "/private", method="HEAD")[0] == 200
    assert fetch(uvicorn, "/", headers=FORGED) == (200, FORGED["X-Forwarded-For"])


def test_negative_control_on_the_default_every_client_looks_local(pod):
    nginx, uvicorn = start(pod)
    assert pod.get(nginx, "/private")[0] == 200
    assert pod.get(uvicorn, headers=FORGED) == (200, FORGED["X-Forwarded-For"])
    assert [pod.get(nginx, "/limited", client=client)[0] for client in (CLIENT, OTHER_CLIENT)] == [200, 429]
