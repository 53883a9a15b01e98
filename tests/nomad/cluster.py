"""The shipped jobs on Nomad, behind Traefik in TCP mode."""

import contextlib
import copy
import threading
from collections import Counter
from pathlib import Path

from tests.support import app
from tests.support.agent import COMMAND
from tests.support.load import Load
from tests.support.nomad import SECOND, Allocation, Job, accept_old_consul, task
from tests.support.routers import traefik_tags

JOBS = Path(__file__).parents[2] / "deploy/nomad"
RELEASED_JOB = Path(__file__).parents[1] / "released/host.nomad.hcl"
PLAIN_JOB = Path(__file__).with_name("plain.nomad.hcl")
SERVICES = ("web", "rpc")
WEBSOCKETS = 40
DRAINING = {"withdrawing", "shedding", "drained"}


def remove_launcher(group):
    config = task(group, "app")["Config"]
    _, config["command"], *config["args"] = config["args"]


class LocalAllocation(Allocation):
    """Reads its files from the disk, which is cheap enough to do many times a second."""

    def file(self, path):
        with contextlib.suppress(FileNotFoundError):
            return (self._nomad.allocation_folder(self.id) / path).read_text()
        return ""


class Cluster(Job):
    def __init__(self, folder, nomad, consul, router):
        super().__init__(nomad, "web")
        self.consul, self.router = consul, router
        self._handled = folder / "handled"

    def deploy(self, version, *, file="host", change=None, app_options=None, **variables):
        """Submit a shipped job, with the sample app. `change` may edit its group first."""
        options = {"name": version + "-${NOMAD_ALLOC_ID}", "record": self._handled, **(app_options or {})}
        job = self.nomad.parse(
            RELEASED_JOB if file == "released" else JOBS / f"{file}.nomad.hcl",
            agent_command=str(COMMAND),
            app_command=app.command("${NOMAD_PORT_app}", grpc_port="${NOMAD_PORT_app_grpc}", **options),
            **({"consul_address": self.consul.address} if self.consul else {"service_provider": "nomad"}),
            **variables,
        )
        (group,) = job["TaskGroups"]
        self._overlay(group)
        if change:
            change(group)
        self.nomad.api("POST", "/v1/jobs", {"Job": job})

    def deploy_plain(self, version, *, count, inject=(), change=None, in_task="", **app_options):
        """Submit a job written without the agent: injected with these flags, or as it is for None."""
        text = PLAIN_JOB.read_text().replace("count = 2", f"count = {count}")
        text = text.replace("      config {", f"      {in_task}\n      config {{")
        if not self.consul:
            text = text.replace("tags = var.tags", 'tags = var.tags\n      provider = "nomad"')
            text = text.replace('keyOrDefault \\"config\\" \\"\\"', "1")
        path = self.nomad.folder / "plain.nomad.hcl"
        path.write_text(text)
        if inject is not None:
            own = [f"CONSUL_HTTP_ADDR={self.consul.address}"] if self.consul else []
            own.append("DRAIN_REPORT_FILE=${NOMAD_ALLOC_DIR}/report.json")
            path = self.nomad.injected(text, *(f"--set={each}" for each in own), *inject)
        name = version + "-${NOMAD_ALLOC_ID}"
        python, *arguments = app.command(
            "${NOMAD_PORT_web_http}", name=name, record=self._handled, **app_options
        )
        job = self.nomad.parse(path, python=python, arguments=arguments, tags=traefik_tags("web"))
        (group,) = job["TaskGroups"]
        if self.consul:
            accept_old_consul(group)
        if change:
            change(group)
        self.nomad.api("POST", "/v1/jobs", {"Job": job})

    def start_plain(self, **options):
        self.deploy_plain("v1", **options)
        self.wait_deployment(0)
        allocations = self.allocations()
        ports = (each.ports.get("drain_web_http", each.ports["web-http"]) for each in allocations)
        self.router.wait_targets("web", *ports)
        return allocations

    def _overlay(self, group):
        """Add a gRPC port, the router's tags and a report file. The agent's timings stay as shipped."""
        group["Networks"][0]["DynamicPorts"] += [{"Label": "grpc"}, {"Label": "app_grpc"}]
        web = group["Services"][0]
        web["Tags"] = traefik_tags("web")
        rpc = copy.deepcopy(web) | {"Name": "rpc", "PortLabel": "grpc", "Tags": traefik_tags("rpc")}
        group["Services"].insert(1, rpc)
        group["Tasks"][-1]["Env"] |= {
            "DRAIN_PORTS__GRPC__LISTEN": "${NOMAD_ADDR_grpc}",
            "DRAIN_PORTS__GRPC__APP_ADDRESS": "${NOMAD_PORT_app_grpc}",
            "DRAIN_REPORT_FILE": "${NOMAD_ALLOC_DIR}/report.json",
        }
        group["Update"]["MinHealthyTime"] = SECOND
        if self.consul:
            accept_old_consul(group)

    def allocations(self, job_version=None):
        return [LocalAllocation(self.nomad, each) for each in self.allocation_ids(job_version)]

    def start(self, **options):
        """Deploy v1 and return its allocations, once the router sends to them all."""
        self.deploy("v1", **options)
        self.wait_deployment(0)
        allocations = self.allocations()
        self.wait_routed(allocations)
        return allocations

    def wait_routed(self, allocations):
        for service, port in zip(SERVICES, ("http", "grpc"), strict=True):
            self.router.wait_targets(service, *(each.ports[port] for each in allocations))

    def offers(self, allocation):
        return any(
            allocation.id in service_id for name in SERVICES for service_id in self.consul.offered(name)
        )

    @contextlib.contextmanager
    def load(self, **counts):
        counts = {"posts": 8, "channels": 2, "websockets": WEBSOCKETS} | counts
        with Load(self.router.ports["web"], grpc_port=self.router.ports["rpc"], **counts) as load:
            load.wait_on("v1")
            yield load

    def assert_nothing_lost(self, load):
        assert load.losses == {}
        assert load.close_codes[1001] > 0
        assert Counter(self._handled.read_text().split()) == Counter(
            load.answered["post"] + load.answered["grpc"]
        )

    @contextlib.contextmanager
    def watch(self, sample):
        """Yields a list that gains each new value of `sample()`."""
        values, done = [], threading.Event()

        def run():
            while not done.wait(0.05):
                if values[-1:] != [value := sample()]:
                    values.append(value)

        values.append(sample())
        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield values
        finally:
            done.set()
            thread.join()

    def describe(self):
        """For a test that failed."""
        ids = [each["ID"] for each in self.nomad.api("GET", "/v1/allocations")]
        return "\n".join(
            [self.nomad.process.output, *(LocalAllocation(self.nomad, id_).describe() for id_ in ids)]
        )
