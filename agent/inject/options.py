"""What the user asked `inject` for, checked against the agent's own settings."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agent.config.names import is_setting
from agent.config.settings import VARIABLE_NAMES, Settings, SettingsError, load_settings
from agent.inject.refusal import RefusalError

_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@+-]{0,511}")


@dataclass(frozen=True)
class Options:
    image: str
    app: str | None = None
    transparent: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)  # from --set, in the order given


def checked(image: str, app: str | None, transparent: bool, assignments: Iterable[str]) -> Options:
    if not _IMAGE.fullmatch(image):
        raise RefusalError(
            "--image is not the name of an image.", "Example: --image example.com/drain-agent:0.2.0"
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
    try:
        _load({name: value})
    except SettingsError as error:
        for problem in error.problems:
            if problem.startswith(name) and " is not valid: " in problem:
                raise RefusalError(f"{origin}: {problem}", "Correct the value.") from None


def names_tls_file(name: str) -> bool:
    return name.endswith(("TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA"))


def settings_of(variables: Mapping[str, str]) -> Settings:
    """The settings of an agent that has only these variables. Refuses what that agent would refuse."""
    has_cert, has_key = (any(name.endswith(end) for name in variables) for end in ("TLS_CERT", "TLS_KEY"))
    if has_cert != has_key:
        raise RefusalError("TLS needs a certificate and its key.", "Set DRAIN_TLS_CERT and DRAIN_TLS_KEY.")
    try:
        return _load(variables)
    except SettingsError as error:
        cause = f"The agent would not start: {' '.join(error.problems)}"
        raise RefusalError(cause, "Change the setting with --set.") from None


def _load(variables: Mapping[str, str]) -> Settings:
    # The platform fills in ${NAME} or $(NAME) later, so such a value cannot be checked here.
    known = {name: value for name, value in variables.items() if "${" not in value and "$(" not in value}
    if any(map(names_tls_file, variables)):  # the files are where the agent will run, and not here
        known = {name: value for name, value in known.items() if "TLS" not in name.rpartition("__")[2]}
    return load_settings(environ=known)
