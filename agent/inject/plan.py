"""The agent's listeners, settings and timeouts, chosen in one place for Kubernetes and for Nomad.

A reader turns a pod or a group into `Facts`. `plan` turns those, and what the user asked for, into a `Plan`.
A writer then puts the plan into the manifest or the job. Nothing here reads a file, a clock or a network.

The timeouts follow one rule: nothing gets less time than it had without the agent. New connections are served
for as long as the old shutdown delay, and a request that arrives at the end of it can still run for as long
as the app had to stop. Only a limit of the platform's overrides that, and then a note says so.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from agent.config.settings import EXIT_MARGIN, Settings
from agent.inject.options import Options, is_filled_in_later, settings_of
from agent.inject.refusal import RefusalError

FIRST_LISTENER, ADMIN_PORT = 7710, 7711
_DEFAULT_TIMEOUT, _DEFAULT_MIN_DELAY = 20, 5
_TIME_FOR_GOODBYES = 15  # The timeout leaves this much after the minimum delay.
_LEAST_TIME_FOR_GOODBYES = 5  # It leaves this much even under a limit of the platform's.
# A single instance is replaced only after it has stopped, so each of these waits is part of an outage.
_SHORT_WAITS = {
    "DRAIN_MIN_DELAY": 0,
    "DRAIN_QUIET": 0.25,
    "DRAIN_IDLE_GRACE": 1,
    "DRAIN_SPREAD": 1,
    "DRAIN_MIN_HEALTHY_TIME": 0,
}


class Platform(Enum):
    KUBERNETES = "Kubernetes"
    NOMAD = "Nomad"


@dataclass(frozen=True)
class AppPort:
    """A port of the app's that the agent will stand in front of."""

    name: str
    address: int | str  # A number is a port on loopback. Text may hold a variable, such as ${NOMAD_PORT_web}.
    listen: str | None = None  # The agent's address, if the platform picks it. Otherwise the plan does.
    is_local_only: bool = False  # Only a mesh's proxy connects, so the agent listens on loopback.


@dataclass(frozen=True)
class AppCheck:
    """An HTTP check of the first port, which the agent makes in the platform's place."""

    path: str
    interval: float | None = None
    timeout: float | None = None


@dataclass(frozen=True)
class Facts:
    """What a pod or a group is like without the agent. Times are in seconds."""

    platform: Platform
    ports: Sequence[AppPort]
    stop_time: float  # The time from the app's stop signal until it is killed.
    stop_delay: float = 0  # How long that signal is delayed, by a preStop sleep or a task's shutdown_delay.
    kill_limit: float | None = None  # The most that the platform lets a task take to stop.
    ports_in_use: frozenset[int] = frozenset()
    admin_listen: str | None = None  # The admin address, if the platform picks it.
    hold: float | None = None  # How long new connections should wait for an app that is restarting.
    app_check: AppCheck | None = None
    has_readiness_check: bool = False  # The platform itself tests whether the app is ready.
    has_launcher: bool = False  # In a restart, the drain and the app's shutdown then share one kill_timeout.
    is_single_instance: bool = False
    uses_consul: bool = True  # This matters only on Nomad, where the agent looks for Consul by default.
    consul_address: str | None = None


@dataclass(frozen=True)
class Plan:
    variables: dict[str, str]  # The agent's environment, in the order in which to write it.
    listeners: list[int]  # The agent's port for each of the app's. Ignore it where the platform picks one.
    admin_port: int
    kill_timeout: int  # The time that the platform must give the agent to stop.
    settings: Settings  # The variables as the agent will read them, with stand-ins for what is not known yet.
    notes: list[str]


