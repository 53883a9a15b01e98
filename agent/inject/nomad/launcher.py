"""Starts the app through the launcher, which delays its stop signal until a restart has drained.

The launcher becomes the app's parent, so it must be given the app's whole command. A Docker task may leave
part of that to its image, and then only --inspect can tell what it is.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from posixpath import basename

from agent.inject.nomad.group import Group
from agent.inject.nomad.image import ImageCommand
from agent.inject.nomad.job import Change, Merge, Prepend, Set, Stanza, Value

SCRIPT = "${NOMAD_ALLOC_DIR}/drain-launcher.sh"
# This key in the task's meta block overrules inject's guess about whether the launcher can start the app.
_CHOICE = "drain_launcher"
_SHELL = "/bin/sh"
_SHELLS = re.compile(r"(ba|da|a)?sh")
# The launcher can start a command with one of these names, because it is a program. It is never an argument
# to an image's entrypoint, and never comes from an artifact.
_RUNTIMES = re.compile(
    r"(ba|da|a)?sh|python[\d.]*|node|npm|yarn|deno|bun|java|ruby|bundle|php|dotnet|gunicorn|uvicorn"
)
_RESCHEDULE = "Restart it with `nomad job restart -reschedule`, which drains."


def is_possible(group: Group, image: ImageCommand | None) -> bool:
    """Return whether the launcher can start this app. If it cannot, leave a note that says what to do."""
    if group.app.mapping("meta").get(_CHOICE) == "false":
        return False
    if obstacle := _obstacle(group, image):
        group.note(f'a restart of task "{group.app.label}" still cuts its connections, since {obstacle}')
    return not obstacle


def start_through_it(group: Group, image: ImageCommand | None, given: Mapping[str, str]) -> Iterator[Change]:
    config = group.config
    if _has_entrypoint(config):
        yield Prepend(config, "entrypoint", [_SHELL, SCRIPT])
    elif image:
        # A job's entrypoint makes Docker drop the image's CMD too, so that must be written out as well.
        own = [] if _clears_entrypoint(config) else image.entrypoint
        yield Set(config, "entrypoint", [_SHELL, SCRIPT, *map(_as_literal, own)])
        if image.cmd and not config.text("command", "") and config.value("args") in (None, []):
            yield from _arguments(config, image)
    else:
        yield Set(config, "command", _SHELL)
        yield Prepend(config, "args", [SCRIPT, config.attributes["command"]])
    if variables := _variables(group, image, given):
        yield Merge(group.app, "env", variables)
    program = _program(group, image)
    if group.driver == "docker" and not _SHELLS.fullmatch(basename(program)) and not program.endswith(".sh"):
        group.note(
            f'task "{group.app.label}" now starts through {_SHELL}, so that a restart drains too. '
            f"If its image has no shell, give the task `meta {{ {_CHOICE} = false }}`."
        )


def _arguments(config: Stanza, image: ImageCommand) -> Iterator[Change]:
    is_computed = any(name in config and config.value(name) is None for name in ("command", "args"))
    if not is_computed:
        yield Set(config, "args", [_as_literal(word) for word in image.cmd])


def _obstacle(group: Group, image: ImageCommand | None) -> str | None:
    config, program = group.config, _program(group, image)
    if group.driver == "java":
        return f"Nomad itself starts Java. {_RESCHEDULE}"
    if (lifecycle := group.app.first("lifecycle")) and lifecycle.text("hook") == "prestart":
        return f"it starts before the launcher is written. {_RESCHEDULE}"
    if program == "/init":
        return f"its image starts with s6-overlay, which must be the first process. {_RESCHEDULE}"
    if _has_entrypoint(config) or (image and (program or "args" in config)):
        return None
    is_insisted_on = group.app.mapping("meta").get(_CHOICE) == "true"
    if "command" in config and (is_insisted_on or _RUNTIMES.fullmatch(basename(program))):
        return None
    if group.driver == "docker":
        name = config.text("image") or ""
        name = shlex.quote(name) if name and "${" not in name else "IMAGE"
        return f'its command is in its image. Pull that, and add: --inspect "$(docker image inspect {name})"'
    if "command" not in config:
        return "it has no command. Give it one."
    is_on_node = program.startswith("/") and not program.startswith(("/local/", "/alloc/"))
    is_rendered = any(basename(program) in each.source for each in group.app.all("template"))
    if not is_on_node and (group.app.all("artifact") or is_rendered):
        return (
            "Nomad makes a downloaded or rendered command executable, and a shell does not. "
            f"If `command` is the path of an executable file, give the task `meta {{ {_CHOICE} = true }}`."
        )
    return None


def _program(group: Group, image: ImageCommand | None) -> str:
    """Return the first word of the app's command, or nothing if that is not known."""
    config = group.config
    if _has_entrypoint(config):
        entrypoint = config.value("entrypoint")
        return str(entrypoint[0]) if isinstance(entrypoint, list) else ""
    if image and image.entrypoint and not _clears_entrypoint(config):
        return image.entrypoint[0]
    return config.text("command") or (image.cmd[0] if image and image.cmd and "args" not in config else "")


def _clears_entrypoint(config: Stanza) -> bool:
    return bool(config.value("entrypoint") == [""])


def _has_entrypoint(config: Stanza) -> bool:
    return "entrypoint" in config and config.value("entrypoint") not in ([], [""])


def _as_literal(word: str) -> str:
    """Escape `${` and `%{`, so that Nomad leaves them for the shell in the image's command."""
    return word.replace("${", "$${").replace("%{", "%%{")


def _variables(group: Group, image: ImageCommand | None, given: Mapping[str, str]) -> dict[str, Value]:
    variables: dict[str, Value] = {}
    if "kill_signal" in group.app:
        variables["DRAIN_STOP_SIGNAL"] = group.app.attributes["kill_signal"]
    elif image and image.stop_signal.removeprefix("SIG").isalnum() and not image.stop_signal.isdigit():
        variables["DRAIN_STOP_SIGNAL"] = image.stop_signal
    elif group.driver == "docker" and _reloads_on_a_stop_signal(group.app):
        group.note(
            "the app is stopped with SIGTERM. If its image names another signal, set kill_signal to it."
        )
    elif group.driver == "docker":
        # Docker sends the image's own stop signal, which the job does not show.
        variables["DRAIN_STOP_SIGNAL"] = "auto"
    elif "DRAIN_STOP_SIGNAL" not in given:
        group.note(
            'the app now stops on SIGTERM, not Nomad\'s SIGINT. To keep that, set kill_signal = "SIGINT".'
        )
    return variables | {
        name: given[name] for name in ("DRAIN_STOP_SIGNAL", "DRAIN_CONTROL_DIR") if name in given
    }


def _reloads_on_a_stop_signal(task: Stanza) -> bool:
    return any(
        (each.text("change_signal") or "").upper() in ("SIGQUIT", "SIGWINCH") for each in task.children
    )
