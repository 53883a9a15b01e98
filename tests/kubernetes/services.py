"""Services as their owners wrote them, with no thought of the agent, and the commands that add it."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.inject import manifests
from tests.kubernetes.cluster import AGENT_IMAGE, APP_IMAGE, APP_PORT, PATIENCE, SHIPPED, run, service_accepts
from tests.support import app, programs
from tests.support.load import Load
from tests.support.net import wait_until

RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "runAsGroup": 65532,
    "seccompProfile": {"type": "RuntimeDefault"},
}
MOUNTS = [{"name": "app", "mountPath": "/app"}]
VOLUMES = [{"name": "app", "configMap": {"name": "app"}}]
PROBE = {"httpGet": {"path": "/health", "port": "http"}, "periodSeconds": 1, "timeoutSeconds": 10}
LOGS = {
    "name": "logs",
    "image": APP_IMAGE,
    "command": ["sh", "-c", "trap exit TERM; sleep 1000 & wait"],
    "securityContext": RESTRICTED,
}


def web(**fields):
    usual = {
        "image": APP_IMAGE,
        "volumeMounts": MOUNTS,
        "readinessProbe": PROBE,
        "securityContext": RESTRICTED,
    }
    return manifests.container() | usual | fields


def written(*containers, replicas=1, target="http", **fields):
    """A workload named web, and its Service on the app's port number."""
    workload = manifests.workload(*containers, volumes=VOLUMES, **fields)
    workload["spec"]["replicas"] = replicas
    return manifests.written(workload, manifests.service(ports=[{"port": APP_PORT, "targetPort": target}]))


def agent_command(*arguments, stdin):
    return run(sys.executable, "-m", "agent", *arguments, stdin=stdin)


def inject(text, *options, **variables):
    settings = [f"--set=DRAIN_{name.upper()}={value}" for name, value in variables.items()]
    return agent_command("inject", "--image", AGENT_IMAGE, *options, *settings, stdin=text)


class Service:
    """The Service named web in a namespace, and the workload behind it."""

    def __init__(self, namespace, workload="deployment/web", files=()):
        self.namespace, self.workload, self.name = namespace, workload, "service/web"
        sources = [app.__file__, Path(__file__).with_name("serve.py"), *files]
        namespace.kubectl("create", "configmap", "app", *(f"--from-file={path}" for path in sources))

    def apply(self, text):
        self.namespace.kubectl("apply", "-f-", stdin=text)
        return self.settle()

    def rollout(self, *arguments):
        self.namespace.kubectl("rollout", *arguments, self.workload)
        return self.settle()

    def settle(self):
        """Wait until the old pods are gone and the Service leads to new ones, and return their names."""
        self.namespace.wait_rolled_out(self.workload)
        for name, pod in self.namespace.pods().items():
            if "deletionTimestamp" in pod["metadata"]:
                self.namespace.kubectl("wait", "--for=delete", f"pod/{name}", f"--timeout={PATIENCE}s")
        self.address, port = self.namespace.kubectl(
            "get", self.name, "-ojsonpath={.spec.clusterIP} {.spec.ports[0].port}"
        ).split()
        self.port = int(port)
        wait_until(self.accepts)
        return list(self.namespace.pods())

    def accepts(self):
        return service_accepts(self.address, self.port)

    def change_address(self):
        """Go on with a copy of the Service, after losses that would spoil the next count.

        Clients that were sent to a dead pod leave dead routes at the old address: see `service_accepts`.
        """
        spec = json.loads(self.namespace.kubectl("get", self.name, "-ojson"))["spec"]
        copy = {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"generateName": "web-"},
            "spec": {"selector": spec["selector"], "ports": spec["ports"]},
        }
        self.name = self.namespace.kubectl("create", "-f-", "-oname", stdin=json.dumps(copy)).strip()
        self.settle()

    def have_the_agent(self):
        pods = self.namespace.pods().values()
        return {
            any(each["name"] == "drain-agent" for each in pod["spec"].get("initContainers", ()))
            for pod in pods
        }

    def under_load(self, change):
        """What keep-alive POSTs and WebSockets lose through `change`. All must be served after it."""
        clients = {"posts": 6, "websockets": 20, "always_in_flight": True}
        with Load(self.port, host=self.address, pause=0.05, limit=2 * PATIENCE, **clients) as load:
            load.wait_on()
            change()
            load.wait_on(*self.settle())
        assert len(load.closes) >= clients["websockets"], "the change replaced no pod"
        return load.losses

    def stop(self, pod):
        """Delete a lone pod so that it has no successor, and keep its last status."""
        self.namespace.keep(pod)
        self.namespace.kubectl("scale", self.workload, "--replicas=0")


class Shell:
    """Runs commands as the manual prints them, in the test's folder and with its namespace as the default."""

    def __init__(self, namespace):
        self.folder = namespace.folder
        (self.folder / "bin").mkdir()
        context = json.loads(namespace.kubectl("config", "view", "--minify", "-ojson"))["contexts"][0][
            "context"
        ]
        contexts = [{"name": namespace.name, "context": context | {"namespace": namespace.name}}]
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": namespace.name,
            "contexts": contexts,
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        self._env = os.environ | {
            "IMAGE": AGENT_IMAGE,
            "KUBECONFIG": f"{self.folder}/kubeconfig:{os.environ['KUBECONFIG']}",
            "PATH": f"{self.folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            **{f"HELM_{home}_HOME": str(self.folder / home) for home in ("CACHE", "CONFIG", "DATA")},
        }

    def __call__(self, *commands):
        script = "\n".join([f"cd {shlex.quote(str(self.folder))}", *commands])
        return run("bash", "-eo", "pipefail", "-c", script, env=self._env)

    @contextlib.contextmanager
    def in_background(self, command):
        """Yields a function that returns the command's output so far."""
        path = self.folder / "output"
        with path.open("w") as output:
            process = subprocess.Popen(["bash", "-c", f"exec {command}"], stdout=output, env=self._env)
        try:
            yield path.read_text
        finally:
            process.kill()
            process.wait()


class Helm:
    """Helm's starter chart, set to run the sample app. `version` is 3 or 4."""

    def __init__(self, version, namespace):
        program = shutil.which(f"helm{version}") or programs.unavailable(f"put helm{version} on PATH")
        self._version, self._shell = version, Shell(namespace)
        (namespace.folder / "bin" / "helm").symlink_to(program)
        (namespace.folder / "deploy").symlink_to(SHIPPED.parent)
        self._shell("helm create web")
        repository, _, tag = APP_IMAGE.rpartition(":")
        values = {
            "replicaCount": 2,
            "image": {"repository": repository, "tag": tag},
            "service": {"type": "ClusterIP", "port": APP_PORT},
            "securityContext": RESTRICTED,
            "volumes": VOLUMES,
            "volumeMounts": MOUNTS,
            "readinessProbe": PROBE,
            "livenessProbe": PROBE | {"periodSeconds": 20},
        }
        self._values = namespace.folder / "web" / "values.yaml"
        self.set(**values)

    def set(self, **values):
        self._values.write_text(manifests.written(manifests.read(self._values.read_text())[0] | values))

    def upgrade(self):
        self._shell("helm upgrade --install web ./web")

    def upgrade_with_the_agent(self):
        if self._version == 4:
            self._shell(
                "helm plugin install deploy/kubernetes/helm-plugin",
                'helm upgrade web ./web --post-renderer drain-agent --post-renderer-args --image="$IMAGE"',
            )
        else:
            self._shell(
                "helm upgrade web ./web --post-renderer drain-agent "
                '--post-renderer-args inject --post-renderer-args --image="$IMAGE"'
            )
