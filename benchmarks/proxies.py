"""The agent and its peers, as processes that start, and drain, in the same way."""

import asyncio
import contextlib
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

import aiohttp

from benchmarks import checkouts, machine, peer_configs
from benchmarks.machine import BenchmarkError, program
from benchmarks.peer_configs import Budget, Route
from tests.support.agent import Agent
from tests.support.net import accepts, free_port, until
from tests.support.process import Process


async def listening(process: Process, *ports: int) -> None:
    await until(lambda: not process.running or all(map(accepts, ports)), f"ports {ports}", 60)
    if not process.running:
        raise BenchmarkError(f"{process.popen.args!r} exited:\n{process.output}")


class Proxy:
    """Use it in an `async with`."""

    title: ClassVar[str]
    version_command: ClassVar[tuple[str, str] | None] = None
    drain_signal = signal.SIGTERM

    def __init__(self, folder: Path, routes: Sequence[Route], budget: Budget | None = None) -> None:
        self.routes = routes
        self.port = routes[0].port
        self.budget = budget or Budget()
        self.folder = folder / f"proxy-{self.port}"
        self.folder.mkdir()

    @classmethod
    def title_and_version(cls) -> str:
        return f"{cls.title} {machine.version_of(*cls.version_command)}" if cls.version_command else cls.title

    async def __aenter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            self.process = on_failure.enter_context(self.spawn())
            self.worker_pid = self.process.pid
            await listening(self.process, *(route.port for route in self.routes))
            await self.become_ready()
            on_failure.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.process.kill()

    def spawn(self) -> Process:
        raise NotImplementedError

    async def become_ready(self) -> None:
        """Wait for whatever an open port does not prove."""

    async def drain(self) -> None:
        """Drain as well as this proxy can, and return when the app may stop."""
        self.process.signal(self.drain_signal)
        await until(lambda: not self.process.running, f"the exit of {self.title}", self.budget.deadline + 10)

    def _write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def _start(self, *command: object, **options: object) -> Process:
        return Process(command, self.folder / "log", **options)


class _AgentFromSource(Agent):
    command = checkouts.COMMAND


class DrainAgent(Proxy):
    title = "drain-agent"
    version_command = ("drain-agent", "--version")
    source = machine.ROOT

    def spawn(self) -> Agent:
        main, *further = self.routes
        settings: dict[str, object] = {
            "MIN_DELAY": self.budget.delay,
            "TIMEOUT": self.budget.deadline,
            "STREAM_GRACE": 0,
            "MIN_HEALTHY_TIME": 0,
            "TLS_CERT": main.tls,
            "TLS_KEY": main.tls,
        }
        for route in further:
            settings[f"PORTS__P{route.port}__LISTEN"] = f"127.0.0.1:{route.port}"
            settings[f"PORTS__P{route.port}__APP_ADDRESS"] = route.app_port
        env = {"PYTHONPATH": self.source}
        self.agent = _AgentFromSource(
            self.folder, main.app_port, port=main.port, quick=False, env=env, **settings
        )
        return self.agent

    async def become_ready(self) -> None:
        await self.agent.reaches("serving")
        self.agent.get("/metrics")  # so that resident memory includes whatever a scrape loads


def earlier_agent(commit: str, folder: Path) -> type[DrainAgent]:
    class EarlierAgent(DrainAgent):
        title = f"drain-agent at {commit}"
        version_command = None
        source = checkouts.export(commit, folder)

    checkouts.compile_source(EarlierAgent.source)
    return EarlierAgent


class ByteRelay(Proxy):
    title = "Byte relay"

    def spawn(self) -> Process:
        (route,) = self.routes
        return self._start(
            sys.executable, "-m", "benchmarks.byte_relay", route.port, route.app_port, cwd=machine.ROOT
        )


class HAProxy(Proxy):
    title = "HAProxy"
    version_command = ("haproxy", "-v")
    drain_signal = signal.SIGUSR1

    def spawn(self) -> Process:
        config = self._write("haproxy.cfg", peer_configs.haproxy(self.routes, self.budget))
        return self._start(program("haproxy"), "-db", "-f", config)


def start_nginx(folder: Path, config: str) -> Process:
    (folder / "nginx.conf").write_text(config)
    return Process([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], folder / "log")


class Nginx(Proxy):
    title = "nginx"
    version_command = ("nginx", "-v")
    drain_signal = signal.SIGQUIT

    def spawn(self) -> Process:
        return start_nginx(self.folder, peer_configs.nginx(self.folder, self.routes, self.budget))

    async def become_ready(self) -> None:
        (self.worker_pid,) = await until(lambda: machine.children(self.process.pid), "nginx's worker")

    async def drain(self) -> None:
        await asyncio.sleep(self.budget.delay)  # nginx has no delay of its own: a hook sleeps for it
        await super().drain()


class Envoy(Proxy):
    title = "Envoy"
    version_command = ("envoy", "--version")
    QUIET = 1.0

    def spawn(self) -> Process:
        self.admin_port = free_port()
        config = self._write("envoy.json", peer_configs.envoy(self.routes, self.admin_port))
        options = "--concurrency 1 --disable-hot-restart --drain-strategy immediate --log-level error"
        return self._start(program("envoy"), "-c", config, *options.split())

    async def become_ready(self) -> None:
        async def live() -> bool:
            return accepts(self.admin_port) and "LIVE" in await self._admin("GET", "/ready")

        await until(live, "Envoy's readiness")

    async def drain(self) -> None:
        """Envoy never leaves by itself. This is the hook that meshes run: drain, wait for zero, stop."""
        deadline = time.monotonic() + self.budget.deadline
        await asyncio.sleep(self.budget.delay)
        await self._admin("POST", "/drain_listeners?graceful&skip_exit")
        last_busy = time.monotonic()
        while (now := time.monotonic()) < min(deadline, last_busy + self.QUIET):
            gauge = await self._admin("GET", "/stats?filter=http.traffic.downstream_cx_active")
            if int(gauge.rpartition(":")[2]):
                last_busy = now
            await asyncio.sleep(0.05)
        await super().drain()

    async def _admin(self, method: str, path: str) -> str:
        async with aiohttp.request(method, f"http://127.0.0.1:{self.admin_port}{path}") as response:
            return await response.text()


class Caddy(Proxy):
    title = "Caddy"
    version_command = ("caddy", "version")

    def spawn(self) -> Process:
        config = self._write("caddy.json", peer_configs.caddy(self.routes, self.budget))
        return self._start(program("caddy"), "run", "--config", config, env={"HOME": str(self.folder)})


class Traefik(Proxy):
    title = "Traefik"
    version_command = ("traefik", "version")

    def spawn(self) -> Process:
        routes = self._write("routes.yaml", peer_configs.traefik_routes(self.routes))
        config = self._write("traefik.yaml", peer_configs.traefik(self.routes, self.budget, routes))
        return self._start(program("traefik"), f"--configFile={config}")

    async def become_ready(self) -> None:
        async def routed() -> bool:
            async with aiohttp.request("GET", f"http://127.0.0.1:{self.port}/") as response:
                return await response.text() != "404 page not found\n"

        await until(routed, "Traefik's routes")