def plan(facts: Facts, asked: Options) -> Plan:
    """Raises a RefusalError if the agent would not start. What the user has set always wins."""
    admin_port = next(port for port in itertools.count(ADMIN_PORT) if port not in facts.ports_in_use)
    taken = {*facts.ports_in_use, admin_port}
    free = (port for port in itertools.count(FIRST_LISTENER) if port not in taken)
    numbers = dict(zip(_prefixes(facts.ports), free, strict=False))

    chosen: dict[str, str] = {}
    for (prefix, number), port in zip(numbers.items(), facts.ports, strict=True):
        chosen[f"{prefix}LISTEN"] = port.listen or f"{'127.0.0.1:' if port.is_local_only else ''}{number}"
        chosen[f"{prefix}APP_ADDRESS"] = str(port.address)
    if facts.admin_listen or admin_port != ADMIN_PORT:
        chosen["DRAIN_ADMIN_LISTEN"] = facts.admin_listen or str(admin_port)
    chosen |= {"DRAIN_TRANSPARENT": "true"} if asked.transparent else {"DRAIN_APP_SOURCE": "local"}
    chosen |= _written(_waits(facts)) | _platform_variables(facts)

    def read(variables: Mapping[str, str]) -> Settings:
        return settings_of(variables, on_nomad=facts.platform is Platform.NOMAD)

    given = {name: text for name, text in asked.variables.items() if text}
    unhurried = read(chosen | given | {"DRAIN_TIMEOUT": "168h"})
    timeout = _timeout(facts, unhurried.min_delay)
    if timeout != _DEFAULT_TIMEOUT or facts.platform is Platform.KUBERNETES:
        chosen |= _written({"DRAIN_TIMEOUT": timeout})
    # If the platform fills in DRAIN_TIMEOUT later, its value is unknown, so the plan uses `timeout` instead.
    is_unknown = is_filled_in_later(given.get("DRAIN_TIMEOUT", ""))
    settings = read(chosen | given | (_written({"DRAIN_TIMEOUT": timeout}) if is_unknown else {}))
    if settings.transparent != asked.transparent:
        raise RefusalError(
            "DRAIN_TRANSPARENT alone does not redirect any traffic.", "Leave it out, and use --transparent."
        )

    def number_of(name: str, planned: int) -> int:
        return (
            int(given[name].rpartition(":")[2]) if re.search(r"(^|:)\d+$", given.get(name, "")) else planned
        )

    return Plan(
        variables=chosen | given,
        listeners=[number_of(f"{prefix}LISTEN", number) for prefix, number in numbers.items()],
        admin_port=number_of("DRAIN_ADMIN_LISTEN", admin_port),
        kill_timeout=math.ceil(settings.kill_timeout),
        settings=settings,
        notes=list(_notes(facts, given, settings)),
    )


def usual_settings(platform: Platform) -> dict[str, str]:
    """What `inject` sets for an ordinary service with several instances, apart from its addresses."""
    ports = [AppPort("http", 8080)]
    facts = {
        Platform.KUBERNETES: Facts(platform, ports, stop_time=30, hold=10, has_readiness_check=True),
        Platform.NOMAD: Facts(platform, ports, stop_time=5, kill_limit=30, hold=20),
    }[platform]
    variables = plan(facts, Options(image="")).variables
    return {
        name: text for name, text in variables.items() if not name.endswith(("LISTEN", "ADDRESS", "FILE"))
    }


def _prefixes(ports: Sequence[AppPort]) -> list[str]:
    """Return how the variables of each port begin. The first port is the agent's main one."""
    prefixes = ["DRAIN_"]
    for port in ports[1:]:
        name = re.sub("[^A-Z0-9]+", "_", port.name.upper()).strip("_")
        if name in ("", "MAIN") and isinstance(port.address, int):
            name = f"PORT_{port.address}"
        elif isinstance(port.address, str) and (name == "MAIN" or not name[:1].isalpha()):
            name = f"APP_{name}".strip("_")
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        prefixes.append(next(each for each in map("DRAIN_PORTS__{}__".format, names) if each not in prefixes))
    return prefixes


def _waits(facts: Facts) -> dict[str, float | None]:
    waits: dict[str, float | None] = {"DRAIN_HOLD": facts.hold}
    if facts.is_single_instance:
        waits |= _SHORT_WAITS
    if facts.has_readiness_check:
        # The platform's own check already keeps traffic from an app that is not ready.
        waits["DRAIN_MIN_HEALTHY_TIME"] = 0
    if facts.stop_delay > (0 if facts.is_single_instance else _DEFAULT_MIN_DELAY):
        waits["DRAIN_MIN_DELAY"] = min(facts.stop_delay, _longest_timeout(facts) - _LEAST_TIME_FOR_GOODBYES)
    return waits


