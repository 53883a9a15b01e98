"""One redeploy: a client works on the old instance, which is then stopped while a new one takes over."""

import asyncio
import os
import signal
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.machine import BenchmarkError, program
from tests.compat import tally, tools
from tests.compat.model import Front, Row, Tls, Way
from tests.rig import Rig, check_running, redeploy, wait_for, within
from tests.rig.fronts import FAST, SLOW, Balancer, Certificates, Link
from tests.rig.mesh import Mesh
from tests.support.agent import Agent
from tests.support.net import free_port
from tests.support.process import Process

# These are seconds from the start of the stop. The delay is as long as the agent's default deadline.
ROUTER_LAG, DELAY = 1, 20
# Seconds from the end of the delay, or from the agent's deadline, until whatever is left is killed.
KILL_MARGIN = 10
# Seconds for the workers to reach the new instance once the old one is gone. The slowest library takes 5.
SETTLE = 12
# Seconds in which a worker that has just had an answer surely sends its next call.
FREEZE = 0.5


@dataclass(frozen=True)
class Result:
    losses: tally.Losses
    # From the start of the stop until the old instance was gone.
    seconds: float
    # The agent's report, which is empty for a delay.
    report: Mapping[str, Any]


@dataclass(frozen=True)
class Lab:
    """What all redeploys share."""

    agent: Path
    # Settings for every agent, by their whole names.
    variables: Mapping[str, str]
    certificates: Certificates
    # Starting programs is what takes CPU, so few redeploys may do it at once.
    starting: asyncio.Semaphore


def deadline(row: Row, way: Way) -> float:
    """Return the seconds that the old instance has for its drain or its delay."""
    return float(row.settings(way).get("TIMEOUT", f"{DELAY}s").removesuffix("s"))


class Redeploy:
    def __init__(self, lab: Lab, row: Row, way: Way, folder: Path) -> None:
        self._lab, self._row, self._way, self._folder = lab, row, way, folder
        self._agent_terminates_tls = row.agent_terminates_tls and way is not Way.DELAY
        self._rig = Rig(folder)

    async def run(self) -> Result:
        workers = self._row.load.workers
        with self._rig:
            async with self._lab.starting:
                old, old_port = await self._start_old()
                new, new_port = await self._start_app("new")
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
        return Result(losses, seconds, _report(old) if isinstance(old, Agent) else {})

    async def _stop(self, old: Process) -> None:
        began = time.monotonic()
        if isinstance(old, Agent):
            old.signal()
        else:
            await asyncio.sleep(DELAY)
            if self._row.known_loss and not self._row.load.pause_ms:
                # This delay must fail a call of every worker, so none may be caught between two calls.
                os.killpg(old.pid, signal.SIGSTOP)
                await asyncio.sleep(FREEZE)
            os.killpg(old.pid, self._row.stop_signal)  # The agent signals the whole group too.
            os.killpg(old.pid, signal.SIGCONT)
        await within(
            began + deadline(self._row, self._way) + KILL_MARGIN - time.monotonic(), lambda: not old.running
        )
        old.kill()

    async def _start_old(self) -> tuple[Process, int]:
        return await (self._start_app("old") if self._way is Way.DELAY else self._start_agent())

    async def _start_app(self, name: str) -> tuple[Process, int]:
        port = free_port()
        command = tools.command(f"servers/{self._row.server.file}")
        return await self._rig.start_program(name, command, port, env=self._app_variables(name, port)), port

    async def _start_agent(self) -> tuple[Process, int]:
        app_port = free_port()
        # A minimum healthy time of 0 shortens the start, and changes nothing in the drain.
        settings = {"STOP_SIGNAL": self._row.stop_signal.name, "MIN_HEALTHY_TIME": 0}
        agent = Agent(
            self._folder,
            app_port,
            wrap=tools.command(f"servers/{self._row.server.file}"),
            # This drops the executable that `Agent` names, and runs the chosen one in its place.
            prefix=["sh", "-c", 'shift; exec "$0" "$@"', self._lab.agent],
            # With no bytecode cache, each of dozens of starts would compile the agent again.
            env={
                **self._app_variables("old", app_port),
                "PYTHONDONTWRITEBYTECODE": "",
                **self._lab.variables,
            },
            quick=False,
            **settings | self._tls_wiring() | self._row.settings(self._way),
        )
        await self._rig.start(agent, app_port, agent.admin_port)
        await wait_for(agent, lambda: agent.ready)
        return agent, agent.port

    def _tls_wiring(self) -> dict[str, object]:
        if not self._agent_terminates_tls:
            return {}
        settings = {"TLS_CERT": self._lab.certificates.cert, "TLS_KEY": self._lab.certificates.key}
        if self._row.tls is Tls.APP:
            return settings | {"APP_TLS": "true"}
        return settings | ({"TLS_ALPN": "h2"} if self._row.client.http2 else {})

    async def _start_front(self, old_port: int, new_port: int) -> tuple[Balancer | Link | Mesh, int]:
        row, files = self._row, self._lab.certificates
        if row.needs_envoy:
            http = row.front is Front.ENVOY_HTTP
            mesh = await self._rig.start_mesh(old_port, new_port, files, http=http, http2=row.client.http2)
            return mesh, mesh.port
        if rate := {Front.PACKETS: FAST, Front.SLOW_LINK: SLOW}.get(row.front):
            link = self._rig.start_link(old_port, new_port, rate)
            return link, link.port
        pair = files.pair if row.tls is Tls.BALANCER and not self._agent_terminates_tls else None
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
            "STAGGER_MS": load.stagger_ms,
        }
        # The new instance is never stopped, so it has no agent, and terminates TLS itself in place of one.
        if self._row.tls is Tls.APP or (self._agent_terminates_tls and name == "new"):
            variables |= {"CERT": files.cert, "KEY": files.key}
        return self._with(server.needs, variables)

    def _with(self, needed: str | None, variables: dict[str, object]) -> dict[str, str]:
        """Return a small environment, so that no proxy setting of the caller's sends traffic elsewhere."""
        path = [str(Path(program(needed)).parent)] if needed else []
        basics = {"HOME": self._folder, "PATH": os.pathsep.join([*path, os.defpath])}
        return {name: str(value) for name, value in (basics | variables).items()}


def _report(agent: Agent) -> Mapping[str, Any]:
    if not agent.report_path.exists():
        raise BenchmarkError(f"the agent wrote no report:\n{agent.output[-2000:]}")
    return agent.report
