"""A client for any Nomad, and a real, private, one-node Nomad on loopback with the raw_exec driver."""

import contextlib
import http.client
import json
import os
import shutil
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from tests.support.agent import COMMAND, clean_environment
from tests.support.net import PORT_COUNT, fetch, free_port, wait_until
from tests.support.process import Process
from tests.support.programs import require, unavailable

# In these namespaces Nomad is not root and sees no cgroups, and its tasks die when it does.
CONFINED = [
    *("unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc", "sh", "-c"),
    'mount -t tmpfs none /sys/fs/cgroup && exec unshare --map-user=65534 --map-group=65534 "$0" "$@"',
]
DYNAMIC_PORTS = 50
SECOND = 10**9
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class NomadClient:
    """Talks to the Nomad that `env` names in NOMAD_ADDR."""

    def __init__(self, folder, env):
        self.program = require("nomad")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._env = env

    def text(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"X-Nomad-Token": self._env.get("NOMAD_TOKEN", "")}
        request = urllib.request.Request(self._env["NOMAD_ADDR"] + path, data, headers, method=method)
        try:
            with _WITHOUT_PROXY.open(request, timeout=30) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                raise AssertionError(f"{method} {path}: {error.code} {error.read().decode()}") from None

    def api(self, method, path, body=None):
        return json.loads(self.text(method, path, body))

    def cli(self, *arguments):
        """Run Nomad's own command, from a folder that holds no job file, and return its output."""
        command = [self.program, *map(str, arguments)]
        done = subprocess.run(
            command, env=self._env, cwd=self.folder, capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def parse(self, path, **variables):
        """A job file as the API takes it."""
        texts = {
            name: value if isinstance(value, str) else _as_hcl(value) for name, value in variables.items()
        }
        flags = [f"-var={name}={text}" for name, text in texts.items()]
        return json.loads(self.cli("job", "run", "-output", *flags, path))["Job"]

    def injected(self, text, *flags, image="unused"):
        """The path of a job file that `drain-agent inject` has made of `text`."""
        command = [COMMAND, "inject", "--image", image, *flags]
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        path = self.folder / "injected.nomad.hcl"
        path.write_text(done.stdout)
        return path


class Job:
    """Follows one job's deployments."""

    def __init__(self, nomad, name):
        self.nomad, self.name = nomad, name

    def deployment(self, job_version):
        deployments = self.nomad.api("GET", f"/v1/job/{self.name}/deployments")
        return next((each for each in deployments if each["JobVersion"] == job_version), {})

    def wait_deployment(self, job_version, status="successful"):
        def has_ended():
            found = self.deployment(job_version).get("Status")
            return found in ("successful", "failed", "cancelled") and found

        assert wait_slowly(has_ended, f"deployment {job_version} to end") == status

    def allocation_ids(self, job_version=None):
        """Those of one version of the job, or else those that Nomad wants running."""
        return [
            each["ID"]
            for each in self.nomad.api("GET", f"/v1/job/{self.name}/allocations")
            if (each["DesiredStatus"] == "run" if job_version is None else each["JobVersion"] == job_version)
        ]

    def wait_stopped(self, allocations):
        wait_slowly(lambda: all(each.stopped for each in allocations), "the allocations to stop")


class Allocation:
    def __init__(self, nomad, allocation_id):
        self._nomad, self.id = nomad, allocation_id
        ports = self.read()["AllocatedResources"]["Shared"]["Ports"]
        self.ports = {port["Label"]: port["Value"] for port in ports}
        self.host = ports[0]["HostIP"]

    def read(self):
        return self._nomad.api("GET", f"/v1/allocation/{self.id}")

    def file(self, path):
        """The text of a file under NOMAD_ALLOC_DIR, or "" while there is none."""
        with contextlib.suppress(AssertionError):
            return self._nomad.text("GET", f"/v1/client/fs/cat/{self.id}?path=alloc/{path}")
        return ""

    def events(self, task):
        return [event["Type"] for event in self.read()["TaskStates"][task]["Events"]]

    @property
    def stopped(self):
        return self.read()["ClientStatus"] in ("complete", "failed")

    @property
    def app_output(self):
        return self.file("logs/app.stdout.0")

    @property
    def app_starts(self):
        return self.app_output.count("is listening")

    @property
    def report(self):
        return json.loads(self.file("report.json"))

    @property
    def status(self):
        """The agent's, or {} while it is away."""
        with contextlib.suppress(OSError, http.client.HTTPException):
            return json.loads(fetch(self.ports["drain"], "/status", host=self.host)[1])
        return {}

    def describe(self):
        """For a test that failed."""
        lines = []
        for task, state in (self.read()["TaskStates"] or {}).items():
            lines.append(f"== {self.id[:8]} {task}")
            for event in state["Events"]:
                at = time.strftime("%T", time.gmtime(event["Time"] / SECOND))
                lines.append(f"{at} {event['Type']}: {event['DisplayMessage']}")
            lines += [self.file(f"logs/{task}.{stream}.0") for stream in ("stdout", "stderr")]
        return "\n".join(lines)


def task(group, name):
    return next(task for task in group["Tasks"] if task["Name"] == name)


def accept_old_consul(group):
    """Replaces Nomad's own demand for Consul 1.8, since conda-forge has only 1.7."""
    group["Constraints"] = [{"LTarget": "${attr.consul.version}", "Operand": "semver", "RTarget": ">= 1.7.0"}]


def wait_slowly(condition, what):
    """Every question costs Nomad some CPU."""
    return wait_until(lambda: condition() or time.sleep(0.2), what, timeout=120)


class Nomad(NomadClient):
    """`with Nomad(folder, consul) as nomad:`. Without a Consul, it has only its own service registry."""

    def __init__(self, folder, consul=None):
        self.port = free_port()
        env = clean_environment() | {"NOMAD_ADDR": f"http://127.0.0.1:{self.port}"}
        env["PATH"] = f"{COMMAND.parent}{os.pathsep}{env['PATH']}"  # an injected job calls `drain-agent`
        super().__init__(Path(folder) / f"nomad-{self.port}", env)
        # By default these ask cloud metadata addresses and local ports that are not ours.
        probes = ["env_aws", "env_gce", "env_azure", "env_digitalocean", "vault"]
        first_port = _claim_dynamic_ports()
        self._config = {
            "name": f"node-{self.port}",
            "data_dir": str(self.folder / "data"),
            "bind_addr": "127.0.0.1",
            "advertise": dict.fromkeys(("http", "rpc", "serf"), "127.0.0.1"),
            "ports": {"http": self.port, "rpc": free_port(), "serf": free_port()},
            "disable_update_check": True,
            "log_level": "warn",
            "limits": {"http_max_conns_per_client": 0},
            "server": {"heartbeat_grace": "5m"},
            "client": {
                "enabled": True,
                "network_interface": "lo",
                "min_dynamic_port": first_port,
                "max_dynamic_port": first_port + DYNAMIC_PORTS - 1,
                "cpu_total_compute": 10000,
                "gc_disk_usage_threshold": 100,  # tests read the files of stopped allocations
                "gc_inode_usage_threshold": 100,
                "template": {"wait": {"min": "100ms", "max": "1s"}},
                "options": {
                    "fingerprint.denylist": ",".join(probes if consul else [*probes, "consul"]),
                    "driver.allowlist": "raw_exec",
                },
            },
            "plugin": {"raw_exec": {"config": {"enabled": True}}},
            "consul": {
                "address": consul.address if consul else f"127.0.0.1:{free_port()}",
                "auto_advertise": False,
                "server_auto_join": False,
                "client_auto_join": False,
            },
        }

    def __enter__(self):
        if not shutil.which("unshare") or subprocess.run([*CONFINED, "true"], capture_output=True).returncode:
            unavailable("Nomad's tests need util-linux's unshare, and user namespaces that a user may create")
        path = self.folder / "config.json"
        path.write_text(json.dumps(self._config))
        command = [*CONFINED, self.program, "agent", "-dev", f"-config={path}"]
        # For the sockets of its plugins. A test's folder can be longer than a socket's path may be.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.process = Process(command, self.folder / "log", env=self._env | {"TMPDIR": self._scratch.name})
        try:
            wait_until(self._has_node, "Nomad to start", timeout=60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self._scratch.cleanup()

    def _has_node(self):
        assert self.process.running, f"Nomad exited:\n{self.process.output}"
        with contextlib.suppress(OSError, AssertionError):
            return any(node["Status"] == "ready" for node in self.api("GET", "/v1/nodes"))

    def allocation_folder(self, allocation_id):
        """What the tasks know as NOMAD_ALLOC_DIR."""
        return self.folder / "data/alloc" / allocation_id / "alloc"


def _as_hcl(value):
    return json.dumps(value).replace("${", "$${")


def _claim_dynamic_ports():
    """The first of `DYNAMIC_PORTS` ports that no other test's Nomad hands out."""
    while (port := free_port()) % DYNAMIC_PORTS:
        pass
    return port + PORT_COUNT
