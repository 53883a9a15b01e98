"""Adds the agent to one group."""

import math
import re
from collections.abc import Mapping

from agent.config.settings import Settings
from agent.inject.nomad import app, checks, ports, tasks, timing
from agent.inject.nomad.group import Group
from agent.inject.nomad.marks import Changes
from agent.inject.options import Options, names_tls_file, settings_of


def add(group: Group, changes: Changes, options: Options) -> None:
    group.refuse_what_is_unsafe()
    if options.transparent:
        _refuse_unless_steerable(group)
    # The stop signal is the launcher's business, and the agent's own must stay as it is.
    given = {name: value for name, value in options.variables.items() if name != "DRAIN_STOP_SIGNAL"}
    no_launcher = app.why_no_launcher(group)
    holding, moves_checks = _choose_hold(group, given, has_launcher=not no_launcher)

    checks.put_checked_route_first(group)
    variables = ports.wire(group, changes, options.transparent)
    variables |= {"DRAIN_TRANSPARENT": "true"} if options.transparent else {"DRAIN_APP_SOURCE": "local"}
    variables |= holding | timing.pace(group) | _consul_variables(group) | given
    checks.wire(group, changes, move=moves_checks, transparent=options.transparent)

    settings = _settings(variables)
    if (needed := timing.timeout_for(group, settings.min_delay)) > settings.timeout:
        if "DRAIN_TIMEOUT" in given:
            group.note(
                f"DRAIN_TIMEOUT cuts requests that the app's kill_timeout allowed. {needed}s would not."
            )
        else:
            variables["DRAIN_TIMEOUT"] = f"{needed}s"
            settings = _settings(variables)
    agent_seconds = math.ceil(settings.kill_timeout)

    if no_launcher:
        timing.check_kill_timeout(group, agent_seconds)
        group.note(
            "stops and updates drain, but restarts (`alloc restart`, a changed template, check_restart) cut "
            f'the open connections. Task "{group.app.label}" cannot have the launcher: {no_launcher}'
        )
    else:
        app_seconds = math.ceil(agent_seconds + timing.app_stop_seconds(group))
        timing.check_kill_timeout(group, app_seconds)
        changes.set(group.app, "kill_timeout", f'"{app_seconds}s"')
        app.start_through_launcher(group, changes, options.variables)
        changes.add(group.block, tasks.launcher(group, options))
    if options.transparent:
        changes.add(group.block, tasks.intercept(group, options, variables))
        group.note("no port changes. The Docker plugin's allow_caps must list net_admin and net_raw.")
    if group.app.required_literal("leader") == "true":
        changes.set(group.app, "leader", "false")
        group.note("the app is not the leader any more, so it stops together with the other main tasks.")
    changes.add(group.block, tasks.agent(group, options, variables, agent_seconds))
    group.note(f'task "{tasks.AGENT}" is the leader, so Nomad stops the app only after the drain.')
    if any(map(names_tls_file, given)):
        group.note(
            f'task "{tasks.AGENT}" starts first, and cannot see a certificate in the app\'s task. '
            'After each inject, give it a template of its own: see "TLS" in docs/nomad.md.'
        )
    if group.driver != "docker":
        group.note(f"with {group.driver} the image is not used: `drain-agent` must be on the nodes' PATH.")


def _refuse_unless_steerable(group: Group) -> None:
    if not group.has_own_network or group.driver != "docker":
        raise group.refusal(
            "--transparent needs the Docker driver, and a network that is the group's own.",
            'Give the group `network { mode = "bridge" }`, or leave --transparent out.',
        )
    if group.transparent_proxies:
        raise group.refusal(
            "the mesh's transparent_proxy already steers its ports.", "Leave --transparent out."
        )


def _choose_hold(group: Group, given: Mapping[str, str], has_launcher: bool) -> tuple[dict[str, str], bool]:
    """The variables for a hold, and whether the job's checks move into the agent."""
    is_asked_for = "DRAIN_HOLD" in given
    if given.get("DRAIN_HOLD", "").strip().lower() == "off" or not (has_launcher or is_asked_for):
        return {}, False
    moved = checks.moved_variables(group)
    obstacle = checks.why_not_movable(group)
    if moved and given.get("DRAIN_APP_CHECK", moved.get("DRAIN_APP_CHECK")) != moved.get("DRAIN_APP_CHECK"):
        obstacle = "DRAIN_APP_CHECK is set to another check than the job's"
    if obstacle:
        effect = "a held instance may be withdrawn all the same" if is_asked_for else "DRAIN_HOLD stays off"
        group.note(f"the checks stay on the app and {effect}, because {obstacle}.")
        return {}, False
    group.note("with DRAIN_HOLD, new connections wait while the app restarts.")
    return {"DRAIN_HOLD": timing.HOLD} | moved, True


def _consul_variables(group: Group) -> dict[str, str]:
    if all(service.literal("provider") == "nomad" for service in group.services):
        return {"DRAIN_CONSUL_MODE": "off"}
    # In a network of the group's own, 127.0.0.1 is not the node.
    return {"CONSUL_HTTP_ADDR": "${attr.unique.network.ip-address}:8500"} if group.has_own_network else {}


def _settings(variables: Mapping[str, str]) -> Settings:
    """As the agent will read them, with stand-ins for the ports that Nomad picks."""
    stand_ins = {
        name: str(1000 + index)
        for index, (name, value) in enumerate(variables.items())
        if re.search(r"_(LISTEN|APP_ADDRESS)$", name) and "${" in value
    }
    return settings_of({**variables, **stand_ins})
