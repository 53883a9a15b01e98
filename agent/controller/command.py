"""The command line of `drain-agent controller`."""

import argparse
import re
import sys
from collections.abc import Callable
from typing import TypeVar

from agent.config import values
from agent.inject import options
from agent.inject.refusal import RefusalError

T = TypeVar("T")

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_EXTRA = ("kubernetes_asyncio", "jsonpatch", "cryptography")
_SHORTEST_LIFETIME = 30


def main(arguments: list[str]) -> int:
    flags = _parser().parse_args(arguments)
    try:
        from agent.controller import service
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        print(
            f"drain-agent: the controller needs {error.name}. Run: pip install 'drain-agent[controller]'",
            file=sys.stderr,
        )
        return 2
    return service.run(flags)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="drain-agent controller",
        description='Adds the agent to pods labelled drain-agent/inject: "true", and turns their drains into '
        "Events and metrics. The Helm chart deploy/helm/drain-agent runs it. It uses the pod's service "
        "account, or the file that KUBECONFIG names.",
    )
    add = parser.add_argument
    add("--image", required=True, type=_checked(_image), help="the agent's image, which pods are given")
    add("--namespace", required=True, type=_checked(_name), help="the controller's own namespace")
    add(
        "--name",
        default="drain-agent",
        type=_checked(_name),
        help="the name of its Service, Secret, ConfigMap and webhook configuration (default: %(default)s)",
    )
    add(
        "--watch-namespace",
        action="append",
        default=[],
        type=_checked(_name),
        metavar="NAMESPACE",
        help="serve only this namespace; may be repeated (default: all)",
    )
    add(
        "--certificate-lifetime",
        default="2160h",
        type=_checked(_lifetime),
        metavar="TIME",
        help="how long a certificate lasts; it is renewed after two thirds of that (default: %(default)s)",
    )
    add(
        "--external-certificate",
        action="store_true",
        help="only read the Secret, because cert-manager or another program writes it",
    )
    add("--host", default="", help="the address to listen on (default: all)")
    add("--webhook-port", default=8443, type=_checked(_port), metavar="PORT", help="default: %(default)s")
    add(
        "--admin-port",
        default=8080,
        type=_checked(_port),
        metavar="PORT",
        help="serves /livez, /readyz and /metrics (default: %(default)s)",
    )
    add(
        "--shutdown-delay",
        default="5s",
        type=_checked(values.duration),
        metavar="TIME",
        help="how long to go on answering after SIGTERM, while its Service lets go (default: %(default)s)",
    )
    return parser


def _checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Make argparse show the reason why a value is wrong."""

    def parse_or_explain(text: str) -> T:
        try:
            return parse(text)
        except (ValueError, RefusalError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_or_explain


def _image(text: str) -> str:
    return options.checked(text, None, False, ()).image


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError("use at most 63 lowercase letters, digits and hyphens")
    return text


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise ValueError("use a port from 1 to 65535")
    return int(text)


def _lifetime(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,5})([smh])", text)
    seconds = int(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2]] if match else 0
    if seconds < _SHORTEST_LIFETIME:
        raise ValueError(f"use a time of at least {_SHORTEST_LIFETIME}s, such as 2160h")
    return seconds