def _platform_variables(facts: Facts) -> dict[str, str]:
    variables = {}
    if check := facts.app_check:
        variables["DRAIN_APP_CHECK"] = check.path
        variables |= _written(
            {"DRAIN_APP_CHECK_INTERVAL": check.interval, "DRAIN_APP_CHECK_TIMEOUT": check.timeout}
        )
    if facts.platform is Platform.KUBERNETES:
        # Connections that the agent cannot end need the app's own shutdown. They are handed over as early as
        # possible, so that this shutdown keeps the time that it had without the agent.
        variables |= {"DRAIN_HANDOVER": "0s", "DRAIN_REPORT_FILE": "/dev/termination-log"}
    elif not facts.uses_consul:
        variables["DRAIN_CONSUL_MODE"] = "off"
    elif facts.consul_address:
        variables["CONSUL_HTTP_ADDR"] = facts.consul_address
    return variables


def _written(times: Mapping[str, float | None]) -> dict[str, str]:
    return {name: f"{seconds:g}s" for name, seconds in times.items() if seconds is not None}


def _longest_timeout(facts: Facts) -> float:
    return math.inf if facts.kill_limit is None else facts.kill_limit - EXIT_MARGIN


def _time_for_requests(facts: Facts, min_delay: float) -> int:
    return math.ceil(max(min_delay, facts.stop_delay) + facts.stop_time)


def _timeout(facts: Facts, min_delay: float) -> float:
    wanted = max(_DEFAULT_TIMEOUT, min_delay + _TIME_FOR_GOODBYES, _time_for_requests(facts, min_delay))
    if min_delay + _LEAST_TIME_FOR_GOODBYES > _longest_timeout(facts):
        return wanted  # The user has set a delay that can only work with a higher limit.
    return min(wanted, _longest_timeout(facts))


def _notes(facts: Facts, given: Mapping[str, str], settings: Settings) -> Iterator[str]:
    timeout, needed = settings.timeout, _time_for_requests(facts, settings.min_delay)
    after = facts.stop_time if facts.has_launcher else 0
    if is_filled_in_later(given.get("DRAIN_TIMEOUT", "")):
        yield f"DRAIN_TIMEOUT is filled in later, and there is time for {timeout:g}s. Keep it within that."
    elif timeout < needed and "DRAIN_TIMEOUT" in given:
        yield (
            f"DRAIN_TIMEOUT cuts requests that had time to finish without the agent. "
            f"To keep that time, set DRAIN_TIMEOUT={needed}s."
        )
    elif timeout < needed:
        yield (
            f"A drain ends after {timeout:g}s, to fit the {facts.kill_limit:g}s that a Nomad client allows. "
            "If your Nomad clients' max_kill_timeout is "
            f"{math.ceil(needed + EXIT_MARGIN + after)}s or more, "
            f"add --set DRAIN_TIMEOUT={needed}s."
        )
    if timeout > _longest_timeout(facts):
        yield (
            f"A drain can outlast the {facts.kill_limit:g}s that a Nomad client allows, and is then killed. "
            "Raise your Nomad clients' max_kill_timeout to "
            f"{math.ceil(settings.kill_timeout + after)}s or more"
            + (f", which includes {after:g}s for the app's own shutdown in a restart." if after else ".")
        )
    if is_filled_in_later(given.get("DRAIN_MIN_DELAY", "")):
        yield f"DRAIN_MIN_DELAY is filled in later. Keep it below the timeout of {timeout:g}s."
    elif settings.min_delay < facts.stop_delay and "DRAIN_MIN_DELAY" in given:
        yield (
            f"DRAIN_MIN_DELAY is shorter than the app's own shutdown delay. "
            f"To keep that delay, set DRAIN_MIN_DELAY={facts.stop_delay:g}s."
        )
