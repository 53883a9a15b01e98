"""The guide's Connect job under a name of its own, and a caller that reaches it through the mesh."""

import contextlib
import json
import os
import re
import subprocess
import uuid
from pathlib import Path

from tests.connect import guide
from tests.docker.service import AGENT_IMAGE
from tests.support import app
from tests.support.agent import COMMAND
from tests.support.load import Load
from tests.support.net import fetch
from tests.support.nomad import Allocation, Job, NomadClient, wait_slowly

WEBSOCKETS = 30
_HERE = Path(__file__).parent


class Shop(Job):
    def __init__(self, folder):
        super().__init__(NomadClient(folder, dict(os.environ)), f"drain-test-{uuid.uuid4().hex[:8]}")
        self._version = 1

    def prepare(self):
        for version in (1, 2):
            arguments = f"--build-arg AGENT_IMAGE={AGENT_IMAGE} --build-arg VERSION={version}"
            command = ["docker", "build", "-q", *arguments.split(), "-t", f"{self.name}:{version}"]
            subprocess.run([*command, "-f", _HERE / "Dockerfile", Path(app.__file__).parent], check=True)
        self.write("caller.nomad.hcl", (_HERE / "caller.nomad.hcl").read_text())
        self.run(f"nomad job run -var image={AGENT_IMAGE} caller.nomad.hcl")
        (caller,) = Job(self.nomad, f"{self.name}-caller").allocation_ids()
        caller = Allocation(self.nomad, caller)
        self.host, self.port = caller.host, caller.ports["entrance"]
        self.release(1)

    def release(self, version):
        """Write the job anew, with this version of the app's image."""
        self._version = version
        self.write("shop.nomad.hcl", *guide.blocks("hcl"))

    def write(self, name, text):
        (self.nomad.folder / name).write_text(self._as_ours(text))

    def run(self, command, allocation=None):
        folders = [str(COMMAND.parent), str(Path(self.nomad.program).parent), os.environ["PATH"]]
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", self._as_ours(command)],
            cwd=self.nomad.folder,
            env=os.environ | {"PATH": os.pathsep.join(folders), "ALLOC": allocation.id if allocation else ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def deploy(self, *commands):
        """Run the commands, and return the new allocations once they are all that is left."""
        old = self.allocations()
        for command in commands:
            self.run(command)
        self.wait_stopped(old)
        return self.wait_serving()

    def allocations(self):
        return [Allocation(self.nomad, each) for each in self.allocation_ids()]

    def wait_serving(self):
        """Return the two allocations, once each has answered through the mesh."""
        seen = set()

        def have_all_answered():
            with contextlib.suppress(OSError):
                seen.add(fetch(self.port, "/", host=self.host)[1].strip().partition("-")[2])
            return len(wanted := set(self.allocation_ids())) == 2 and wanted <= seen

        wait_slowly(have_all_answered, "both allocations to answer")
        return self.allocations()

    @contextlib.contextmanager
    def load(self):
        counts = {"posts": 20, "websockets": WEBSOCKETS, "always_in_flight": True}
        with Load(self.port, host=self.host, limit=560, **counts) as load:
            load.wait_on()
            yield load
        print(f"{len(load.answered['post'])} requests; closes {dict(load.close_codes)}; lost {load.losses}")

    def reports(self, command, allocation):
        return [json.loads(line) for line in self.run(command, allocation).splitlines()]

    def remove(self):
        """Also prints what a failed test needs."""
        for each in self.nomad.api("GET", f"/v1/job/{self.name}/allocations"):
            print(Allocation(self.nomad, each["ID"]).describe())
        for job in self.nomad.api("GET", f"/v1/jobs?prefix={self.name}"):
            self.nomad.api("DELETE", f"/v1/job/{job['ID']}?purge=true")
        subprocess.run(["docker", "rmi", "-f", f"{self.name}:1", f"{self.name}:2"], capture_output=True)

    def _as_ours(self, text):
        text = text.replace(guide.AGENT_IMAGE, AGENT_IMAGE).replace("shop:1", f"shop:{self._version}")
        return re.sub(r"\bshop\b(?!\.nomad)", self.name, text)
