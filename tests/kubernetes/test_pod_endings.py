"""What happens to the clients of one injected pod when it stops, or its agent does."""

import contextlib
import http.client
import socket
import ssl
import time

import pytest
import trustme

from tests.inject import manifests
from tests.kubernetes.cluster import ADMIN_PORT, APP_PORT
from tests.kubernetes.services import LOGS, MOUNTS, Service, inject, web, written
from tests.support.net import accepts, fetch, wait_until

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(400)]


def with_control(name):
    return pytest.mark.parametrize("is_control", [False, True], ids=["injected", name])


def slow_request(connection, seconds, meanwhile):
    """Whether a request that the app is working on is answered whole."""
    with contextlib.closing(connection):
        connection.request("POST", f"/slow?seconds={seconds}&early=1", "slow")
        response = connection.getresponse()
        meanwhile()
        try:
            return b'"slow"' in response.read()
        except (OSError, http.client.HTTPException):
            return False


@with_control("with the default timeout")
def test_a_pod_keeps_its_own_hook_and_the_time_that_its_requests_had(namespace, is_control):
    # The hook stops the app, so the request is answered only if the hook runs after the drain.
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "printf ran > /dev/termination-log; kill 1"]}}}
    original = written(web(lifecycle=hook), terminationGracePeriodSeconds=120)
    service = Service(namespace)
    (pod,) = service.apply(inject(original, **({"timeout": "20s"} if is_control else {})))
    connection = http.client.HTTPConnection(service.address, service.port, timeout=60)
    assert slow_request(connection, 30, lambda: service.stop(pod)) != is_control
    assert namespace.report(pod)["outcome"] == ("forced" if is_control else "clean")
    assert namespace.container(pod, "web")["state"]["terminated"]["message"] == "ran"


@with_control("probed at /readyz")
def test_a_lone_pod_serves_through_the_minimum_delay_but_not_through_an_operators_drain(
    namespace, is_control
):
    service = Service(namespace)
    # The control stops at its first refusal, which a busy cluster can take long to bring about.
    delay = 45 if is_control else 14
    injected = inject(written(web()), min_delay=f"{delay}s")
    (pod,) = service.apply(injected.replace("/servingz", "/readyz") if is_control else injected)
    if not is_control:
        namespace.kubectl("exec", pod, "-c", "drain-agent", "--", "drain-agent", "drain")
        wait_until(lambda: not service.accepts())
        namespace.kubectl("exec", pod, "-c", "drain-agent", "--", "drain-agent", "resume")
        wait_until(service.accepts)
    namespace.keep(pod)
    end, refused = time.monotonic() + delay, False
    service.stop(pod)
    while time.monotonic() < end and not refused:
        try:
            assert fetch(service.port, "/", host=service.address) == (200, pod)
        except OSError:
            refused = True
        time.sleep(0.2)
    assert refused == is_control


def new_certificate(folder):
    """Its authority, and a file that holds it with its key."""
    authority, pem = trustme.CA(), folder / "web.pem"
    authority.issue_cert("web").private_key_and_cert_chain_pem.write_to_path(pem)
    return authority, pem


def https_connection(service, authority):
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    context.check_hostname = False
    return http.client.HTTPSConnection(service.address, service.port, timeout=60, context=context)


@with_control("with no hand-over")
def test_an_app_that_serves_tls_ends_its_own_connections(namespace, is_control):
    authority, pem = new_certificate(namespace.folder)
    service = Service(namespace, files=[pem])
    probe = {"tcpSocket": {"port": "http"}, "periodSeconds": 1}
    original = written(web(args=["/app/serve.py", "/app/web.pem"], readinessProbe=probe))
    (pod,) = service.apply(inject(original, **({"handover": "off", "timeout": "8s"} if is_control else {})))
    connection = https_connection(service, authority)
    assert slow_request(connection, 18, lambda: service.stop(pod)) != is_control
    report = namespace.report(pod)
    assert (report["outcome"], report["handed_over"]) == (("forced", 0) if is_control else ("clean", 1))


def test_the_agent_ends_tls_with_a_secret_of_the_apps_and_says_goodbye_inside_it(namespace):
    authority, pem = new_certificate(namespace.folder)
    namespace.kubectl("create", "secret", "generic", "tls", f"--from-file={pem}")
    workload, its_service = manifests.read(
        written(web(volumeMounts=[*MOUNTS, {"name": "tls", "mountPath": "/tls"}]))
    )
    workload["spec"]["template"]["spec"]["volumes"].append({"name": "tls", "secret": {"secretName": "tls"}})
    service = Service(namespace)
    original = manifests.written(workload, its_service)
    (pod,) = service.apply(inject(original, tls_cert="/tls/web.pem", tls_key="/tls/web.pem"))
    with contextlib.closing(https_connection(service, authority)) as connection:

        def is_told_to_leave():
            connection.request("POST", "/work", "work")
            response = connection.getresponse()
            assert (response.status, b'"work"' in response.read()) == (200, True)
            return response.will_close

        assert not is_told_to_leave()
        service.stop(pod)
        wait_until(is_told_to_leave, timeout=60)
    report = namespace.report(pod)
    assert (report["outcome"], report["connections"]["http1"]["graceful"]) == ("clean", 1)


def test_a_hook_on_the_wrong_container_shows_in_the_report(namespace):
    workload, its_service = manifests.read(inject(written(LOGS, web())))
    logs, app = workload["spec"]["template"]["spec"]["containers"]
    logs["lifecycle"] = app.pop("lifecycle")
    service = Service(namespace)
    (pod,) = service.apply(manifests.written(workload, its_service))
    service.stop(pod)
    report = namespace.report(pod)
    assert (report["outcome"], report["problems"]) == ("forced", ["app_stopped_first"])


def kill_the_agent(namespace, pod):
    """The pod's containers share their processes, and run as one user."""

    def in_pod(script):
        return namespace.kubectl("exec", pod, "-c", "web", "--", "sh", "-c", script)

    (path,) = in_pod("grep -l 'bin/drain-agen[t]' /proc/[0-9]*/cmdline || true").split()
    in_pod(f"kill -9 {path.split('/')[2]}")


@with_control("not transparent")
def test_transparent_mode_keeps_the_port_and_the_address_and_outlives_the_agent(namespace, is_control):
    namespace.allow_capabilities()
    service = Service(namespace)
    original = written(web(), target=APP_PORT, shareProcessNamespace=True)
    injected = inject(original) if is_control else inject(original, "--transparent")
    (pod,) = service.apply(injected)
    if not is_control:
        assert manifests.read(injected)[1] == manifests.read(original)[1]
        assert service.under_load(lambda: service.rollout("restart")) == {}
        (pod,) = namespace.pods()
    address, port = namespace.address_of(pod), 7710 if is_control else APP_PORT
    with socket.create_connection((address, port)) as client:
        assert fetch(port, "/peer", host=address)[1] == (address if is_control else client.getsockname()[0])

    # The kubelet restarts a container at once the first time, and after 10 s the second.
    kill_the_agent(namespace, pod)
    namespace.wait_for(pod, "jsonpath={.status.initContainerStatuses[-1].restartCount}=1")
    namespace.wait_agent_ready(pod)
    kill_the_agent(namespace, pod)
    wait_until(lambda: not accepts(ADMIN_PORT, address))
    if is_control:
        assert not accepts(port, address)
    else:
        assert [fetch(port, "/", host=address) for _ in range(50)] == [(200, pod)] * 50
    assert not accepts(ADMIN_PORT, address)
