"""Loads the settings, or says everything that is wrong with them."""

from collections.abc import Mapping
from dataclasses import replace

from agent.base.errors import SettingsError
from agent.base.unquote import unquote
from agent.config import rules
from agent.config.consul_variables import consul_file_problems, read_endpoint
from agent.config.environment import read_environment
from agent.config.machine import machine_problems
from agent.config.names import is_setting, unknown_variable_warnings
from agent.config.variables import EXIT_MARGIN, VARIABLE_NAMES, Settings

__all__ = ["EXIT_MARGIN", "VARIABLE_NAMES", "Settings", "SettingsError", "load_settings", "parse_settings"]


def parse_settings(variables: Mapping[str, str]) -> Settings:
    """Return the settings that these variables give, or raise a SettingsError with every problem.

    The result depends on no file, network or environment, so it holds for an agent that runs elsewhere.
    """
    return load_settings(None, variables, check_machine=False)


def load_settings(
    env_file: str | None = None, environ: Mapping[str, str] | None = None, *, check_machine: bool = True
) -> Settings:
    """Parse the environment, which wins over `env_file`, and check the files and addresses that it names."""
    from agent.config.model import parse_values  # It loads pydantic: see `child.py` for why it is late.

    environ, problems = read_environment(env_file, environ)
    written: dict[str, str] = {}
    for name, text in sorted(environ.items()):
        if is_setting(name, VARIABLE_NAMES) and written.setdefault(name.upper(), text) != text:
            problems.append(f"{name} and {name.upper()} are one setting with two values. Keep one.")

    settings, invalid = parse_values(written)
    settings = replace(
        settings,
        nomad_alloc_id=unquote(environ.get("NOMAD_ALLOC_ID", "")) or None,
        # The parent job comes first, because each run of a periodic or dispatched job has its own name.
        nomad_job=environ.get("NOMAD_JOB_PARENT_ID") or environ.get("NOMAD_JOB_NAME"),
    )
    conflicts = list(rules.conflicts(settings, written))
    consul, consul_problems = read_endpoint({} if settings.effective_consul_mode == "off" else environ)
    if check_machine:
        conflicts += machine_problems(settings)
        consul_problems += consul_file_problems(consul)
    problems += invalid.values()
    # An invalid value falls back to its default. A conflict with that default is not the user's mistake.
    problems += [problem for problem in conflicts if not any(name in problem for name in invalid)]
    warnings = unknown_variable_warnings(environ, VARIABLE_NAMES)
    if problems or consul_problems:
        raise SettingsError([*problems, *consul_problems, *warnings])  # A misspelt name may be the cause.
    warnings += rules.surprises(settings, written)
    return replace(settings, consul=consul, warnings=warnings)
