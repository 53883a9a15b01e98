"""A namespace in a real cluster, and the shipped example deployed into it through an overlay."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import uuid
from pathlib import Path

from tests.support import app
from tests.support.load import Load
from tests.support.net import accepts, fetch, wait_until

SHIPPED = Path(__file__).parents[2] / "deploy" / "kubernetes"
AGENT_IMAGE = os.environ.get("TEST_AGENT_IMAGE", "localhost/drain-agent:test")
RELEASED_IMAGE = os.environ.get("TEST_RELEASED_IMAGE", "localhost/drain-agent:0.2.0")
APP_IMAGE = os.environ.get("TEST_APP_IMAGE", "localhost/drain-agent-test-app:test")
APP_PORT, APP_GRPC_PORT = 8080, 8081
AGENT_PORT, ADMIN_PORT, AGENT_GRPC_PORT = 7710, 7711, 7712
SERVICE_PORT, SERVICE_GRPC_PORT = 80, 81
SICK_MARK = "/dev/shm/sick"
FINALIZER = "drain-agent.test/keep"
PATIENCE = 150
_poll_ports = itertools.cycle(range(20000, 30000))  # below those that the kernel gives to clients


def run(*command, stdin=None, env=None):
    done = subprocess.run(
        [*map(str, command)], input=stdin, env=env, capture_output=True, text=True, timeout=PATIENCE + 10
    )
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def kubectl(*arguments, stdin=None):
    return run("kubectl", *arguments, stdin=stdin)


def service_accepts(address, port):
    """Asks from a port that no later client can get.

    A connection that gets no answer stays in the node's connection tracking for two minutes, with the
    route that it took. So whoever next dials that address from the same port gets no answer either.
    """
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        client.bind(("", next(_poll_ports)))
        client.settimeout(2)
        return client.connect_ex((address, port)) == 0


def render(folder, *, resources, components=(), **fields):
    """What kustomize makes of an overlay in `folder`."""
    overlay = {
        "resources": [os.path.relpath(path, folder) for path in resources],
        "components": [os.path.relpath(path, folder) for path in components],
        **fields,
    }
    (folder / "kustomization.yaml").write_text(json.dumps(overlay))
    return kubectl("kustomize", "--load-restrictor=LoadRestrictionsNone", folder)


class Namespace:
    """Enforces the `restricted` Pod Security level, so a pod that runs here has passed it."""

    def __init__(self, folder):
        self.folder = folder
        self.name = f"drain-agent-test-{uuid.uuid4().hex[:8]}"

    def __enter__(self):
        metadata = {"name": self.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        kubectl(
            "create", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        )
        return self

    def __exit__(self, *_):
        try:
            print(self.kubectl("get", "events", "--sort-by=.lastTimestamp"))
            for name, pod in self.pods().items():
                if FINALIZER in pod["metadata"].get("finalizers", ()):
                    self._set_finalizers(name, None)
        finally:
            kubectl("delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *arguments, stdin=None):
        return kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def pods(self):
        found = json.loads(self.kubectl("get", "pods", "-ojson"))["items"]
        return {pod["metadata"]["name"]: pod for pod in found}

    def container(self, pod, name):
        status = json.loads(self.kubectl("get", "pod", pod, "-ojson"))["status"]
        containers = status.get("initContainerStatuses", []) + status["containerStatuses"]
        return next(container for container in containers if container["name"] == name)

    def allow_capabilities(self):
        kubectl("label", "namespace", self.name, "pod-security.kubernetes.io/enforce-")

    def wait_for(self, pod, condition):
        self.kubectl("wait", f"pod/{pod}", f"--for={condition}", f"--timeout={PATIENCE}s")

    def keep(self, pod):
        """Keep the pod's last status readable after it is deleted."""
        self._set_finalizers(pod, [FINALIZER])

    def _set_finalizers(self, pod, finalizers):
        self.kubectl(
            "patch", "pod", pod, "--type=merge", "-p", json.dumps({"metadata": {"finalizers": finalizers}})
        )

    def wait_ended(self, pod):
        """Wait for a kept pod to stop. It ends as Failed because the sample app dies of its SIGTERM."""
        self.wait_for(pod, "jsonpath={.status.phase}=Failed")

    def deploy(self, form, replicas=2):
        """Deploy the example with the `sidecar` or `plain-container` component, or with only a `delay`."""
        example = SHIPPED / "example"
        bare = [example / "deployment.yaml", example / "service.yaml"]
        sources = {
            "sidecar": {"resources": [example]},
            "plain-container": {"resources": bare, "components": [SHIPPED / "plain-container"]},
            "delay": {"resources": bare},
        }[form]
        shutil.copy(app.__file__, self.folder)
        manifests = render(
            self.folder,
            **sources,
            configMapGenerator=[{"name": "app", "files": ["app.py"]}],
            patches=[{"patch": json.dumps(patch)} for patch in (_deployment(form, replicas), _service(form))],
        )
        self.kubectl("apply", "-f-", stdin=manifests)
        self.wait_rolled_out()
        self.address = self.kubectl("get", "service/web", "-ojsonpath={.spec.clusterIP}")
        wait_until(
            lambda: all(service_accepts(self.address, port) for port in (SERVICE_PORT, SERVICE_GRPC_PORT))
        )
        return list(self.pods())

    def wait_rolled_out(self, workload="deployment/web"):
        self.kubectl("rollout", "status", workload, f"--timeout={PATIENCE}s")

    def report(self, pod):
        """The report in the termination log of a kept pod's agent, once the pod has stopped."""
        self.wait_ended(pod)
        ended = self.container(pod, "drain-agent")["state"]["terminated"]
        assert ended["exitCode"] == 0
        return json.loads(ended["message"])

    def address_of(self, pod):
        return self.kubectl("get", "pod", pod, "-ojsonpath={.status.podIP}")

    def wait_agent_ready(self, pod):
        """Ask the agent itself: the pod's condition misses a lapse shorter than three probes."""
        address = self.address_of(pod)
        wait_until(lambda: accepts(ADMIN_PORT, address), f"the agent in {pod} to start")
        wait_until(
            lambda: fetch(ADMIN_PORT, "/readyz", host=address)[0] == 200, f"the agent in {pod} to be ready"
        )

    def load(self):
        return _load(self.address, SERVICE_PORT, SERVICE_GRPC_PORT)

    def load_past_the_service(self, pod):
        return _load(self.address_of(pod), AGENT_PORT, AGENT_GRPC_PORT)


