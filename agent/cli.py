"""The command line. Each command is imported only once it has been chosen, so that hooks start quickly."""

import gc
import os
import sys

from agent import __version__

_HOOKS = {
    "drain": "drain the running agent, and return when it is drained",
    "resume": "put a drained agent back into service",
    "status": "show the running agent's phase, and what it is waiting for",
}
# These commands parse their own arguments. Each row names a function that returns the exit status.
_TOOLS = {
    "inject": ("agent.inject.command:inject", "add the agent to Kubernetes YAML or a Nomad job"),
    "uninject": ("agent.inject.command:uninject", "remove what inject added"),
    "controller": (
        "agent.controller.command:main",
        "add the agent to labelled Kubernetes pods, and publish their drains",
    ),
    "validate": (
        "agent.tools.validate.command:main",
        "check the settings, the app and Consul, and change nothing",
    ),
    "traffic": (
        "agent.tools.traffic.command:main",
        "keep traffic on a service while you redeploy it, and name each failure",
    ),
    "demo": (
        "agent.tools.traffic.demo:main",
        "redeploy a sample app without the agent and with it, and compare",
    ),
    "intercept": (
        "agent.tools.intercept.command:main",
        "redirect the app's ports to the agent, for transparent mode",
    ),
    "launcher": ("agent.control.launcher:main", "write the script that makes an app wait for the drain"),
}


def main() -> int:
    try:
        return _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        return 130


def _dispatch(arguments: list[str]) -> int:
    command = arguments[0] if arguments else None
    if command in _HOOKS and len(arguments) == 1:  # Loading argparse would double a hook's start-up time.
        from agent.control import hooks

        return hooks.run(command)
    if arguments == ["run"]:
        return _run(None, [])
    if command in _TOOLS:
        return _run_tool(command, arguments[1:])
    return _parse_and_run(arguments)


def _run_tool(command: str, arguments: list[str]) -> int:
    from pkgutil import resolve_name

    try:
        status = int(resolve_name(_TOOLS[command][0])(arguments))
        print(end="", flush=True)
    except BrokenPipeError:  # The reader of the output has gone, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Otherwise Python would fail again as it exits.
        return 141
    return status


def _parse_and_run(arguments: list[str]) -> int:
    import argparse

    parser = argparse.ArgumentParser(
        prog="drain-agent",
        description="Drains HTTP, gRPC and WebSocket connections before an app stops.",
        epilog="To see it work, run `drain-agent demo`. To add it to a service, run `drain-agent inject`.",
    )
    parser.add_argument("--version", action="version", version=f"drain-agent {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    summaries = {"run": "relay an app's traffic, as its sidecar or, with -- CMD, as its parent", **_HOOKS}
    for name, summary in summaries.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--env-file", metavar="F", help="read settings from F; the environment wins over it"
        )
    commands.choices["run"].usage = "%(prog)s [--env-file F] [-- CMD ...]"
    commands.choices["status"].add_argument(
        "--json", action="store_true", help="print JSON even on a terminal"
    )
    for name, (_, summary) in _TOOLS.items():
        commands.add_parser(name, help=summary)

    wraps = arguments[:1] == ["run"] and "--" in arguments
    end = arguments.index("--") if wraps else len(arguments)
    options, app_command = parser.parse_args(arguments[:end]), arguments[end + 1 :]
    if wraps and not app_command:
        commands.choices["run"].error("-- must be followed by the app's command")
    if options.command == "run":
        return _run(options.env_file, app_command)
    from agent.control import hooks

    return hooks.run(options.command, options.env_file, getattr(options, "json", False))


def _run(env_file: str | None, app_command: list[str]) -> int:
    from agent.base import signals

    signals.block()
    gc.disable()  # Imports make little garbage, and looking for it took a sixth of the start-up time.
    _fill_standard_descriptors()
    import asyncio  # noqa: F401  # The settings' child needs it too, so it is loaded once, before the fork.

    from agent.base.errors import SettingsError
    from agent.config.child import SettingsLoader

    loader = SettingsLoader(env_file)
    from agent.runtime.run import import_admin_server, run

    # With only one core, the admin server is imported later, so that traffic can flow first.
    if len(os.sched_getaffinity(0)) > 1:
        import_admin_server()
    try:
        settings = loader.result()
    except SettingsError as error:
        print(*(f"drain-agent: {problem}" for problem in error.problems), sep="\n", file=sys.stderr)
        return 2
    return run(settings, app_command)


def _fill_standard_descriptors() -> None:
    """Open /dev/null as any closed standard stream, or a client's socket could get stderr's number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
