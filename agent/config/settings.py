"""Loads the settings, or says everything that is wrong with them."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from agent.base.ports import Address, Port
from agent.base.unquote import unquote
from agent.config import rules
from agent.config.consul_variables import ConsulEndpoint, consul_file_problems, read_endpoint
from agent.config.environment import PREFIX, read_environment
from agent.config.errors import SettingsError
from agent.config.machine import machine_problems
from agent.config.names import is_setting, unknown_variable_warnings
from agent.config.variables import (
    MAIN_PORT,
    VARIABLE_NAMES,
    Variables,
    consul_mode_of,
    example_of,
    shown_variable,
    written_ports,
)

__all__ = [
    "MAIN_PORT",
    "VARIABLE_NAMES",
    "Address",
    "Port",
    "Settings",
    "SettingsError",
    "load_settings",
    "parse_settings",
]

EXIT_MARGIN = 2.0  # seconds after the deadline, for the report, the push and the exit


class Settings(Variables):
    """The variables, and what is known from the surroundings. Made by `load_settings`."""

    nomad_alloc_id: str | None = None
    nomad_job: str | None = None
    consul: Annotated[ConsulEndpoint, Field(repr=False)]
    warnings: list[str] = Field(default_factory=list)

    @property
    def all_ports(self) -> list[Port]:
        return [
            Port(
                name,
                port.listen,
                port.app_address,
                port.protocol,
                port.consul_service,
                port.tls_files,
                port.tls_alpn,
                port.app_tls,
            )
            for name, port in written_ports(self).values()
            if port.listen and port.app_address
        ]

    @property
    def effective_consul_mode(self) -> Literal["register", "adopt", "off"]:
        return consul_mode_of(self, self.nomad_alloc_id)

    @property
    def stream_grace_time(self) -> float | None:
        """DRAIN_STREAM_GRACE, if it is a time. A time says that the readers of all streams come back."""
        return None if isinstance(self.stream_grace, str) else self.stream_grace

    @property
    def kill_timeout(self) -> float:
        return self.timeout + EXIT_MARGIN


def parse_settings(variables: Mapping[str, str]) -> Settings:
    """Return the settings that these variables give, or raise a SettingsError with every problem.

    The result depends on no file, network or environment, so it holds for an agent that runs elsewhere.
    """
    return load_settings(None, variables, check_machine=False)


def load_settings(
    env_file: str | None = None, environ: Mapping[str, str] | None = None, *, check_machine: bool = True
) -> Settings:
    """Parse the environment, which wins over `env_file`, and check the files and addresses that it names."""
    environ, problems = read_environment(env_file, environ)
    written: dict[str, str] = {}
    for name, text in sorted(environ.items()):
        if is_setting(name, VARIABLE_NAMES) and written.setdefault(name.upper(), text) != text:
            problems.append(f"{name} and {name.upper()} are one setting with two values. Keep one.")

    variables, invalid = _parse(written)
    problems += invalid.values()
    alloc_id = unquote(environ.get("NOMAD_ALLOC_ID", "")) or None
    conflicts = rules.conflicts(variables, written, alloc_id)
    if check_machine:
        conflicts += machine_problems(variables)
    # A value that was refused has fallen back to its default, and a conflict with that is not the user's.
    problems += [problem for problem in conflicts if not any(name in problem for name in invalid)]
    mode = consul_mode_of(variables, alloc_id)
    consul, consul_problems = read_endpoint({} if mode == "off" else environ)
    if check_machine:
        consul_problems += consul_file_problems(consul)
    warnings = unknown_variable_warnings(environ, VARIABLE_NAMES)
    if problems or consul_problems:
        raise SettingsError([*problems, *consul_problems, *warnings])  # a misspelt name may be the cause
    return Settings.model_construct(
        **dict(variables),
        nomad_alloc_id=alloc_id,
        # Each run of a periodic or dispatched job has a name of its own.
        nomad_job=environ.get("NOMAD_JOB_PARENT_ID") or environ.get("NOMAD_JOB_NAME"),
        consul=consul,
        warnings=[*warnings, *rules.surprises(variables, written, mode)],
    )


def _parse(written: Mapping[str, str]) -> tuple[Variables, dict[str, str]]:
    """The variables that are valid, and a problem for each that is not."""
    try:
        return Variables(written=written), {}  # type: ignore[call-arg]
    except ValidationError as error:
        invalid = {}
        for detail in error.errors():
            name = PREFIX + "__".join(map(str, detail["loc"])).upper()
            reason = detail["msg"].removeprefix("Value error, ")
            invalid[name] = (
                f"{shown_variable(name, written[name])} is not valid: {reason}. {example_of(name)}"
            )
    return _parse({name: text for name, text in written.items() if name not in invalid})[0], invalid
