"""Starts programs, routes traffic to them and stops them, for `make compat`, the soak and the scorecard."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from benchmarks.machine import BenchmarkError
from tests.rig.fronts import Balancer, Certificates, Link
from tests.rig.mesh import Mesh
from tests.support.agent import Agent
from tests.support.consul import Consul
from tests.support.net import accepts
from tests.support.process import Process
from tests.support.routers import Traefik

START_TIMEOUT = 90

Started = TypeVar("Started", bound=Process)


class Rig(contextlib.ExitStack):
    """Use it in a `with`, which kills whatever it has started. Each program's log goes to `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    async def start(self, process: Started, *ports: int) -> Started:
        """Take charge of a process, and wait until it listens on these ports."""
        self.enter_context(process)
        await wait_for(process, lambda: all(map(accepts, ports)))
        return process

    async def start_program(
        self, name: str, command: Sequence[object], *ports: int, env: Mapping[str, str] | None = None
    ) -> Process:
        return await self.start(Process(command, self.folder / f"{name}.log", env=env), *ports)

    async def start_balancer(
        self, old_ports: Sequence[int], new_ports: Sequence[int], pair: Path | None = None, alpn: str = ""
    ) -> Balancer:
        balancer = Balancer(self.folder, old_ports, new_ports, pair, alpn)
        return await self.start(balancer, *balancer.ports)

    def start_link(self, old_port: int, new_port: int, rate: int) -> Link:
        return self.enter_context(contextlib.closing(Link(old_port, new_port, rate)))

    async def start_mesh(
        self, old_port: int, new_port: int, certificates: Certificates, *, http: bool, http2: bool
    ) -> Mesh:
        mesh = Mesh(self.folder, certificates, http=http, http2=http2)
        await self.start(mesh.start_sidecars(old_port, new_port), mesh.sidecar_ports["new"])
        await self.start(mesh.start_caller(), mesh.port)
        return mesh

    def start_consul_and_traefik(self, services: Sequence[str]) -> tuple[Consul, Traefik]:
        """Start a load balancer that needs no `move`, because it follows Consul's catalog."""
        consul = self.enter_context(Consul(self.folder))
        return consul, self.enter_context(Traefik(self.folder, services, consul_port=consul.port))


async def redeploy(stop: Awaitable[object], front: Balancer | Link | Mesh, lag: float) -> float:
    """Run `stop`, and move new connections `lag` seconds after it begins. Return the seconds that it took."""

    async def move() -> None:
        await asyncio.sleep(lag)
        await front.move()

    began, moving = time.monotonic(), asyncio.create_task(move())
    try:
        await stop
        seconds = time.monotonic() - began
        await moving
    finally:
        moving.cancel()
    return seconds


async def within(seconds: float, condition: Callable[[], object]) -> bool:
    """Return whether the condition came true in time. It polls slowly, since many rigs may share a loop."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.1)
    return True


async def wait_for(process: Process, condition: Callable[[], object]) -> None:
    """Wait until a process that is starting has made the condition true. If it does not, show its log."""
    if not await within(START_TIMEOUT, lambda: not process.running or condition()):
        raise BenchmarkError(
            f"{_name(process)} was not ready in {START_TIMEOUT} s:\n{process.output[-2000:]}"
        )
    check_running(process)


def check_running(process: Process) -> None:
    if not process.running:
        raise BenchmarkError(f"{_name(process)} exited:\n{process.output[-2000:]}")


def _name(process: Process) -> str:
    return "the agent" if isinstance(process, Agent) else process.log_path.stem
