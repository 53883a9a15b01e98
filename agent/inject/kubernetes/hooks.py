"""The preStop hooks, which hold back the app's SIGTERM until the drain is over.

A container has one hook, with one handler. So what becomes of a hook of its own depends on what it is:

- None, or only a sleep: the hook gets /wait. The sleep lives on as the drain's minimum delay.
- A command: a shell waits for the drain, and then runs it. The app's image may have no HTTP client, so the
  agent's hook gets /wait in its place and signals through files in a shared volume.
- Anything else cannot be made to wait, and is refused.
"""

import math
import re
from dataclasses import dataclass
from posixpath import basename
from typing import Any

from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.record import Recorder, Restorer
from agent.inject.plan import Plan
from agent.inject.refusal import RefusalError

VOLUME = "drain-agent-hooks"
SIGNAL_FOLDER = "/run/drain-agent-hooks"
_SHELLS = ("sh", "bash", "ash", "dash")
_SLEEP = re.compile(r"\s*(?:exec +)?(?:(?:/usr)?/bin/)?sleep +([0-9]{1,6}(?:\.[0-9]+)?)([sm]?)[\s;]*")
_SCRIPT_NAME = "after-the-drain"  # This is the shell's $0, by which uninject knows the script.
# The app's hook waits only this many seconds for a drain to begin, because a failed liveness probe also runs
# that hook, with no drain.
_WAIT_FOR_A_DRAIN = 5


@dataclass(frozen=True)
class Hook:
    """A container's own preStop hook."""

    container: Fields
    sleep: int = 0
    shell: str | None = None  # This is set if the hook is a command, which must be kept.


def own_hook(workload: Object, container: Fields, shell: str | None) -> Hook:
    handlers = container.mapping("lifecycle").mapping("preStop")
    who = f"{workload}: the preStop hook of {container.text('name')}"
    kinds = [kind for kind, handler in handlers.items() if handler is not None]
    if not kinds:
        return Hook(container)
    if kinds == ["sleep"]:
        return Hook(container, sleep=handlers.mapping("sleep").number("seconds"))
    if kinds != ["exec"]:
        raise RefusalError(
            f"{who} is of the kind {' and '.join(kinds)}, which cannot also wait for the drain.",
            "Write it as a shell command, such as [sh, -c, 'wget -qO- http://127.0.0.1:8080/stop'], "
            "and inject runs it after the drain. If it only buys time, make it a sleep.",
        )
    words = handlers.mapping("exec").get("command")
    if not words or not isinstance(words, list):
        raise handlers.mapping("exec").misshapen("command", "a list of words")
    command = [str(word) for word in words]
    uses_shell = basename(command[0]) in _SHELLS
    script = command[2:] if uses_shell and command[1:2] == ["-c"] else command
    if sleep := _SLEEP.fullmatch(" ".join(script)):
        return Hook(container, sleep=math.ceil(float(sleep[1]) * (60 if sleep[2] == "m" else 1)))
    if not uses_shell and not shell:
        raise RefusalError(
            f"{who} must run after the drain. That takes a shell, and nothing shows that its image has one.",
            "If it has, name it in a pod annotation: drain-agent/shell: /bin/sh",
        )
    return Hook(container, shell=command[0] if uses_shell else shell)


def hold(recorder: Recorder, hook: Hook, planned: Plan, *, null_old_handler: bool) -> None:
    """Make the container wait for the drain."""
    name = hook.container.text("name")
    recorder.record.held.append(name)
    lifecycle = recorder.inside(hook.container, "lifecycle", name)
    if hook.shell:
        script = _wait_then_run(planned.kill_timeout)
        lifecycle["preStop"]["exec"]["command"][:0] = [hook.shell, "-c", script, _SCRIPT_NAME]
        recorder.append(hook.container, "volumeMounts", mount() | {"readOnly": True}, name)
        return
    # A hook may have only one handler, so a patch must remove the old one by setting it to null.
    nulled = dict.fromkeys(lifecycle.mapping("preStop")) if null_old_handler else {}
    # The kubelet needs the port as a number here.
    wait = {"httpGet": {"path": "/wait", "port": planned.admin_port}}
    recorder.replace(lifecycle, "preStop", nulled | wait, name)


def release(restorer: Restorer, container: Fields) -> None:
    """A hook that someone has replaced since is theirs, and stays."""
    name, lifecycle = container.text("name"), container.mapping("lifecycle")
    command = lifecycle.mapping("preStop").mapping("exec").get("command")
    if isinstance(command, list) and command[3:4] == [_SCRIPT_NAME]:
        del command[:4]
    elif lifecycle.mapping("preStop").mapping("httpGet").get("path") == "/wait":
        restorer.restore(lifecycle, "preStop", name)
        restorer.restore_if_empty(container, "lifecycle", name)
    restorer.remove(container, "volumeMounts", VOLUME, owner=name)


def mount() -> dict[str, Any]:
    return {"name": VOLUME, "mountPath": SIGNAL_FOLDER}


def agent_command(admin_port: int, signals_by_file: bool) -> list[str]:
    """Return the agent's own hook, which starts the drain. /wait returns early for a hand-over."""
    if not signals_by_file:
        return ["drain-agent", "drain"]
    wait = (
        f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {admin_port}); "
        "c.request('GET', '/wait'); c.getresponse()"
    )
    script = 'touch draining; drain-agent drain & python -c "$1" && touch released; rm draining; wait'
    return ["sh", "-c", f"cd {SIGNAL_FOLDER}; {script}", "sh", wait]


def _wait_then_run(longest: int) -> str:
    goes_on = f"[ $n -lt {_WAIT_FOR_A_DRAIN} ] || [ -e {SIGNAL_FOLDER}/draining ]"
    return (
        f"n=0; while [ ! -e {SIGNAL_FOLDER}/released ] && [ $n -lt {longest} ] && {{ {goes_on}; }}; "
        'do sleep 1; n=$((n + 1)); done; exec "$@"'
    )
