"""Sorts the environment's DRAIN_ variables into settings, Kubernetes' service links and mistakes."""

import difflib
import re
from collections.abc import Collection, Mapping

from agent.config.environment import PREFIX
from agent.config.variables import PORT_FIELDS

PORT_VARIABLE = re.compile(rf"DRAIN_PORTS__([A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*)__({'|'.join(PORT_FIELDS)})")
SERVICE_LINK = re.compile(
    r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)"
)
# People guess these names, and the closest spelling would not be the setting that they meant.
GUESSES = {
    "DRAIN_PORT": "DRAIN_LISTEN",
    "DRAIN_ADMIN_PORT": "DRAIN_ADMIN_LISTEN",
    "DRAIN_APP_PORT": "DRAIN_APP_ADDRESS",
    "DRAIN_CONSUL_SERVICE_NAME": "DRAIN_CONSUL_SERVICE",
    "DRAIN_CONSUL_ADDR": "CONSUL_HTTP_ADDR",
    "DRAIN_CONSUL_TOKEN": "CONSUL_HTTP_TOKEN",
}


def is_setting(name: str, known: Collection[str]) -> bool:
    return name in known or bool(PORT_VARIABLE.fullmatch(name))


def unknown_variable_warnings(environ: Mapping[str, str], known: Collection[str]) -> list[str]:
    """Return a warning for each unknown name. It omits the value, which could be a misplaced token."""
    return [
        f"{name} is not a setting and is ignored. The nearest is {_nearest(name.upper(), known)}."
        for name, value in sorted(environ.items())
        if name.upper().startswith(PREFIX) and not is_setting(name, known) and not _is_link(name, value)
    ]


def _is_link(name: str, value: str) -> bool:
    """Return True for a variable that Kubernetes sets in every pod for a Service named `drain-anything`."""
    if name.endswith("_PORT") and value.startswith(("tcp://", "udp://", "sctp://")):
        return True
    return bool(SERVICE_LINK.fullmatch(name))


def _nearest(name: str, known: Collection[str]) -> str:
    port = re.match(r"DRAIN_PORTS?_+([A-Z0-9]+(?:_[A-Z0-9]+)*(?=__)|[A-Z0-9]+)", name)
    candidates = [*known, *(f"DRAIN_PORTS__{port[1] if port else 'NAME'}__{field}" for field in PORT_FIELDS)]
    return GUESSES.get(name) or difflib.get_close_matches(name, candidates, n=1, cutoff=0)[0]
