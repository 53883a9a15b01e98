"""`drain-agent validate`: checks the settings and the surroundings, and changes nothing."""

import argparse
import asyncio
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from agent.base.printable import encodable, printable
from agent.config.settings import Settings, SettingsError, load_settings
from agent.consul.diagnosis import Finding, diagnose
from agent.lifecycle.timing import last_close_at
from agent.options.consul import consul_options
from agent.options.lifecycle import lifecycle_options
from agent.workload.probe import probe_app

NOMAD_MAX_KILL_TIMEOUT = 30  # the default of a client's max_kill_timeout


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="drain-agent validate",
        description="Check the settings, the app and Consul, and show a drain's timeline. Changes nothing.",
    )
    parser.add_argument("--env-file", metavar="FILE", help="settings; the environment wins over them")
    try:
        settings = load_settings(parser.parse_args(argv).env_file)
    except SettingsError as error:
        for problem in error.problems:
            print(_printable(f"drain-agent: {problem}"), file=sys.stderr)
        return 2
    findings = asyncio.run(_examine(settings))
    for line in [*_checks(settings, findings), "", *_timeline(settings), "", *_kill_timeout(settings)]:
        print(_printable(line))
    failed = [finding.subject for finding in findings if not finding.ok]
    print(_printable(f"Failed: {', '.join(failed)}.") if failed else "No check failed.")
    return 1 if failed else 0


async def _examine(settings: Settings) -> list[Finding]:
    app, consul = await asyncio.gather(_app(settings), diagnose(consul_options(settings)))
    return [app, *consul, *_report_file(settings)]


async def _app(settings: Settings) -> Finding:
    if (reason := await probe_app(settings)) is None:
        return Finding(True, "App", "passes DRAIN_APP_CHECK" if settings.app_check else "accepts connections")
    fix = "Start the app, or set DRAIN_APP_ADDRESS to where it listens."
    if settings.ports:
        fix += " Each DRAIN_PORTS__<NAME>__APP_ADDRESS must accept connections too."
    if settings.app_check:
        fix += " DRAIN_APP_CHECK must be a URL that answers 2xx."
    return Finding(False, "App", reason, fix)


def _report_file(settings: Settings) -> Iterator[Finding]:
    if not settings.report_file:
        return
    path = Path(settings.report_file)
    if os.path.exists(path):
        writable = not os.path.isdir(path) and os.access(path, os.W_OK)
    else:
        writable = os.path.isdir(path.parent) and os.access(path.parent, os.W_OK | os.X_OK)
    fix = "Set DRAIN_REPORT_FILE to a file in a directory that exists and that this user may write to."
    yield Finding(writable, "Report file", f"{path} {'can' if writable else 'cannot'} be written", fix)


def _checks(settings: Settings, findings: list[Finding]) -> Iterator[str]:
    for port in settings.all_ports:
        yield f"ok    Port {port.name}: {port.listen} -> {port.app_address} ({port.protocol})"
    for warning in settings.warnings:
        yield f"warn  {warning}"
    for finding in findings:
        mark = "FAIL" if not finding.ok else "?" if finding.detail.startswith("cannot tell") else "ok"
        yield f"{mark:<6}{finding.subject}: {finding.detail}"
        if not finding.ok:
            yield f"      {finding.fix}"


def _timeline(settings: Settings) -> Iterator[str]:
    timing = lifecycle_options(settings)
    shedding, deadline, grace = timing.min_delay, timing.timeout, timing.stream_grace
    last_close = last_close_at(shedding, deadline)
    first_close = min(shedding + settings.quiet, last_close)
    withdrawal, lag = "readiness fails", ""
    if settings.effective_consul_mode != "off":
        withdrawal += " and Consul is told"
        lag = f" (up to {timing.confirmation_due_at(shedding, deadline) - shedding:g}s later if Consul lags)"
    events = [
        (0.0, f"withdrawing: {withdrawal}; traffic is served as usual"),
        (shedding, f"shedding: connections are told to leave{lag}"),
        (shedding + settings.quiet, "drained, at the earliest: the drain ends once nothing is left"),
        (first_close, "WebSockets start to be closed, if new connections have stopped"),
        (shedding + settings.idle_grace, "idle HTTP/1.x connections are closed"),
        (
            max(shedding, deadline - timing.last_stretch),
            "the listeners close, if new connections still arrive",
        ),
        (last_close, "the last streams and opaque connections are ended"),
    ]
    if grace is not None and shedding + grace < last_close:
        events.append(
            (max(first_close, shedding + grace), "streams and opaque connections start to be ended")
        )
    yield "A drain, from the signal:"
    for seconds, event in sorted(events, key=lambda event: event[0]):
        if seconds < deadline:
            yield f"{seconds:>7g}s  {event}"
    yield f"{deadline:>7g}s  deadline: whatever is still open is cut"


def _kill_timeout(settings: Settings) -> Iterator[str]:
    seconds = math.ceil(settings.kill_timeout)
    yield f"The kill timeout must be at least {seconds}s:"
    yield f'  Nomad       kill_timeout = "{seconds}s" on the agent\'s task'
    if seconds > NOMAD_MAX_KILL_TIMEOUT:
        yield f"              and raise the clients' max_kill_timeout ({NOMAD_MAX_KILL_TIMEOUT}s by default)"
    yield f"  Kubernetes  terminationGracePeriodSeconds: {seconds}, plus the app's own shutdown time"
    yield f"  Wrapper     {seconds}s, plus the app's own shutdown time; likewise under the launcher"
    yield ""


def _printable(line: str) -> str:
    """Names and errors come from users and servers, and must not steer the terminal."""
    return encodable(printable(line), sys.stdout)
