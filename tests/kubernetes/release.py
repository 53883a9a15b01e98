"""A release of the controller's chart that serves one test's namespace, and no other."""

import base64
import gzip
import json
import os
import re
import shutil
import time

import yaml

from tests.controller.stand_in import total
from tests.kubernetes.cluster import PATIENCE, SHIPPED, kubectl
from tests.kubernetes.services import RESTRICTED, Shell
from tests.support import programs
from tests.support.net import fetch, wait_until
from tests.support.prometheus import CONFIGS, Prometheus

METRICS_PORT, WEBHOOK_PORT = 8080, 10250
# As the manual prints them. Each test puts its own name in place of the release's and the namespace's.
INSTALL = (
    "helm install drain-agent deploy/helm/drain-agent --namespace drain-agent --create-namespace --wait "
    '--set image.repository="${IMAGE%:*}" --set image.tag="${IMAGE##*:}"'
)
UPGRADE = "helm upgrade drain-agent deploy/helm/drain-agent --namespace drain-agent --reuse-values --wait"
UNINSTALL = "helm uninstall drain-agent --namespace drain-agent"


def poll(condition, what):
    """`wait_until` for a condition that is too costly to try fifty times a second."""
    return wait_until(lambda: condition() or time.sleep(0.5), what, PATIENCE)


class Release:
    """Runs in the namespace `home`, which enforces the restricted Pod Security level."""

    def __init__(self, home, served, helm):
        self.home, self.served, self.name = home, served, home.name
        self._shell, self._is_installed = Shell(home), False
        program = shutil.which(f"helm{helm}") or programs.unavailable(f"put helm{helm} on PATH")
        (home.folder / "bin" / "helm").symlink_to(program)
        (home.folder / "deploy").symlink_to(SHIPPED.parent)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            print(self.logs())
        finally:
            if self._is_installed:
                self.uninstall()

    def install(self, *values):
        self._is_installed = True
        self._run(INSTALL, f"namespaces={{{self.served.name}}}", *values)
        self.wait_answering()

    def upgrade(self, *values):
        self._run(UPGRADE, *values)

    def uninstall(self):
        self._is_installed = False
        self._run(UNINSTALL)

    def wait_answering(self):
        """A Service leads to a pod a moment after that pod is ready."""
        self.home.wait_rolled_out(f"deployment/{self.name}")
        poll(lambda: "drain-admin" in self._dry_run(), "the webhook to answer")

    def logs(self):
        return self.home.kubectl(
            "logs",
            f"--selector=app.kubernetes.io/instance={self.name}",
            "--tail=-1",
            "--prefix",
            "--ignore-errors",
        )

    def addresses(self):
        pods = self.home.pods().values()
        return [pod["status"]["podIP"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def each_replica(self, metric, **labels):
        expositions = (fetch(METRICS_PORT, "/metrics", host=address)[1] for address in self.addresses())
        return [total(exposition, metric, **labels) for exposition in expositions]

    def roster(self):
        stored = json.loads(self.home.kubectl("get", "configmap", self.name, "-ojson")).get("binaryData", {})
        return "".join(gzip.decompress(base64.b64decode(each)).decode() for each in stored.values())

    def events(self, reason):
        """The workload and the message of each Event with this reason."""
        found = json.loads(
            self.served.kubectl("get", "events", f"--field-selector=reason={reason}", "-ojson")
        )
        return sorted(
            ("{kind}/{name}".format(**each["involvedObject"]), each["message"]) for each in found["items"]
        )

    def wait_events(self, reason, count):
        return poll(lambda: len(found := self.events(reason)) >= count and found, f"{count} {reason}")

    def prometheus(self):
        """A Prometheus with the shipped configuration and alerts, which looks only at this release."""
        config = yaml.safe_load((CONFIGS / "prometheus/controller.yml").read_text())
        discovery = config["scrape_configs"][0]["kubernetes_sd_configs"][0]
        discovery |= {"kubeconfig_file": os.environ["KUBECONFIG"], "namespaces": {"names": [self.home.name]}}
        config["scrape_configs"][0] |= {"scrape_interval": "2s"}
        shutil.copy(CONFIGS / "prometheus/controller_alerts.yml", self.home.folder)
        return Prometheus(self.home.folder, config)

    def _dry_run(self):
        container = {
            "name": "a",
            "image": "a",
            "ports": [{"name": "http", "containerPort": 80}],
            "securityContext": RESTRICTED,
        }
        metadata = {"generateName": "trial-", "labels": {"drain-agent/inject": "true"}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}
        return kubectl(
            "create", "-n", self.served.name, "--dry-run=server", "-ojson", "-f-", stdin=json.dumps(pod)
        )

    def _run(self, command, *values):
        own = re.sub(r"(?<= )drain-agent\b", self.name, command)
        self._shell(" ".join([own, *(f"--set '{each}'" for each in values)]))
