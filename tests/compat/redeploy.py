"""One redeploy: a client works on the old instance, which is then stopped while a new one takes over."""

import asyncio
import os
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.machine import BenchmarkError, program
from tests.compat import tally, tools
from tests.compat.model import Front, Row, Tls, Way
from tests.rig import Rig, check_running, redeploy, wait_for, within
from tests.rig.fronts import FAST, SLOW, Balancer, Certificates, Link
from tests.rig.mesh import Mesh
from tests.support.agent import Agent
from tests.support.net import accepts, free_port
from tests.support.process import Process

# Seconds from the start of the stop. The delay is as long as the agent's default deadline.
ROUTER_LAG, DELAY, KILL_TIMEOUT = 1, 20, 30
# Seconds for the workers to reach the new instance once the old one is gone. The slowest library takes 5.
SETTLE = 12


@dataclass(frozen=True)
class Result:
    losses: tally.Losses
    # From the start of the stop until the old instance was gone.
    seconds: float
    # The outcome in the agent's report. A delay has none.
    outcome: str | None


@dataclass(frozen=True)
class Lab:
    """What all redeploys share."""

    agent: Path
    certificates: Certificates
    # Starting programs is what takes CPU, so few redeploys may do it at once.
    starting: asyncio.Semaphore


def advised_settings(row: Row, cert: object, key: object) -> dict[str, object]:
    settings: dict[str, object] = dict(row.advice)
    if row.agent_ends_tls:
        settings |= {"TLS_CERT": cert, "TLS_KEY": key}
        if row.tls is Tls.APP:
            settings["APP_TLS"] = "true"
        elif row.client.http2:
            settings["TLS_ALPN"] = "h2"
    return settings


