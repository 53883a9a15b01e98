"""`validate -- CMD`: starts the app as the wrapper would, checks it, and stops it."""

import asyncio
import contextlib
import signal

from agent.config.settings import Settings
from agent.tools.validate.app import check_app, http_problem, port_problem, problem_of_port
from agent.tools.validate.result import Result
from agent.workload.http_check import app_check
from agent.workload.process import AppProcess

DEFAULT_START_TIMEOUT = 30.0
_POLL = 0.1
_KILL_WAIT = 2.0


async def try_app(command: list[str], settings: Settings) -> list[Result]:
    for port in settings.all_ports:
        if not await problem_of_port(port, settings):
            detail = f"something already listens on {port.app_address}, so the command was not run"
            return [Result("FAIL", "App start", detail, "Stop it, or leave out -- CMD to check it instead.")]
    try:
        app = AppProcess(command, lambda: None)
    except OSError as error:
        return [
            Result("FAIL", "App start", f"cannot run {command[0]!r}: {error.strerror}", "Check the command.")
        ]
    try:
        results = [await _start(app, settings, settings.start_timeout or DEFAULT_START_TIMEOUT)]
        if app.exit_status is None:
            results += await check_app(settings)
            results.append(await _stop(app, settings))
        return results
    finally:
        # Processes are left after an interrupt, or if the app exited before its workers. A second interrupt
        # kills them at once.
        if not app.group_is_gone:
            await _stop(app, settings)


async def _start(app: AppProcess, settings: Settings, patience: float) -> Result:
    loop = asyncio.get_running_loop()
    began, check = loop.time(), app_check(settings)
    while True:
        problem = await port_problem(settings) or (check and await http_problem(check, settings))
        app.reap()
        if app.exit_status is not None:
            fix = "Its own output may say why. The command must stay in the foreground."
            return Result("FAIL", "App start", f"it exited with status {app.exit_status}", fix)
        if not problem:
            return Result("ok", "App start", f"healthy after {loop.time() - began:.1f}s")
        if loop.time() - began >= patience:
            fix = "If it needs longer, set DRAIN_START_TIMEOUT."
            return Result("FAIL", "App start", f"not healthy within {patience:g}s", fix)
        await asyncio.sleep(_POLL)


async def _stop(app: AppProcess, settings: Settings) -> Result:
    loop, name = asyncio.get_running_loop(), settings.stop_signal.name
    began = loop.time()
    try:
        async with asyncio.timeout(settings.timeout):
            await app.stop(settings.stop_signal)
    except TimeoutError:
        detail = f"still running {settings.timeout:g}s after {name}, so it was killed"
        return Result("FAIL", "App stop", detail, "Set DRAIN_STOP_SIGNAL to the signal that stops it.")
    finally:
        if not app.group_is_gone:
            app.signal_group(signal.SIGKILL)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(app.stop(signal.SIGKILL), _KILL_WAIT)
    return Result(
        "ok", "App stop", f"exited with status {app.exit_status}, {loop.time() - began:.1f}s after {name}"
    )
