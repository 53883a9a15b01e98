"""What an earlier `inject` was asked for, so that the next one keeps it without being told again.

The meta of the agent's task lists the flags, with only the name for a --set, since the value is in the
task's env. Version 0.2 wrote no such list, so there a variable counts as the user's unless 0.2 chose it.
"""

import math
import re
from dataclasses import dataclass, field, replace

from agent.config.values import duration
from agent.inject.nomad.hcl_values import as_template
from agent.inject.nomad.image import ImageCommand
from agent.inject.nomad.job import AGENT_TASK, Stanza
from agent.inject.options import Options

WIRING = re.compile(r"DRAIN_(\w+_)?(LISTEN|APP_ADDRESS)|DRAIN_TRANSPARENT")
_FLAGS, _APP, _IMAGE = "drain_agent_flags", "drain_agent_app", "drain_agent_app_image"
_CONSUL_IDENTITY = "--consul-identity"
# The values that inject may choose by itself. For None, that is any value.
_CHOSEN: dict[str, tuple[str, ...] | None] = {
    "DRAIN_APP_SOURCE": ("local",),
    "DRAIN_HOLD": ("20s",),
    "DRAIN_STREAM_GRACE": ("auto", "1s"),
    "DRAIN_MIN_DELAY": ("0s",),
    "DRAIN_QUIET": ("250ms", "0.25s"),
    "DRAIN_IDLE_GRACE": ("1s",),
    "DRAIN_SPREAD": ("1s",),
    "DRAIN_MIN_HEALTHY_TIME": ("0s",),
    "DRAIN_CONSUL_MODE": ("off",),
    "CONSUL_HTTP_ADDR": ("${attr.unique.network.ip-address}:8500",),
    "DRAIN_TIMEOUT": None,
    "DRAIN_APP_CHECK": None,
    "DRAIN_APP_CHECK_INTERVAL": None,
    "DRAIN_APP_CHECK_TIMEOUT": None,
}
_OF_A_SINGLE_INSTANCE = ("MIN_DELAY", "QUIET", "IDLE_GRACE", "SPREAD", "MIN_HEALTHY_TIME", "STREAM_GRACE")


@dataclass(frozen=True)
class Earlier:
    variables: dict[str, str] = field(default_factory=dict)  # the user's own
    computed: list[str] = field(default_factory=list)  # those that cannot be carried over
    app: str | None = None
    transparent: bool = False
    consul_identity: bool = False
    image: ImageCommand | None = None
    had_consul_block: bool = False
    templates: list[Stanza] = field(default_factory=list)  # which the user has added to the agent's task

    def with_new(self, options: Options, tasks: list[str]) -> Options:
        variables = {name: text for name, text in (self.variables | dict(options.variables)).items() if text}
        return replace(
            options,
            variables=variables,
            app=options.app if options.app in tasks else self.app,
            transparent=options.transparent or self.transparent,
            consul_identity=options.consul_identity or self.consul_identity,
        )


def record(options: Options, image: ImageCommand | None) -> dict[str, str]:
    """Return the meta for the agent's task."""
    flags = [_CONSUL_IDENTITY] * options.consul_identity + [f"--set={name}" for name in options.variables]
    meta = {_FLAGS: " ".join(flags), _APP: options.app, _IMAGE: image and image.saved()}
    return {key: text for key, text in meta.items() if text}


def read(injected: Stanza, original: Stanza) -> Earlier | None:
    """Compare a group with what it is without the agent."""
    agent = next((task for task in injected.all("task") if task.label == AGENT_TASK), None)
    if not agent:
        return None
    meta, block = agent.mapping("meta"), agent.first("env") or Stanza("env")
    env = {name: as_template(value) for name, value in block.attributes.items()}
    flags = (meta.get(_FLAGS) or "").split()
    listed = [flag.removeprefix("--set=") for flag in flags]
    if "DRAIN_STREAM_GRACE" in env and not flags:
        listed = _set_in_version_0_2(env, original)
    # DRAIN_STOP_SIGNAL was set in the app's task, for the launcher, so it is read from there.
    env = _added_to_the_app(injected, original, listed) | env
    names = [*listed, *(name for name, text in env.items() if _is_edited(name, text))]
    return Earlier(
        computed=[name for name in env if env[name] is None],
        variables={name: text for name in names if (text := env.get(name))},
        app=meta.get(_APP),
        transparent="DRAIN_TRANSPARENT" in env,
        consul_identity=_CONSUL_IDENTITY in flags,
        image=ImageCommand.load(meta.get(_IMAGE) or ""),
        had_consul_block=bool(agent.first("consul")),
        templates=agent.all("template"),
    )


def _is_edited(name: str, text: str | None) -> bool:
    """Return True for a variable that inject does not write, or for a value that it would never choose."""
    if WIRING.fullmatch(name) or name == "DRAIN_MIN_DELAY":
        return False  # The delay may be the app's shutdown_delay, whatever that is.
    chosen = _CHOSEN.get(name, ())
    return chosen is not None and text not in chosen


def _added_to_the_app(injected: Stanza, original: Stanza, listed: list[str]) -> dict[str, str | None]:
    own = {task.label for task in original.all("task")}
    found = (
        task.mapping("env").get("DRAIN_STOP_SIGNAL") for task in injected.all("task") if task.label in own
    )
    return {"DRAIN_STOP_SIGNAL": next(filter(None, found), None)} if "DRAIN_STOP_SIGNAL" in listed else {}


def _set_in_version_0_2(env: dict[str, str | None], original: Stanza) -> list[str]:
    def is_chosen(name: str, text: str | None) -> bool:
        if name == "DRAIN_TIMEOUT":
            return text in _timeouts_of_version_0_2(env, original)
        if name.startswith("DRAIN_APP_CHECK"):  # inject may have copied it from one of the job's checks.
            return env.get("DRAIN_HOLD", "off") != "off" and any(text in each for each in checks)
        if name.removeprefix("DRAIN_") in _OF_A_SINGLE_INSTANCE and text != "auto" and not is_single:
            return False
        return text in (_CHOSEN[name] or ())

    checks = [[each.text(key) for key in each.attributes] for each in original.walk() if each.kind == "check"]
    is_single = env.get("DRAIN_QUIET") == "250ms" or env["DRAIN_STREAM_GRACE"] == "1s" == env.get(
        "DRAIN_SPREAD"
    )
    addresses = (name for name in env if name.endswith("APP_ADDRESS"))
    return [
        *(name for name in addresses if not re.fullmatch(r"\d+|\$\{NOMAD_(PORT|ADDR)_.*", env[name] or "")),
        *(name for name, text in env.items() if name in _CHOSEN and not is_chosen(name, text)),
    ]


def _timeouts_of_version_0_2(env: dict[str, str | None], original: Stanza) -> list[str]:
    try:
        delay = duration(env.get("DRAIN_MIN_DELAY") or "5s")
        stops = [duration(task.text("kill_timeout") or "5s") for task in original.all("task")]
    except ValueError:
        return []
    return [f"{math.ceil(delay + stop)}s" for stop in stops if delay + stop > 20]
