"""The command: its arguments, the order of its checks, and what it prints."""

import argparse
import asyncio
import signal
import sys
from collections.abc import Iterator

from agent.base.capabilities import enable_steering
from agent.base.errors import CommandError
from agent.base.printable import encodable, printable
from agent.config.settings import Settings, SettingsError, load_settings
from agent.consul.options import consul_options
from agent.tools.validate.app import check_app
from agent.tools.validate.consul import diagnose
from agent.tools.validate.files import check_files
from agent.tools.validate.result import Result
from agent.tools.validate.steering import check_steering
from agent.tools.validate.timeline import kill_timeout, timeline
from agent.tools.validate.trial import try_app


def main(argv: list[str]) -> int:
    env_file, command = _parse(argv)
    try:
        settings = load_settings(env_file)
    except SettingsError as error:
        for problem in error.problems:
            print(_printable(f"drain-agent: {problem}"), file=sys.stderr)
        return 2
    signals: list[int] = []
    results = list(check_steering(settings))  # pyroute2 cannot be called inside an event loop.
    try:
        results += asyncio.run(_examine(settings, command, signals))
    except asyncio.CancelledError:
        return 128 + signals[0]
    for line in [*_checks(settings, results), "", *timeline(settings), "", *kill_timeout(settings)]:
        print(_printable(line))
    failed = [result.subject for result in results if result.mark == "FAIL"]
    print(_printable(f"Failed: {', '.join(failed)}.") if failed else "No check failed.")
    return 1 if failed else 0


def _parse(argv: list[str]) -> tuple[str | None, list[str]]:
    parser = argparse.ArgumentParser(
        prog="drain-agent validate",
        usage="%(prog)s [--env-file FILE] [-- CMD ...]",
        description="Check the settings, the app and Consul, and show a drain's timeline. "
        "With -- CMD, start the app first and stop it afterwards. Nothing else is changed.",
    )
    parser.add_argument("--env-file", metavar="FILE", help="settings; the environment wins over them")
    end = argv.index("--") if "--" in argv else len(argv)
    if argv[end:] == ["--"]:
        parser.error("-- must be followed by the app's command")
    return parser.parse_args(argv[:end]).env_file, argv[end + 1 :]


async def _examine(settings: Settings, command: list[str], signals: list[int]) -> list[Result]:
    """Run the checks. A signal is added to `signals` and cancels them, which stops a started app too."""
    task = asyncio.current_task()

    def interrupt(number: int) -> None:
        signals.append(number)
        if task:
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    app = await _app(settings, command)
    consul = await diagnose(consul_options(settings))
    return [*app, *consul, *check_files(settings)]


async def _app(settings: Settings, command: list[str]) -> list[Result]:
    if settings.transparent:
        try:
            enable_steering()
        except CommandError as error:
            return [Result("FAIL", "Transparent mode", "the app cannot be reached", str(error))]
    return await (try_app(command, settings) if command else check_app(settings))


def _checks(settings: Settings, results: list[Result]) -> Iterator[str]:
    for port in settings.all_ports:
        yield f"ok    Port {port.name}: {port.listen} -> {port.app_address} ({port.protocol})"
    for warning in settings.warnings:
        yield f"warn  {warning}"
    for result in results:
        yield f"{result.mark:<6}{result.subject}: {result.detail}"
        if result.fix:
            yield f"      {result.fix}"


def _printable(line: str) -> str:
    """Escape a line. Names and errors come from users and servers, and must not control the terminal."""
    return encodable(printable(line), sys.stdout)
