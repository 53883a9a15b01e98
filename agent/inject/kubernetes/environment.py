"""The agent's environment, and the app's variables and volumes that its settings refer to."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Object
from agent.inject.options import names_tls_file
from agent.inject.refusal import RefusalError

_DOWNWARD_API = {"POD_NAME": "metadata.name", "POD_NAMESPACE": "metadata.namespace", "POD_IP": "status.podIP"}
_FOR_THE_REPORT = ("POD_NAME", "POD_NAMESPACE")
_REFERENCE = re.compile(r"(?<!\$)\$\(([A-Za-z_][\w.-]*)\)")
_CONSUL_FILES = ("_CACERT", "_CAPATH", "_CLIENT_CERT", "_CLIENT_KEY", "_TOKEN_FILE")
_BINDING = r"(?:listen|bind|host|addr)"
_ADVERTISING = re.compile("advertis|announc|broadcast|public|external|peer|seed|cluster", re.IGNORECASE)


def for_agent(workload: Object, app: Fields, variables: Mapping[str, str]) -> list[dict[str, Any]]:
    """Kubernetes fills in $(NAME) only from earlier in the list, so what a value refers to comes first."""
    of_app = {each.text("name"): each for each in app.mappings("env")}
    env: dict[str, dict[str, Any]] = {}

    def provide(name: str, user: str) -> None:
        if name in env:
            return
        if name in _DOWNWARD_API:
            env[name] = {"name": name, "valueFrom": {"fieldRef": {"fieldPath": _DOWNWARD_API[name]}}}
        elif entry := of_app.pop(name, None):
            for inner in _REFERENCE.findall(str(entry.get("value"))):
                provide(inner, user)
            env[name] = entry
        elif not re.search("_SERVICE_(HOST|PORT)", name):  # The kubelet gives those to every container.
            raise RefusalError(
                f"{workload}: {user} refers to $({name}), which the agent would not have.",
                f"Add {name} to the env of {app.text('name')}. The agent then gets it too.",
            )

    for name in _FOR_THE_REPORT:
        provide(name, name)
    for name, value in variables.items():
        for reference in _REFERENCE.findall(value):
            provide(reference, name)
        env[name] = {"name": name, "value": value}
    return list(env.values())


def for_intercept(env: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the agent's variables that name its ports, and those that their values refer to."""
    needed = {
        each["name"] for each in env if each["name"].endswith(("LISTEN", "APP_ADDRESS", "_TRANSPARENT"))
    }
    for each in reversed(env):
        if each["name"] in needed:
            needed.update(_REFERENCE.findall(str(each.get("value"))))
    return [each for each in env if each["name"] in needed]


def names_pod_address(app: Fields, value: str) -> bool:
    return bool({"POD_IP", *_pod_address_variables(app)}.intersection(_REFERENCE.findall(value)))


def _pod_address_spellings(app: Fields) -> list[str]:
    """Return patterns for the ways in which the app's command line could name the pod's address."""
    names = [re.escape(name) for name in _pod_address_variables(app)]
    return [rf"\$[({{]?{name}\b[)}}]?" for name in (*names, "HOSTNAME")] + [r"(\$\(|`)hostname -[iI]"]


def may_bind_pod_address(app: Fields) -> bool:
    """An app that is told the pod's address may listen there alone, perhaps by a file that is not shown."""
    return bool(_pod_address_variables(app)) or binds_pod_address(app)


def binds_pod_address(app: Fields) -> bool:
    """Return True if an argument or a variable tells the app to listen on the pod's address."""
    words = " ".join([*app.texts("command"), *app.texts("args")])
    variables = [f"{each.get('name')}={each.get('value')}" for each in app.mappings("env")]
    variables += [f"{name}=${name}" for name in _pod_address_variables(app) if "POD" not in name.upper()]
    address = "|".join(_pod_address_spellings(app))
    option = (
        rf"(?<![\w.-])((?:[\w.-]{{0,60}}{_BINDING}[\w.-]{{0,60}}|-[bhH]))[= ][\"'\[]*(?:\w+://)?(?:{address})"
    )
    found = re.finditer(option, "\n".join([words, *variables]), re.IGNORECASE)
    return any(not _ADVERTISING.search(each[1]) for each in found)


def _pod_address_variables(app: Fields) -> list[str]:
    return [
        each.text("name")
        for each in app.mappings("env")
        if each.mapping("valueFrom").mapping("fieldRef").text("fieldPath").startswith("status.podIP")
    ]


def mounts(workload: Object, app: Fields, variables: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return the app's volume mounts that hold a file which a setting names."""
    shared: dict[str, dict[str, Any]] = {}
    for name, value in variables.items():
        is_the_apps = names_tls_file(name) or value.startswith("unix:")
        if not is_the_apps and not name.endswith(_CONSUL_FILES):
            continue
        path = PurePosixPath(value.removeprefix("unix:"))
        holders = [
            each for each in app.mappings("volumeMounts") if path.is_relative_to(each.text("mountPath"))
        ]
        # Consul's files may also be in the agent's image, as the system's certificates are.
        if is_the_apps and not holders and path.is_absolute():
            raise RefusalError(
                f"{workload}: {name} names a file that is in none of the volumes of {app.text('name')}.",
                "Mount its volume in that container. The agent then gets the same mount.",
            )
        shared |= {each.text("mountPath"): each | {"readOnly": True} for each in holders}
    return list(shared.values())


def unmounted_consul_files(variables: Mapping[str, str], mounted: list[dict[str, Any]]) -> list[str]:
    return [
        name
        for name, value in variables.items()
        if name.endswith(_CONSUL_FILES)
        and not any(PurePosixPath(value).is_relative_to(each["mountPath"]) for each in mounted)
    ]
