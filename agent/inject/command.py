"""The two commands: their arguments, the choice of platform, and what they print."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Protocol, cast

from agent.inject import options, source
from agent.inject.edits import Result
from agent.inject.refusal import RefusalError, say


class Platform(Protocol):
    def inject(self, text: str, options: options.Options) -> Result: ...
    def uninject(self, text: str) -> Result: ...


def inject(argv: list[str]) -> int:
    parser = _parser(
        "inject", "Add the agent to Kubernetes YAML or a Nomad job, and write the result to stdout."
    )
    step = parser.add_mutually_exclusive_group(required=True)
    step.add_argument("--image", help="the agent's image")
    step.add_argument(
        "--name-ports",
        action="store_true",
        help="for Kubernetes: add no agent, but name the ports that it will take over",
    )
    parser.add_argument(
        "--app", metavar="NAME", help="the app's container or task, where several could be it"
    )
    parser.add_argument(
        "--first-install",
        action="store_true",
        help="for Kubernetes: no pod of this workload runs yet, so name its ports and add the agent at once",
    )
    parser.add_argument(
        "--inspect",
        action="append",
        default=[],
        metavar="JSON",
        help="for Nomad: what `docker image inspect` prints of an app's image, so that restarts drain too; "
        "may be repeated",
    )
    parser.add_argument(
        "--consul-identity",
        action="store_true",
        help="for Nomad: the agent logs in to Consul with its workload identity, where Consul has ACLs",
    )
    parser.add_argument(
        "--transparent",
        action="store_true",
        help="change no port, and show the app its clients' addresses; needs NET_ADMIN and NET_RAW",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="VAR=VALUE",
        help="a setting of the agent's; may be repeated; VAR= takes back an earlier --set",
    )
    given = _parse(parser, argv)
    try:
        if given.name_ports:
            return _rewrite(given.file, lambda platform, text: _name_ports(platform, text, given.app))
        asked = options.checked(given.image, given.app, given.transparent, given.set)
        asked = replace(asked, first_install=given.first_install, file=given.file)
        asked = replace(asked, inspect=tuple(given.inspect), consul_identity=given.consul_identity)
        return _rewrite(given.file, lambda platform, text: platform.inject(text, asked))
    except RefusalError as refusal:
        return _refuse(refusal)


def uninject(argv: list[str]) -> int:
    parser = _parser("uninject", "Take out what inject added, and write the result to stdout.")
    try:
        return _rewrite(_parse(parser, argv).file, lambda platform, text: platform.uninject(text))
    except RefusalError as refusal:
        return _refuse(refusal)


def _name_ports(platform: Platform, text: str, app: str | None) -> Result:
    from agent.inject import kubernetes

    if platform is not kubernetes:
        raise RefusalError("--name-ports is only for Kubernetes.", "A Nomad job needs just --image.")
    return kubernetes.name_ports(text, app)


def _parser(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"drain-agent {name}", description=description)
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="standard input if it is - or missing"
    )
    return parser


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    _, extra = parser.parse_known_args(argv)
    if extra and not any(each.startswith("-") for each in extra):
        parser.error(
            "only one FILE is read. Join Kubernetes files into one, with a line of --- between them. "
            "Pass Nomad jobs one at a time."
        )
    return parser.parse_args(argv)


def _rewrite(path: str, change: Callable[[Platform, str], Result]) -> int:
    original = source.read(path)
    platform = import_module(f"agent.inject.{'nomad' if original.is_nomad_job else 'kubernetes'}")
    result = change(cast(Platform, platform), original.text)
    for note in result.notes:
        say(note)
    try:
        source.write(original.as_saved(result.text))
    except OSError as error:
        say(f"The result could not be written: {error.strerror}.")
        return 1
    return 0


def _refuse(refusal: RefusalError) -> int:
    say(refusal.cause)
    say(refusal.fix)
    for step in refusal.steps:
        say(step, prefix="  ")
    return 2
