"""Chooses the drain's timings, so that nothing has less time than it had without the agent."""

import math

from agent.config.values import duration
from agent.inject.nomad.group import Group
from agent.inject.nomad.hcl import Block

HOLD = "20s"  # outlasts Nomad's default delay of 15 s, and its jitter, before it restarts a crashed task
_CLIENT_LIMIT = 30  # the default of a client's max_kill_timeout
# Nomad starts a lone instance's successor only once it has stopped, so each wait here is part of an outage.
_LONE = {
    "DRAIN_MIN_DELAY": "0s",
    "DRAIN_QUIET": "250ms",
    "DRAIN_IDLE_GRACE": "1s",
    "DRAIN_SPREAD": "1s",
    "DRAIN_STREAM_GRACE": "1s",
    "DRAIN_MIN_HEALTHY_TIME": "0s",
}


def pace(group: Group) -> dict[str, str]:
    has_canary = _update_value(group, "canary", "0") != "0"
    is_system = group.expected(group.job, "type", "service") == "system"
    is_counted = group.block.attribute("count") or not group.block.block("scaling")
    if has_canary or is_system or not is_counted or group.expected(group.block, "count", "1") != "1":
        return {"DRAIN_STREAM_GRACE": "auto"}
    group.note(
        "it has one instance and no canary, so every update is an outage, and a drain makes that longer. "
        "The agent's waits are cut short. For no outage, set `canary = 1` or `count = 2`, and inject again."
    )
    return dict(_LONE)


def app_stop_seconds(group: Group) -> float:
    """The time that the app has had, from its stop signal until it is killed."""
    return _seconds(group, group.app, "kill_timeout", "5s")


def timeout_for(group: Group, min_delay: float) -> int:
    """A request that comes at the end of the minimum delay gets as long as the app used to give it."""
    return math.ceil(min_delay + app_stop_seconds(group))


def check_kill_timeout(group: Group, seconds: int) -> None:
    deadline = _update_value(group, "progress_deadline", "10m")
    if deadline and 0 < _parsed(group, "progress_deadline", deadline) < seconds:
        raise group.refusal(
            f"a drain needs a kill_timeout of {seconds}s, and Nomad refuses one above progress_deadline.",
            "Raise the update block's progress_deadline.",
        )
    if seconds > _CLIENT_LIMIT:
        group.note(
            f"a kill_timeout is {seconds}s. A client silently cuts that to its max_kill_timeout, "
            f"which is {_CLIENT_LIMIT}s unless you have raised it."
        )


def _update_value(group: Group, name: str, default: str) -> str | None:
    for owner in (group.block, group.job):
        if (update := owner.block("update")) and update.attribute(name):
            return group.expected(update, name, default)
    return default


def _seconds(group: Group, block: Block, name: str, default: str) -> float:
    return _parsed(group, name, group.expected(block, name, default) or block.required_literal(name))


def _parsed(group: Group, name: str, text: str) -> float:
    try:
        return duration(text)
    except ValueError as error:
        raise group.refusal(f"{name} cannot be read: {error}.", 'Write it like "30s".') from None