def _load(host, port, grpc_port):
    clients = {"posts": 8, "channels": 2, "websockets": 40, "streams": 4}
    return Load(port, host=host, grpc_port=grpc_port, pause=0.005, always_in_flight=True, **clients)


def _deployment(form, replicas):
    """Swaps in the sample app. The hooks, the probes and the timings stay as shipped."""
    web = {
        "name": "web",
        "image": APP_IMAGE,
        "args": ["/app/app.py", "--host=0.0.0.0", f"--port={APP_PORT}", f"--grpc-port={APP_GRPC_PORT}"],
        "volumeMounts": [{"name": "app", "mountPath": "/app"}],
        # Fails once for each mark that a test leaves.
        "livenessProbe": {
            "exec": {"command": ["sh", "-c", f"! rm {SICK_MARK}"]},
            "periodSeconds": 2,
            "timeoutSeconds": 20,
            "failureThreshold": 1,
        },
    }
    settings = {
        "DRAIN_PORTS__GRPC__LISTEN": str(AGENT_GRPC_PORT),
        "DRAIN_PORTS__GRPC__APP_ADDRESS": str(APP_GRPC_PORT),
        "DRAIN_STREAM_GRACE": "0",  # or the endless streams would stretch every drain to its deadline
    }
    env = [{"name": name, "value": value} for name, value in settings.items()]
    agent = {"name": "drain-agent", "image": AGENT_IMAGE, "env": env}
    containers = {
        "sidecar": {"containers": [web], "initContainers": [agent]},
        "plain-container": {"containers": [web, agent]},
        "delay": {"containers": [web | {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}}}]},
    }[form]
    pod = {**containers, "volumes": [{"name": "app", "configMap": {"name": "app"}}]}
    spec = {"replicas": replicas, "template": {"spec": pod}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}


def _service(form):
    ports = [{"name": "grpc", "port": SERVICE_GRPC_PORT, "targetPort": AGENT_GRPC_PORT}]
    if form == "delay":
        ports = [ports[0] | {"targetPort": APP_GRPC_PORT}, {"port": SERVICE_PORT, "targetPort": APP_PORT}]
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": ports}}
