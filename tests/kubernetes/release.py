"""A release of the controller's chart that serves one test's namespace, and no other."""

import json
import os
import shutil
from pathlib import Path

import yaml

from tests.controller.stand_in import total
from tests.kubernetes.cluster import AGENT_IMAGE, PATIENCE, kubectl, run
from tests.kubernetes.services import RESTRICTED
from tests.support import programs
from tests.support.net import fetch, wait_until
from tests.support.prometheus import CONFIGS, Prometheus

CHART = Path(__file__).parents[2] / "deploy/helm/drain-agent"
METRICS_PORT, WEBHOOK_PORT = 8080, 10250


class Release:
    """Runs in the namespace `home`, which enforces the restricted Pod Security level."""

    def __init__(self, home, served, helm=4):
        self.home, self.served, self.name = home, served, home.name
        self._helm = shutil.which(f"helm{helm}") or programs.unavailable(f"put helm{helm} on PATH")
        self._is_installed = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            print(self.logs())
        finally:
            if self._is_installed:
                self.uninstall()

    def install(self, *values):
        repository, _, tag = AGENT_IMAGE.rpartition(":")
        values = (
            f"image.repository={repository}",
            f"image.tag={tag}",
            f"namespaces={{{self.served.name}}}",
            *values,
        )
        self._is_installed = True
        self._run_helm("install", self.name, CHART, "--wait", *(f"--set={each}" for each in values))
        self.wait_answering()

    def upgrade(self, *values):
        self._run_helm(
            "upgrade", self.name, CHART, "--reuse-values", "--wait", *(f"--set={each}" for each in values)
        )

    def uninstall(self):
        self._is_installed = False
        self._run_helm("uninstall", self.name)

    def wait_answering(self):
        """A Service leads to a pod a moment after that pod is ready."""
        self.home.wait_rolled_out(f"deployment/{self.name}")
        wait_until(lambda: "drain-admin" in self._dry_run(), "the webhook to answer", PATIENCE)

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

    def events(self, reason):
        """The workload and the message of each Event with this reason."""
        found = json.loads(
            self.served.kubectl("get", "events", f"--field-selector=reason={reason}", "-ojson")
        )
        return sorted(
            ("{kind}/{name}".format(**each["involvedObject"]), each["message"]) for each in found["items"]
        )

    def wait_events(self, reason, count):
        return wait_until(
            lambda: len(found := self.events(reason)) >= count and found, f"{count} {reason}", PATIENCE
        )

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

    def _run_helm(self, *arguments):
        homes = {f"HELM_{home}_HOME": str(self.home.folder / home) for home in ("CACHE", "CONFIG", "DATA")}
        options = ["--namespace", self.home.name, f"--timeout={PATIENCE}s"]
        return run(self._helm, *arguments, *options, env=os.environ | homes)
