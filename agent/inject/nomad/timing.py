"""Reads how long a group takes to stop, and gives its tasks the time that the plan needs."""

import math
from collections.abc import Iterator

from agent.inject.nomad.group import Group
from agent.inject.nomad.job import Change, Set, Stanza, Value
from agent.inject.plan import Plan

HOLD = 20  # This outlasts Nomad's default delay of 15 s, and its jitter, before it restarts a crashed task.
# A Nomad client silently cuts any kill_timeout to its max_kill_timeout, which has this default.
CLIENT_LIMIT = 30


def stop_time(group: Group) -> float:
    return group.seconds(group.app, "kill_timeout", "5s")


def stop_delay(group: Group) -> float:
    return group.seconds(group.app, "shutdown_delay", "0s")


def is_single_instance(group: Group) -> bool:
    """Return True if Nomad starts the group's only instance anew only after the old one has stopped."""
    update = _update_with(group, "canary")
    if (update and update.text("canary") != "0") or group.job.text("type") == "system":
        return False
    if "count" not in group.stanza and group.stanza.first("scaling"):
        return False
    if group.stanza.text("count", "1") != "1":
        return False
    group.defaults_taken |= group.stanza.variables("count") | (
        update.variables("canary") if update else set()
    )
    return True


def of_the_agent(group: Group, plan: Plan, is_delay_given: bool) -> dict[str, Value]:
    timing: dict[str, Value] = {"kill_timeout": _kill_timeout(group, plan.kill_timeout)}
    # Nomad's max_kill_timeout does not count a shutdown_delay. So the part of the app's delay that did not
    # fit in the drain becomes the agent's shutdown_delay.
    if (rest := stop_delay(group) - plan.settings.min_delay) > 0 and not is_delay_given:
        timing["shutdown_delay"] = f"{rest:g}s"
    return timing


def under_the_launcher(group: Group, plan: Plan) -> Iterator[Change]:
    """In a restart, the drain and the app's own shutdown both count against the app's kill_timeout."""
    needed = math.ceil(plan.kill_timeout + stop_time(group))
    if plan.kill_timeout <= CLIENT_LIMIT:
        needed = min(needed, CLIENT_LIMIT)
    if needed > stop_time(group):
        yield Set(group.app, "kill_timeout", _kill_timeout(group, needed))
    if stop_delay(group):
        # The drain now includes this delay. Left on the app, it would run again after the port has closed.
        yield Set(group.app, "shutdown_delay", "0s")


def _kill_timeout(group: Group, seconds: int) -> str:
    update = _update_with(group, "progress_deadline") or Stanza("update")
    is_known = update.text("progress_deadline", "") is not None
    if is_known and 0 < group.seconds(update, "progress_deadline", "10m") < seconds:
        raise group.refusal(
            f"a drain needs a kill_timeout of {seconds}s, and Nomad refuses one above progress_deadline.",
            f'Set progress_deadline = "{seconds}s" or more in the update block.',
        )
    return f"{seconds}s"


def _update_with(group: Group, name: str) -> Stanza | None:
    updates = (owner.first("update") for owner in (group.stanza, group.job))
    return next((update for update in updates if update and name in update), None)
