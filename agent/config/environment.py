"""Reads the variables for the agent and for its hook commands. It imports little, so hooks start quickly."""

import os
from collections.abc import Mapping

from agent.base.unquote import unquote

PREFIX = "DRAIN_"


def read_environment(
    env_file: str | None = None, environ: Mapping[str, str] | None = None
) -> tuple[dict[str, str], list[str]]:
    """Return the variables and the env file's problems. The environment wins over the file.

    Names keep their letter case, an empty value counts as unset, and DRAIN_ values are unquoted. A file that
    cannot be read raises a SettingsError.
    """
    from_file: dict[str, str] = {}
    problems: list[str] = []
    if env_file is not None:
        from agent.config.env_file import read_env_file

        from_file, problems = read_env_file(env_file)
    pairs = [*from_file.items(), *(os.environ if environ is None else environ).items()]
    return {
        name: unquote(text) if name.startswith(PREFIX) else text for name, text in pairs if unquote(text)
    }, problems
