"""The tasks that `inject` adds, as lines of HCL."""

from collections.abc import Mapping

from agent.inject.nomad.app import LAUNCHER, inline_map
from agent.inject.nomad.group import Group
from agent.inject.nomad.hcl import quoted
from agent.inject.nomad.marks import block_lines
from agent.inject.options import Options

AGENT = "drain-agent"
NAMES = (AGENT, "drain-launcher", "drain-intercept")


def agent(group: Group, options: Options, variables: Mapping[str, str], kill_timeout: int) -> list[str]:
    config = _config(group, options, ['"run"'], "net_raw" if options.transparent else None)
    if group.driver == "docker":
        config |= {"cap_drop": '["all"]', "readonly_rootfs": "true"}
        if not group.has_own_network:
            config["network_mode"] = '"host"'
    has_token = any(name.startswith("CONSUL_HTTP_TOKEN") for name in variables)
    wants_token = variables.get("DRAIN_CONSUL_MODE") != "off" and not has_token
    return block_lines(
        f"task {quoted(AGENT)}",
        {"driver": quoted(group.driver), "leader": "true", "kill_timeout": f'"{kill_timeout}s"'},
        block_lines("lifecycle", {"hook": '"prestart"', "sidecar": "true"}),
        block_lines("restart", {"delay": '"1s"'}),
        block_lines("resources", {"memory": "128"}),
        # Where workload identities are set up, an empty block gives the task a token that can read.
        block_lines("consul") if wants_token else [],
        block_lines("config", config),
        block_lines("env", {name: quoted(value) for name, value in variables.items()}),
    )


def launcher(group: Group, options: Options) -> list[str]:
    return _before_the_app(NAMES[1], group, _config(group, options, ['"launcher"', LAUNCHER], None), {})


def intercept(group: Group, options: Options, variables: Mapping[str, str]) -> list[str]:
    wanted = ("DRAIN_TRANSPARENT", "_LISTEN", "_APP_ADDRESS")
    env = inline_map({name: quoted(value) for name, value in variables.items() if name.endswith(wanted)})
    return _before_the_app(
        NAMES[2], group, _config(group, options, ['"intercept"'], "net_admin"), {"env": env}
    )


def _before_the_app(name: str, group: Group, config: dict[str, str], more: dict[str, str]) -> list[str]:
    """A task that runs to its end before the app starts."""
    return block_lines(
        f"task {quoted(name)}",
        {"driver": quoted(group.driver)} | more,
        block_lines("lifecycle", {"hook": '"prestart"'}),
        block_lines("resources", {"memory": "64"}),
        block_lines("config", config),
    )


def _config(group: Group, options: Options, arguments: list[str], capability: str | None) -> dict[str, str]:
    joined = ", ".join(arguments)
    if group.driver != "docker":
        return {"command": quoted(AGENT), "args": f"[{joined}]"}
    config = {"image": quoted(options.image)}
    if not capability:
        return config | {"args": f"[{joined}]"}
    # Only this command of the image can use a capability without being root.
    return config | {
        "entrypoint": f'["drain-agent-transparent", {joined}]',
        "cap_add": f"[{quoted(capability)}]",
    }