class Redeploy:
    def __init__(self, lab: Lab, row: Row, way: Way, folder: Path) -> None:
        self._lab, self._row, self._way, self._folder = lab, row, way, folder
        self._agent_ends_tls = row.agent_ends_tls and way is Way.ADVISED
        self._rig = Rig(folder)

    async def run(self) -> Result:
        workers = self._row.load.workers
        with self._rig:
            async with self._lab.starting:
                (old, old_port), (new, new_port) = await self._start_old(), await self._start_new()
                front, port = await self._start_front(old_port, new_port)
                client = self._start_client(port)
                await wait_for(
                    client,
                    lambda: (
                        len(tally.workers_on("old", client.output)) == workers
                        or tally.failures(client.output)
                    ),
                )
            await asyncio.sleep(self._row.load.lead)
            if early := tally.failures(client.output):
                raise BenchmarkError(f"work failed before the redeploy: {next(iter(early.values()))}")
            seconds = await redeploy(self._stop(old), front, ROUTER_LAG)
            await within(SETTLE, lambda: len(tally.workers_on("new", client.output)) == workers)
            for process in (client, new):
                check_running(process)
            losses = tally.count(workers, client.output, f"{old.output}\n{new.output}")
        return Result(losses, seconds, _outcome(old) if isinstance(old, Agent) else None)

    async def _stop(self, old: Process) -> None:
        began = time.monotonic()
        if isinstance(old, Agent):
            old.signal()
        else:
            await asyncio.sleep(DELAY)
            os.killpg(old.pid, self._row.stop_signal)  # The agent signals the whole group too.
        await within(began + KILL_TIMEOUT - time.monotonic(), lambda: not old.running)
        old.kill()

    async def _start_old(self) -> tuple[Process, int]:
        if self._way is Way.DELAY:
            return await self._start_app("old")
        return await self._start_agent("old")

    async def _start_new(self) -> tuple[Process, int]:
        """The new instance is never stopped, so it has an agent only if it needs one for TLS."""
        if self._agent_ends_tls and self._row.tls is not Tls.APP:
            return await self._start_agent("new")
        return await self._start_app("new")

    async def _start_app(self, name: str) -> tuple[Process, int]:
        port = free_port()
        command = tools.command(f"servers/{self._row.server.file}")
        return await self._rig.start_program(name, command, port, env=self._app_variables(name, port)), port

    async def _start_agent(self, name: str) -> tuple[Process, int]:
        app_port, files = free_port(), self._lab.certificates
        settings = advised_settings(self._row, files.cert, files.key) if self._way is Way.ADVISED else {}
        agent = Agent(
            self._folder,
            app_port,
            wrap=tools.command(f"servers/{self._row.server.file}"),
            # This drops the executable that `Agent` names, and runs the chosen one in its place.
            prefix=["sh", "-c", 'shift; exec "$0" "$@"', self._lab.agent],
            # With no bytecode cache, each of dozens of starts would compile the agent again.
            env=self._app_variables(name, app_port) | {"PYTHONDONTWRITEBYTECODE": ""},
            quick=False,
            STOP_SIGNAL=self._row.stop_signal.name,
            # This only shortens the start.
            MIN_HEALTHY_TIME=0,
            **settings,
        )
        self._rig.enter_context(agent)
        await wait_for(agent, lambda: accepts(app_port) and agent.ready)
        return agent, agent.port

    async def _start_front(self, old_port: int, new_port: int) -> tuple[Balancer | Link | Mesh, int]:
        row, files = self._row, self._lab.certificates
        if row.needs_envoy:
            http = row.front is Front.ENVOY_HTTP
            mesh = await self._rig.start_mesh(old_port, new_port, files, http=http, http2=row.client.http2)
            return mesh, mesh.port
        if rate := {Front.PACKETS: FAST, Front.SLOW_LINK: SLOW}.get(row.front):
            link = self._rig.start_link(old_port, new_port, rate)
            return link, link.port
        pair = files.pair if row.tls is Tls.BALANCER and not self._agent_ends_tls else None
        alpn = "h2" if row.client.http2 else "http/1.1"
        balancer = await self._rig.start_balancer([old_port], [new_port], pair, alpn)
        (port,) = balancer.ports
        if row.front is Front.SLOW_BALANCER:
            port = self._rig.start_link(port, port, SLOW).port
        return balancer, port

    def _start_client(self, port: int) -> Process:
        client, load, ca = self._row.client, self._row.load, self._lab.certificates.ca
        variables = {
            "URL": f"http://127.0.0.1:{port}",
            "VARIANT": client.variant,
            "WORKERS": load.workers,
            "PAUSE_MS": load.pause_ms,
            "SHARED": "1" if load.shared else "",
            "EAGER": "1" if load.eager else "",
            "SSL_CERT_FILE": ca,
        }
        if self._row.tls is not Tls.NONE:
            variables["URL"] = f"https://localhost:{port}"
            variables |= dict.fromkeys(["NODE_EXTRA_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"], ca)
        command = tools.command(f"clients/{client.file}")
        return self._rig.enter_context(
            Process(command, self._folder / "client.log", env=self._with(client.needs, variables))
        )

    def _app_variables(self, name: str, port: int) -> dict[str, str]:
        server, load, files = self._row.server, self._row.load, self._lab.certificates
        variables = {
            "NAME": name,
            "PORT": port,
            "VARIANT": server.variant,
            "WORK_MS": load.work_ms,
            "LONG_MS": load.long_ms,
            "LONG_BYTES": load.long_bytes,
        }
        if self._row.tls is Tls.APP:
            variables |= {"CERT": files.cert, "KEY": files.key}
        return self._with(server.needs, variables)

    def _with(self, needed: str | None, variables: dict[str, object]) -> dict[str, str]:
        """A small environment, so that no proxy setting of the caller's sends traffic elsewhere."""
        path = [str(Path(program(needed)).parent)] if needed else []
        basics = {"HOME": self._folder, "PATH": os.pathsep.join([*path, os.defpath])}
        return {name: str(value) for name, value in (basics | variables).items()}


def _outcome(agent: Agent) -> str:
    if not agent.report_path.exists():
        raise BenchmarkError(f"the agent wrote no report:\n{agent.output[-2000:]}")
    return agent.report["outcome"]
