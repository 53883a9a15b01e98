"""One instance of the demo's app, as a real process: alone, or wrapped by the real agent."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import aiohttp

from agent.base.address import LOOPBACK
from agent.base.errors import CommandError
from agent.config.env_file import OUR_PREFIXES

# -P keeps a folder named "agent" in the current directory from being taken for this package.
PYTHON = (sys.executable, "-P", "-m")
START_TIMEOUT = 30
EXIT_TIMEOUT = 30


class Instance:
    """One running instance. `agent_settings` are the agent's variables, or None to run without it."""

    def __init__(self, agent_settings: Mapping[str, str] | None) -> None:
        self._agent_settings = agent_settings
        self._name = "the sample app" if agent_settings is None else "the agent"
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def ready(self) -> None:
        try:
            async with asyncio.timeout(START_TIMEOUT), aiohttp.ClientSession() as session:
                while self._process.poll() is None:
                    with contextlib.suppress(aiohttp.ClientError):
                        async with session.get(self._ready_url) as response:
                            if response.ok:
                                return
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise self._error(f"was not ready within {START_TIMEOUT} s") from None
        raise self._error(f"exited with status {self._process.returncode}")

    def terminate(self) -> None:
        self._process.terminate()

    async def exited(self) -> None:
        try:
            async with asyncio.timeout(EXIT_TIMEOUT):
                while self._process.poll() is None:
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise self._error(f"did not exit within {EXIT_TIMEOUT} s") from None

    def report(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self._folder / "report.json").read_text()))
        except (OSError, ValueError):
            raise self._error("left no report") from None

    def _start(self) -> None:
        self._folder = Path(
            self._stack.enter_context(tempfile.TemporaryDirectory(prefix="drain-agent-demo-"))
        )
        self.port = app_port = self._reserve_port()
        self._ready_url = f"http://{LOOPBACK}:{app_port}/events"
        command = [*PYTHON, "agent.tools.traffic.sample_app", str(app_port)]
        environment = _clean_environment()
        if self._agent_settings is not None:
            self.port, admin_port = self._reserve_port(), self._reserve_port()
            self._ready_url = f"http://{LOOPBACK}:{admin_port}/readyz"
            command = [*PYTHON, "agent", "run", "--", *command]
            environment |= {
                "DRAIN_LISTEN": f"{LOOPBACK}:{self.port}",
                "DRAIN_APP_ADDRESS": f"{LOOPBACK}:{app_port}",
                "DRAIN_ADMIN_LISTEN": f"{LOOPBACK}:{admin_port}",
                "DRAIN_CONTROL_DIR": str(self._folder / "control"),
                "DRAIN_REPORT_FILE": str(self._folder / "report.json"),
                **self._agent_settings,
            }
        with open(self._folder / "log", "wb") as log:
            # A session of its own keeps the terminal's Ctrl-C from starting a drain.
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._stack.callback(self._kill)

    def _kill(self) -> None:
        self._process.kill()
        # `communicate` closes the input, which ends an app that the agent wrapped. It also waits for that
        # app, because the app shares the agent's output pipe and keeps it open until it exits.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=EXIT_TIMEOUT)

    def _reserve_port(self) -> int:
        holder = self._stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        port: int = holder.getsockname()[1]
        # Linux lets a server bind beside the holder, and meanwhile gives the port to nobody else.
        if sys.platform != "linux":
            holder.close()
        return port

    def _error(self, what: str) -> CommandError:
        log = (self._folder / "log").read_text(errors="replace").splitlines()
        return CommandError("\n  ".join([f"{self._name} {what}", *log[-20:]]))


def _clean_environment() -> dict[str, str]:
    """Return the environment without the user's settings, which could register the demo in their Consul."""
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(OUR_PREFIXES)
    }
    root = str(Path(__file__).parents[2])
    if sys.path[0] == root:  # This is `python -m agent` in a checkout, which -P would hide.
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [root, environment.get("PYTHONPATH")]))
    return environment
