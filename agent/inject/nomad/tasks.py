"""The tasks that `inject` adds."""

from collections.abc import Mapping

from agent.inject.nomad.group import Group
from agent.inject.nomad.job import AGENT_TASK, Stanza, Value
from agent.inject.nomad.launcher import SCRIPT
from agent.inject.options import Options

LAUNCHER_TASK, INTERCEPT_TASK = "drain-launcher", "drain-intercept"
NAMES = (AGENT_TASK, LAUNCHER_TASK, INTERCEPT_TASK)


def agent(
    group: Group,
    options: Options,
    variables: Mapping[str, str],
    *,
    timing: Mapping[str, Value],
    meta: Mapping[str, str],
    binds_low_port: bool,
) -> Stanza:
    attributes: dict[str, Value] = {"driver": _driver(group), "leader": True, **timing}
    config = _config(group, options, ["run"], "net_raw" if options.transparent else None)
    if group.driver == "docker":
        config |= {"cap_drop": ["all"], "readonly_rootfs": True}
        if not group.has_own_network:
            config["network_mode"] = "host"
        if binds_low_port:  # Docker gives a container's capabilities only to root.
            attributes["user"], config["cap_add"] = "0", ["net_bind_service"]
    children = [
        Stanza("lifecycle", "", {"hook": "prestart", "sidecar": True}),
        Stanza("restart", "", {"delay": "1s"}),
        Stanza("resources", "", {"memory": 128}),
        # A `consul` block makes the task log in to Consul before it can start. That fails in a namespace with
        # no role, so the block is added only with --consul-identity.
        *([Stanza("consul")] if options.consul_identity else []),
        *([Stanza("meta", "", meta)] if meta else []),
        Stanza("config", "", config),
        Stanza("env", "", variables),
    ]
    return Stanza("task", AGENT_TASK, attributes, children)


def launcher(group: Group, options: Options) -> Stanza:
    return _before_the_app(LAUNCHER_TASK, group, _config(group, options, ["launcher", SCRIPT], None))


def intercept(group: Group, options: Options, variables: Mapping[str, str]) -> Stanza:
    wanted = ("DRAIN_TRANSPARENT", "_LISTEN", "_APP_ADDRESS")
    task = _before_the_app(INTERCEPT_TASK, group, _config(group, options, ["intercept"], "net_admin"))
    task.children.append(
        Stanza("env", "", {name: text for name, text in variables.items() if name.endswith(wanted)})
    )
    return task


def _driver(group: Group) -> str:
    return "exec" if group.driver == "java" else group.driver


def _before_the_app(name: str, group: Group, config: dict[str, Value]) -> Stanza:
    """Return a task that runs to its end before the app starts."""
    children = [
        Stanza("lifecycle", "", {"hook": "prestart"}),
        Stanza("resources", "", {"memory": 64}),
        Stanza("config", "", config),
    ]
    return Stanza("task", name, {"driver": _driver(group)}, children)


def _config(group: Group, options: Options, arguments: list[str], capability: str | None) -> dict[str, Value]:
    if group.driver != "docker":
        return {"command": "drain-agent", "args": arguments}
    if not capability:
        return {"image": options.image, "args": arguments}
    # Only this command of the image can use a capability without being root.
    return {
        "image": options.image,
        "entrypoint": ["drain-agent-transparent", *arguments],
        "cap_add": [capability],
    }
