"""What the user asked `inject` for, checked against the agent's own settings."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from agent.config.names import is_setting
from agent.config.settings import VARIABLE_NAMES, Settings, SettingsError, parse_settings
from agent.inject.refusal import RefusalError

_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@+-]{0,511}")
_FIRST_STAND_IN_PORT = 64000


@dataclass(frozen=True)
class Options:
    image: str
    app: str | None = None
    transparent: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)  # from --set, in the order given
    first_install: bool = False
    inspect: tuple[str, ...] = ()  # For Nomad: what `docker image inspect` prints of the apps' images.
    consul_identity: bool = False  # For Nomad: the agent logs in to Consul with its workload identity.
    file: str = "-"  # The input's name, for the commands that a refusal prints.


def checked(image: str, app: str | None, transparent: bool, assignments: Iterable[str]) -> Options:
    if not _IMAGE.fullmatch(image):
        raise RefusalError(
            "--image is not the name of an image.", "Example: --image example.com/drain-agent:0.3.0"
        )
    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise RefusalError("--set takes a name and a value.", "Example: --set DRAIN_TIMEOUT=60s")
        check_variable(name, value, "--set")
        variables[name] = value
    return Options(image, app, transparent, variables)


def check_variable(name: str, value: str, origin: str) -> None:
    """Refuse a name or a value that the agent would refuse, whatever the other settings are."""
    if not is_setting(name, VARIABLE_NAMES) and not re.fullmatch(r"CONSUL_[A-Z_]+", name):
        nearest = difflib.get_close_matches(name.upper(), VARIABLE_NAMES, n=1, cutoff=0)[0]
        raise RefusalError(f"{origin}: {name[:80]} is not a setting.", f"The nearest is {nearest}.")
    if not value.isprintable():
        raise RefusalError(f"{origin}: {name} holds a control character.", "Write its value on one line.")
    if not is_filled_in_later(value) and (problem := _problem_with(name, value)):
        raise RefusalError(f"{origin}: {problem}", "Correct the value.")


def names_tls_file(name: str) -> bool:
    return name.endswith(("TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA"))


def is_filled_in_later(value: str) -> bool:
    """Return True if the value holds a variable of Nomad's, ${NAME}, or of Kubernetes', $(NAME)."""
    return "${" in value or "$(" in value


def settings_of(variables: Mapping[str, str], on_nomad: bool = False) -> Settings:
    """Return the settings of an agent that has these variables, and refuse what that agent would refuse."""
    known = {"NOMAD_ALLOC_ID": "stand-in"} if on_nomad else {}
    for index, (name, value) in enumerate(variables.items()):
        if not is_filled_in_later(value):
            known[name] = value
        elif name.endswith(("_LISTEN", "_APP_ADDRESS")):
            known[name] = str(_FIRST_STAND_IN_PORT + index)
        elif name.startswith("DRAIN_") and not _problem_with(name, value):
            known[name] = value  # It is valid even with its placeholder, as a path or a name is.
    try:
        return _parse_once(tuple(known.items()))
    except SettingsError as error:
        cause = f"The agent would not start: {' '.join(error.problems)}"
        raise RefusalError(cause, "Correct or add that setting.") from None


@lru_cache(maxsize=256)  # Most pods that the controller admits have the same settings as an earlier one.
def _parse_once(variables: tuple[tuple[str, str], ...]) -> Settings:
    return parse_settings(dict(variables))


def _problem_with(name: str, value: str) -> str | None:
    try:
        parse_settings({name: value})
    except SettingsError as error:
        own = (each for each in error.problems if each.startswith(name) and " is not valid: " in each)
        return next(own, None)
    return None
