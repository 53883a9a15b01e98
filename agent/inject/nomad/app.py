"""Starts the app through the launcher, which holds its stop signal back on a restart."""

import re
from collections.abc import Mapping
from posixpath import basename

from agent.inject.nomad.group import Group
from agent.inject.nomad.hcl import Block, quoted
from agent.inject.nomad.marks import Changes, block_lines

LAUNCHER = quoted("${NOMAD_ALLOC_DIR}/drain-launcher.sh")
CHOICE = "drain_launcher"  # a key of the task's meta block, which overrules the guess
_SHELL = quoted("/bin/sh")
# These are programs, never an argument to an image's entrypoint, and they come from no artifact.
_RUNTIMES = re.compile(
    r"(ba|da|a)?sh|python[\d.]*|node|npm|yarn|deno|bun|java|ruby|bundle|php|dotnet|gunicorn|uvicorn"
)


def why_no_launcher(group: Group) -> str | None:
    """Why the launcher cannot start this app, with the cure, if it cannot."""
    config, meta = _config(group), group.app.block("meta")
    choice = meta.literal(CHOICE) if meta else None
    if choice == "false":
        return f"its meta has {CHOICE} = false."
    if _has_entrypoint(config):
        return None
    spell_out = "Write the image's ENTRYPOINT as `entrypoint` and its CMD as `args`, and inject again."
    if not (command := config.attribute("command")):
        return f"the job does not spell out its command. {spell_out}"
    program = group.file.expected(command) or command.value.text.strip('"')
    if choice == "true" or _RUNTIMES.fullmatch(basename(program)):
        return None
    insist = f"give the task `meta {{ {CHOICE} = true }}`"
    if group.driver == "docker":
        return (
            f"`command` may be an argument to the image's entrypoint. {spell_out} If it has none, {insist}."
        )
    is_on_node = program.startswith("/") and not program.startswith(("/local/", "/alloc/"))
    is_rendered = any(basename(program) in each.inside.text for each in group.app.blocks("template"))
    if not is_on_node and (group.app.blocks("artifact") or is_rendered):
        return (
            "Nomad finds a downloaded or rendered command and makes it executable, which a shell does not. "
            f"If `command` is the path of an executable file, {insist}."
        )
    return None


def start_through_launcher(group: Group, changes: Changes, given: Mapping[str, str]) -> None:
    config = _config(group)
    if _has_entrypoint(config):
        changes.prepend(config, "entrypoint", [_SHELL, LAUNCHER])
    elif command := config.attribute("command"):
        changes.set(config, "command", _SHELL)
        changes.prepend(config, "args", [LAUNCHER, command.value.text])
    _add_variables(group.app, changes, _launcher_variables(group, given))
    group.note(
        f'task "{group.app.label}" starts through the launcher, so that a restart drains too. That needs '
        f"/bin/sh: where there is none, give the task `meta {{ {CHOICE} = false }}` and inject again."
    )


def _config(group: Group) -> Block:
    config = group.app.block("config")
    assert config, "a task with no config is refused first"
    return config


def _has_entrypoint(config: Block) -> bool:
    entrypoint = config.attribute("entrypoint")
    return bool(entrypoint and not re.fullmatch(r'\[\s*(""\s*,?\s*)?\]', entrypoint.value.text))


def _launcher_variables(group: Group, given: Mapping[str, str]) -> dict[str, str]:
    variables = {}
    if kill_signal := group.app.attribute("kill_signal"):
        variables["DRAIN_STOP_SIGNAL"] = kill_signal.value.text
    elif group.driver == "docker" and _reloads_on_a_stop_signal(group.app):
        group.note("change_signal is one that images stop on. If this one's is not SIGTERM, set kill_signal.")
    elif group.driver == "docker":
        # Docker sends the image's own stop signal, which the job does not show.
        variables["DRAIN_STOP_SIGNAL"] = quoted("auto")
    elif "DRAIN_STOP_SIGNAL" not in given:
        group.note("the app is stopped with SIGTERM, not Nomad's SIGINT. Set kill_signal to choose another.")
    shared = ("DRAIN_STOP_SIGNAL", "DRAIN_CONTROL_DIR")
    return variables | {name: quoted(given[name]) for name in shared if name in given}


def _reloads_on_a_stop_signal(task: Block) -> bool:
    signals = (item.literal("change_signal") or "" for item in task.items if isinstance(item, Block))
    return any(name.upper() in ("SIGQUIT", "SIGWINCH") for name in signals)


def _add_variables(task: Block, changes: Changes, variables: dict[str, str]) -> None:
    if not variables:
        return
    if attribute := task.attribute("env"):
        changes.wrap(attribute, "merge", inline_map(variables))
    elif env := task.block("env"):
        for name, value in variables.items():
            if not env.attribute(name):
                changes.set(env, name, value)
    else:
        changes.add(task, block_lines("env", variables))


def inline_map(values: Mapping[str, str]) -> str:
    return "{ " + ", ".join(f"{name} = {value}" for name, value in values.items()) + " }"
