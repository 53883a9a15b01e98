"""The commands that a refusal prints for the user to copy."""

import shlex
from pathlib import PurePath

from agent.inject.kubernetes.objects import Object
from agent.inject.options import Options
from agent.inject.refusal import RefusalError


def ways_to_name_ports(cause: str, workloads: list[Object], options: Options) -> RefusalError:
    is_piped = options.file == "-"
    source = [] if is_piped else [shlex.quote(options.file)]
    named = "named.yaml" if is_piped else shlex.quote(f"named-{PurePath(options.file).stem}.yaml")
    app = ["--app", shlex.quote(options.app)] if options.app else []
    flags = ["--image", shlex.quote(options.image), *app, *map(_set_flag, options.variables.items())]

    def inject(*words: str) -> str:
        return " ".join(["drain-agent inject", *words])

    return RefusalError(
        cause,
        "Choose one of these ways"
        + (", and pipe the same input into its first command." if is_piped else "."),
        [
            "# If none of its pods runs yet:",
            inject("--first-install", *flags, *source),
            "# If it is running, roll out the port's name first:",
            inject("--name-ports", *app, *source, ">", named),
            f"kubectl apply -f {named}",
            *map(_wait_for_rollout, workloads),
            inject(*flags, named),
            "# To change no port, if its pods may have NET_ADMIN and NET_RAW:",
            inject("--transparent", *flags, *source),
        ],
    )


def _set_flag(variable: tuple[str, str]) -> str:
    """A value that may be a secret is not printed. The command takes it from the environment."""
    name, value = variable
    if name.endswith(("TOKEN", "AUTH", "_URL")) or "@" in value or "?" in value:
        return f'--set {name}="${{{name}:?}}"'
    return f"--set {shlex.quote(f'{name}={value}')}"


def _wait_for_rollout(workload: Object) -> str:
    name = shlex.quote(workload.name)
    namespace = f" -n {shlex.quote(workload.namespace)}" if workload.namespace else ""
    if workload.kind in ("Deployment", "StatefulSet", "DaemonSet"):
        return f"kubectl rollout status {workload.kind.lower()}/{name}{namespace}"
    if workload.kind == "Rollout":
        return f"kubectl argo rollouts status {name}{namespace}"
    return f"# Now replace the running pods of {workload}."
