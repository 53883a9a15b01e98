"""Adds the agent to one group: reads the facts, asks for the plan, and lists the changes."""

from collections.abc import Iterator
from dataclasses import replace

from agent.inject.nomad import checks, earlier, launcher, ports, tasks, timing
from agent.inject.nomad.group import Group
from agent.inject.nomad.image import ImageCommand
from agent.inject.nomad.job import AGENT_TASK, Add, Change, Set, Stanza
from agent.inject.nomad.routes import Route
from agent.inject.options import Options, names_tls_file, settings_of
from agent.inject.plan import AppCheck, Facts, Plan, Platform, plan
from agent.inject.refusal import RefusalError


def add(
    group: Group, routes: list[Route], options: Options, image: ImageCommand | None, before: earlier.Earlier
) -> Iterator[Change]:
    group.refuse_what_is_unsafe()
    if options.transparent:
        _refuse_unless_redirectable(group)
    has_launcher = launcher.is_possible(group, image)
    moves_checks, checked = _choose_hold(group, routes, options, has_launcher)
    # The agent asks its first port for DRAIN_APP_CHECK.
    routes = sorted(routes, key=lambda route: not checked or route is not checked[0])
    planned = _plan(group, routes, options, moves_checks, checked[1] if checked else None, has_launcher)

    for route, number in zip(routes, planned.listeners, strict=True):
        if not options.transparent:
            yield from ports.lead_to_agent(group, route, number)
        yield from checks.add_readiness(group, route, move=moves_checks, transparent=options.transparent)
    yield from ports.add_admin_port(group, routes, planned.admin_port)
    yield from _name_the_only_task(group)
    if group.known(group.app, "leader") == "true":
        yield Set(group.app, "leader", False)
    if has_launcher:
        yield from timing.under_the_launcher(group, planned)
        yield from launcher.start_through_it(group, image, options.variables)
        yield Add(group.stanza, tasks.launcher(group, options))
    if options.transparent:
        yield Add(group.stanza, tasks.intercept(group, options, planned.variables))
    agent = tasks.agent(
        group,
        options,
        planned.variables,
        timing=timing.of_the_agent(group, planned, "DRAIN_MIN_DELAY" in options.variables),
        meta=earlier.record(options, image),
        binds_low_port=ports.needs_a_privileged_port(group, routes),
    )
    agent.children += before.templates
    yield Add(group.stanza, agent)
    _say_what_the_nodes_need(group, options, before.templates)
    _say_what_an_upgrade_changes(group, options, before)


def _name_the_only_task(group: Group) -> Iterator[Change]:
    """Nomad takes these services for those of a group's only task, and the group is about to have more."""
    for service in group.stanza.all("service"):
        is_native = (connect := service.first("connect")) and connect.text("native", "false") != "false"
        has_script = any(
            each.text("type") == "script" and "task" not in each for each in service.all("check")
        )
        if (is_native or has_script) and "task" not in service and len(group.tasks) == 1:
            yield Set(service, "task", group.app.label)


def _plan(
    group: Group,
    routes: list[Route],
    options: Options,
    holds: bool,
    check: AppCheck | None,
    has_launcher: bool,
) -> Plan:
    services = [service for route in routes for service in route.services]
    facts = Facts(
        Platform.NOMAD,
        [
            replace(each, is_local_only=False) if options.transparent else each
            for each in (ports.app_port(group, route) for route in routes)
        ],
        stop_time=timing.stop_time(group),
        stop_delay=timing.stop_delay(group),
        kill_limit=timing.CLIENT_LIMIT,
        ports_in_use=ports.numbers_in_use(group),
        admin_listen=None if group.has_own_network else f"${{NOMAD_ADDR_{ports.ADMIN_LABEL}}}",
        hold=timing.HOLD if holds else None,
        app_check=check,
        has_launcher=has_launcher,
        is_single_instance=timing.is_single_instance(group),
        uses_consul=any(map(group.is_in_consul, services)),
        # In a network of the group's own, 127.0.0.1 is not the node.
        consul_address="${attr.unique.network.ip-address}:8500" if group.has_own_network else None,
    )
    # DRAIN_STOP_SIGNAL names the signal that stops the app. The launcher sends it, so it is set in the app's
    # task and left out of the agent's.
    given = {name: text for name, text in options.variables.items() if name != "DRAIN_STOP_SIGNAL"}
    try:
        planned = plan(facts, replace(options, variables=given))
    except RefusalError as refusal:
        raise group.refusal(refusal.cause, refusal.fix) from None
    if facts.is_single_instance:
        group.note(
            "it has one instance and no canary, so every update is an outage, and a drain makes that longer. "
            "If two may run at once, set `count = 2`, or `canary = 1` in an update block."
            + (" Its static port then needs a second node." if any(each.is_static for each in routes) else "")
        )
    for note in planned.notes:
        group.note(note)
    return planned


def _choose_hold(
    group: Group, routes: list[Route], options: Options, has_launcher: bool
) -> tuple[bool, tuple[Route, AppCheck] | None]:
    """Return whether new connections wait for a restarting app, and the check that the agent then makes."""
    given = options.variables
    is_asked_for = "DRAIN_HOLD" in given
    if not (_is_on(given["DRAIN_HOLD"]) if is_asked_for else has_launcher):
        return False, None
    can_move = checks.can_move(group, routes)
    checked = checks.http_check(group, routes) if can_move else None
    if not can_move or (checked and given.get("DRAIN_APP_CHECK", checked[1].path) != checked[1].path):
        if is_asked_for:
            group.note(
                "the agent cannot make the job's checks, so Consul withdraws a restarting app in spite of "
                "DRAIN_HOLD. Keep each service in the group, with at most one TCP check or plain GET, "
                "on the service's own port."
            )
        return False, None
    if checked:
        group.note(
            f"the agent now makes the check of {checked[1].path}, and unlike Consul it follows no redirect. "
            "If that path redirects, add --set DRAIN_HOLD=off"
        )
    return True, checked


def _is_on(hold: str) -> bool:
    only = {"DRAIN_LISTEN": "1", "DRAIN_APP_ADDRESS": "2", "DRAIN_HOLD": hold}
    return "${" in hold or settings_of(only).hold is not None


def _refuse_unless_redirectable(group: Group) -> None:
    if not group.has_own_network or group.driver != "docker":
        raise group.refusal(
            "--transparent needs the Docker driver, and a network that is the group's own.",
            'Leave --transparent out, or use Docker with `mode = "bridge"` in the group\'s network block.',
        )
    if group.transparent_proxies:
        raise group.refusal(
            "the mesh's transparent_proxy already redirects its ports.", "Leave --transparent out."
        )


def _say_what_the_nodes_need(group: Group, options: Options, templates: list[Stanza]) -> None:
    if options.transparent:
        group.note("--transparent needs two capabilities. Add net_admin and net_raw to Docker's allow_caps.")
    if group.driver != "docker":
        group.note(f"with {group.driver} the image is not used. Install `drain-agent` on the nodes' PATH.")
    if any(map(names_tls_file, options.variables)) and not templates:
        group.note(
            f'task "{AGENT_TASK}" cannot see a certificate in the app\'s task. '
            "Give it a template that writes the file, which a later inject keeps."
        )


def _say_what_an_upgrade_changes(group: Group, options: Options, before: earlier.Earlier) -> None:
    if before.had_consul_block and not options.consul_identity:
        group.note("the agent no longer logs in to Consul. If Consul has ACLs, add --consul-identity")
    for name in before.computed:
        if name not in options.variables:
            group.note(f"{name} was computed, and is gone from the agent's task. Give it with --set.")
