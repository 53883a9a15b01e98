"""One test's job, under a name of its own, on a Nomad that other tests share. Traefik is in front."""

import contextlib
import os
from pathlib import Path

from tests.support import app
from tests.support.load import Load
from tests.support.nomad import SECOND, Allocation, Job, accept_old_consul, task
from tests.support.routers import traefik_tags

AGENT_IMAGE = os.environ.get("AGENT_IMAGE", "localhost/drain-agent:test")
QUIT_IMAGE = os.environ.get("QUIT_IMAGE", "localhost/drain-agent-quit:test")
WEBSOCKETS = 20
_HERE = Path(__file__).parent
_SHIPPED_JOB = _HERE.parents[1] / "deploy/nomad/docker.nomad.hcl"
_PLAIN_JOB = _HERE / "plain.nomad.hcl"
_SCRIPTS = [Path(app.__file__), _HERE / "sample_app.py"]


class Service(Job):
    def __init__(self, nomad, name, router):
        super().__init__(nomad, name)
        self.router = router
        self._next_job_version = 0

    def shipped(self):
        command = ["python", "/local/sample_app.py", "--port=8081"]
        images = {"agent_image": AGENT_IMAGE, "app_image": AGENT_IMAGE}
        return self.nomad.parse(_SHIPPED_JOB, app_command=command, app_check="/health", **images)

    def plain(self):
        """The agent's image has all that the sample app needs."""
        return self.nomad.parse(_PLAIN_JOB, app_image=AGENT_IMAGE)

    def injected(self, *flags, app_image=AGENT_IMAGE, on_host=False):
        text = _PLAIN_JOB.read_text()
        if on_host:
            text = text.replace('mode = "bridge"', "").replace("{ to = 8080 }", "{}")
            text = text.replace("8080", "${NOMAD_PORT_http}").replace(
                "config {", 'config {\nnetwork_mode = "host"'
            )
        path = self.nomad.injected(text, *flags, image=AGENT_IMAGE)
        return self.nomad.parse(path, app_image=app_image)

    def submit(self, job, version, change=None):
        """Returns Nomad's number for this version of the job."""
        job |= {"ID": self.name, "Name": self.name}
        (group,) = job["TaskGroups"]
        group["Services"] = [group["Services"][0] | {"Name": self.name, "Tags": traefik_tags(self.name)}]
        group["Update"]["MinHealthyTime"] = SECOND
        accept_old_consul(group)
        own = task(group, "app")
        own["Config"]["args"].append(f"--name={version}-${{NOMAD_ALLOC_ID}}")
        own["Templates"] = [
            {"DestPath": f"local/{each.name}", "EmbeddedTmpl": each.read_text()} for each in _SCRIPTS
        ]
        if group["Tasks"][-1]["Name"] == "drain-agent":
            group["Tasks"][-1]["Env"]["DRAIN_REPORT_FILE"] = "${NOMAD_ALLOC_DIR}/report.json"
        if change:
            change(group)
        self._port = group["Services"][0]["PortLabel"]
        self.nomad.api("POST", "/v1/jobs", {"Job": job})
        self._next_job_version += 1
        return self._next_job_version - 1

    def deploy(self, job, version, change=None):
        """Returns the new allocations, once they are all that is left and all that the router knows."""
        old = self.allocations() if self._next_job_version else []
        self.wait_deployment(self.submit(job, version, change))
        self.wait_stopped(old)
        new = self.allocations()
        self.router.wait_targets(self.name, *(each.ports[self._port] for each in new))
        return new

    def allocations(self, job_version=None):
        return [Allocation(self.nomad, each) for each in self.allocation_ids(job_version)]

    @contextlib.contextmanager
    def load(self):
        with Load(self.router.ports[self.name], posts=4, websockets=WEBSOCKETS, limit=280) as load:
            load.wait_on()
            yield load

    def remove(self):
        """Also prints what a failed test needs."""
        everything = self.nomad.api("GET", f"/v1/job/{self.name}/allocations")
        print(*(Allocation(self.nomad, each["ID"]).describe() for each in everything), sep="\n")
        if self._next_job_version:
            self.nomad.api("DELETE", f"/v1/job/{self.name}?purge=true")
