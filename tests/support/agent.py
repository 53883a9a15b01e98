"""The real agent, as a process."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.net import fetch, free_port, until, wait_until
from tests.support.process import Process, children

COMMAND = Path(sys.executable).with_name("drain-agent")
# The defaults, scaled down so that a drain takes about a second.
QUICK = {
    "MIN_DELAY": "200ms",
    "QUIET": "300ms",
    "IDLE_GRACE": "500ms",
    "SPREAD": "1s",
    "MIN_HEALTHY_TIME": "0",
}


def clean_environment():
    return {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("DRAIN_", "CONSUL_", "NOMAD_", "KUBERNETES_", "POD_"))
    }


class Agent(Process):
    """`Agent(folder, app_port, TIMEOUT="5s")` sets `DRAIN_TIMEOUT`. `env` takes whole names."""

    command = (COMMAND,)

    def __init__(
        self, folder, app_address, *, wrap=(), prefix=(), env=None, quick=True, popen=None, **settings
    ):
        self.port = int(settings.pop("port", 0)) or free_port()
        self.admin_port = int(settings.pop("admin_port", 0)) or free_port()
        self.folder = Path(folder) / f"agent-{self.admin_port}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.report_path = self.folder / "report.json"
        settings = {
            "LISTEN": f"127.0.0.1:{self.port}",
            "APP_ADDRESS": app_address,
            "ADMIN_LISTEN": f"127.0.0.1:{self.admin_port}",
            "CONTROL_DIR": self.folder / "control",
            "REPORT_FILE": self.report_path,
            **(QUICK if quick else {}),
            **settings,
        }
        named = {f"DRAIN_{name}": value for name, value in settings.items()} | (env or {})
        self.env = clean_environment() | {
            name: str(value) for name, value in named.items() if value is not None
        }
        command = [*prefix, *self.command, "run", *(["--", *wrap] if wrap else [])]
        super().__init__(command, self.folder / "log", env=self.env, **popen or {})

    def kill(self):
        """A wrapped app has a session of its own, and would outlive the agent."""
        apps = children(self.pid) if self.running else []
        super().kill()
        for app in apps:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(app, signal.SIGKILL)

    def get(self, path, timeout=10):
        """Status and text from the admin port, or (0, "") while it is closed."""
        try:
            return fetch(self.admin_port, path, timeout=timeout)
        except (ConnectionError, http.client.IncompleteRead):
            return 0, ""

    @property
    def status(self):
        return json.loads(self.get("/status")[1] or "{}")

    @property
    def phase(self):
        return self.status.get("phase")

    @property
    def ready(self):
        return self.get("/readyz")[0] == 200

    @property
    def report(self):
        return json.loads(self.report_path.read_text())

    @property
    def logs(self):
        return [json.loads(line) for line in self.output.splitlines() if line.startswith('{"time"')]

    def metric(self, name, **labels):
        """The sum of the samples of `drain_agent_<name>` that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"drain_agent_{name}" and labels.items() <= sample.labels.items()
        )

    def cli(self, *arguments):
        return subprocess.run([COMMAND, *arguments], env=self.env, capture_output=True, text=True, timeout=60)

    def _in_phase(self, phases):
        assert self.running, f"the agent exited with {self.popen.returncode}:\n{self.output}"
        return self.phase in phases

    def wait_phase(self, *phases):
        wait_until(lambda: self._in_phase(phases), f"phase {phases}")
        return self

    def shed(self):
        """Send SIGTERM, and wait until connections have been told to leave."""
        self.signal()
        wait_until(lambda: any(line["message"] == "shedding" for line in self.logs), "shedding")

    def closed(self):
        """Wait for a clean exit. Returns the report's counts that are not 0, by (protocol, outcome)."""
        assert self.wait() == 0
        by_protocol = self.report["connections"].items()
        return {(p, outcome): n for p, counts in by_protocol for outcome, n in counts.items() if n}

    async def reaches(self, *phases):
        await until(lambda: self._in_phase(phases), f"phase {phases}")
        return self

    async def exits(self, timeout=60):
        await until(lambda: not self.running, "the agent's exit", timeout)
        return self.popen.returncode
