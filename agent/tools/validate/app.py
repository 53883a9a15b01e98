"""Checks that the app is healthy, as the agent would."""

import asyncio
import dataclasses
import os

from agent.base.ports import Port
from agent.config.settings import Settings
from agent.tools.validate.request import send_request
from agent.tools.validate.result import Result
from agent.workload import dial, probe
from agent.workload.http_check import HttpCheck, app_check

# Under Kubernetes and Nomad the app keeps its own probes and checks, which the agent need not repeat.
_PLATFORM_VARIABLES = ("POD_NAME", "KUBERNETES_SERVICE_HOST", "NOMAD_ALLOC_ID")
_ONLY_A_CONNECT = Result(
    "warn",
    "App check",
    "there is none but a TCP connect, which an app passes while it warms up or hangs",
    "Set DRAIN_APP_CHECK to a path that answers 2xx, such as /healthz.",
)


async def check_app(settings: Settings) -> list[Result]:
    if problem := await port_problem(settings):
        fix = "Start the app, or set DRAIN_APP_ADDRESS to where it listens."
        if settings.ports:
            fix += " Each DRAIN_PORTS__<NAME>__APP_ADDRESS must accept connections too."
        return [Result("FAIL", "App", problem, fix)]
    results = [Result("ok", "App", "accepts connections")]
    # A raw TCP port gets no HTTP request, because a database there would take it for an attack.
    http_ports = [port for port in settings.all_ports if port.protocol == "auto"]
    for found in await asyncio.gather(*(send_request(port, settings) for port in http_ports)):
        results += found
    if not (check := app_check(settings)):
        if any(map(os.environ.get, _PLATFORM_VARIABLES)):
            return [
                *results,
                Result("ok", "App check", "a TCP connect; deeper checks are left to the platform"),
            ]
        return [*results, _ONLY_A_CONNECT if http_ports else dataclasses.replace(_ONLY_A_CONNECT, fix="")]
    if problem := await http_problem(check, settings):
        fix = "DRAIN_APP_CHECK must be a path or a URL that answers 2xx. Use https:// if the app serves TLS."
        return [*results, Result("FAIL", "App check", problem, fix)]
    return [*results, Result("ok", "App check", "passes DRAIN_APP_CHECK")]


async def port_problem(settings: Settings) -> str | None:
    for port in settings.all_ports:
        if problem := await problem_of_port(port, settings):
            return problem
    return None


async def problem_of_port(port: Port, settings: Settings) -> str | None:
    try:
        async with asyncio.timeout(settings.app_check_timeout):
            await probe.probe_port(port.app_address, settings.transparent)
    except TimeoutError:
        return f"{port.app_address} is too busy to take a connection"
    except OSError as error:
        return probe.port_failure(port.app_address, error, settings.transparent)
    except dial.Inconclusive as shortage:
        return f"{port.app_address} could not be tried: {shortage}"
    return None


async def http_problem(check: HttpCheck, settings: Settings) -> str | None:
    try:
        async with asyncio.timeout(settings.app_check_timeout):
            return await probe.http_problem(await dial.connect(check.address, settings.transparent), check)
    except TimeoutError:
        return f"DRAIN_APP_CHECK got no answer within {settings.app_check_timeout:g}s"
    except OSError as error:
        return f"DRAIN_APP_CHECK failed: {dial.reason(error)}"
    except dial.Inconclusive as shortage:
        return f"DRAIN_APP_CHECK could not be tried: {shortage}"
