"""Reads a group: which task is the app, and what kind of network it is in."""

import re

from agent.config.values import duration
from agent.inject.nomad.job import Stanza
from agent.inject.refusal import RefusalError

DRIVERS = ("docker", "exec", "raw_exec", "java")
LET_NOMAD_READ_IT = (
    "Let Nomad work it out, and inject its JSON: `nomad job run -output FILE | drain-agent inject ...`"
)
_SIDE_WORDS = {"admin", "debug", "exporter", "health", "management", "metrics", "pprof", "prometheus"}


class Group:
    def __init__(self, job: Stanza, stanza: Stanza, app_name: str | None) -> None:
        self.job, self.stanza = job, stanza
        self.notes: list[str] = []
        self.defaults_taken: set[str] = set()  # the variables on whose defaults the result depends
        # A job that comes from Nomad's API also lists the proxies that Nomad has added.
        self.tasks = [task for task in stanza.all("task") if "kind" not in task]
        self.network = stanza.first("network")
        self.ports = {port.label: port for port in self.network.all("port")} if self.network else {}
        self.mode = self.known(self.network, "mode", "host")
        self.has_own_network = self.mode == "bridge" or self.mode.startswith("cni/")
        self.app = self._find_app(app_name)
        self.driver = self.known(self.app, "driver")
        self.config = self.app.first("config") or Stanza("config")

    @property
    def transparent_proxies(self) -> list[Stanza]:
        path = ("connect", "sidecar_service", "proxy", "transparent_proxy")
        return [found for service in self.stanza.all("service") if (found := service.first(*path))]

    def note(self, sentence: str) -> None:
        self.notes.append(f'Group "{self.stanza.label}": {sentence}')

    def refusal(self, cause: str, fix: str) -> RefusalError:
        return RefusalError(f'Group "{self.stanza.label}": {cause}', fix)

    def known(self, stanza: Stanza | None, name: str, default: str = "") -> str:
        """Return a value that the wiring depends on, where a guess could send traffic to the wrong place."""
        if not stanza:
            return default
        if (text := stanza.text(name, default)) is None:
            raise self.refusal(f"the {stanza.kind}'s {name} is computed.", LET_NOMAD_READ_IT)
        self.defaults_taken |= stanza.variables(name)
        return text

    def seconds(self, stanza: Stanza, name: str, default: str) -> float:
        try:
            return duration(self.known(stanza, name, default))
        except ValueError as error:
            raise self.refusal(f"{name} cannot be read: {error}.", 'Write it like "30s".') from None

    def is_in_consul(self, service: Stanza) -> bool:
        return service.text("provider") != "nomad"

    def port_name(self, port: str) -> str:
        """Return one name for a port, whether it is given by its label, its number or Nomad's variable."""
        if variable := re.fullmatch(r"\$\{NOMAD_(?:HOST_|ALLOC_)?PORT_(.+)\}", port):
            spelled = (label for label in self.ports if variable[1] in (label, variable_name(label)))
            return next(spelled, port)
        if port.isdigit() and self.has_own_network:
            return next((label for label in self.ports if port == self.inner_number(label)), port)
        if port.isdigit():
            return next((label for label, each in self.ports.items() if port == each.text("static")), port)
        return port

    def inner_number(self, label: str) -> str | None:
        """Return the port on which a task listens inside its network, if that is fixed."""
        numbers = (self.ports[label].text(name) or "" for name in ("to", "static"))
        return next((number for number in numbers if number.isdigit() and number != "0"), None)

    def owner_of(self, label: str) -> Stanza | None:
        """Return the task that publishes this port or is told to listen on it. The app comes first."""
        return next((task for task in (self.app, *self.tasks) if _claims(task, label)), None)

    def refuse_what_is_unsafe(self) -> None:
        if self.driver not in DRIVERS:
            raise self.refusal(
                f'task "{self.app.label}" has the driver "{self.driver}", and inject has no agent for it.',
                f"Run the app with one of these: {', '.join(DRIVERS)}.",
            )
        if not self.config.origin:
            raise self.refusal(f'task "{self.app.label}" has no config block.', "Give it one.")
        if self.known(self.config, "network_mode") not in (
            ("",) if self.has_own_network else ("", "host", "bridge", "default")
        ):
            raise self.refusal(
                "the app's network_mode puts it in a network that the agent would not share.",
                'Remove network_mode, and set `mode = "bridge"` in the group\'s network block.',
            )
        if not self.has_own_network and any(map(sidecar_of, self.stanza.all("service"))):
            raise self.refusal(
                "a Connect sidecar needs a network that is the group's own.",
                'Set `mode = "bridge"` in the group\'s network block.',
            )
        for task in self.tasks:
            if task is not self.app and self.known(task, "leader") == "true":
                raise self.refusal(
                    f'task "{task.label}" is the leader, and the agent must be, to stop before the app.',
                    "Remove `leader` from that task.",
                )

    def _find_app(self, name: str | None) -> Stanza:
        main = [task for task in self.tasks if not task.first("lifecycle")]
        served = [task for task in self.tasks if self._has_clients(task, is_only_main=main == [task])]
        for candidates in (
            [task for task in self.tasks if task.label == name],
            [task for task in served if task in main],
            served,
            main,
            [task for task in main if any(_claims(task, label) for label in self.ports)],
        ):
            if len(candidates) == 1:
                return candidates[0]
        candidates = served or main or self.tasks
        raise self.refusal(
            f"it is not clear which task is the app: {', '.join(task.label for task in candidates)}.",
            f"Name the one that clients connect to, as in --app {candidates[0].label}",
        )

    def _has_clients(self, task: Stanza, is_only_main: bool) -> bool:
        """Return True if a service leads to this task, on a port that is not for metrics or the like."""
        services = task.all("service")
        for service in self.stanza.all("service"):
            port = self.port_name(service.text("port") or "")
            owners = [each for each in self.tasks if each.label == service.text("task")]
            owners = owners or [each for each in self.tasks if _claims(each, port)]
            if task in owners or (is_only_main and not owners):
                services.append(service)
        return any("port" in each and not side_word(each.text("port") or "") for each in services)


def sidecar_of(service: Stanza) -> Stanza | None:
    return service.first("connect", "sidecar_service")


def named(service: Stanza) -> str:
    """Return what a message calls this service."""
    name = service.text("name")
    return f'service "{name}"' if name else f'the service on port "{service.text("port")}"'


def variable_name(label: str) -> str:
    return re.sub(r"\W", "_", label, flags=re.ASCII)


def words(label: str) -> set[str]:
    return set(re.split(r"[^a-z]+", label.lower()))


def side_word(label: str) -> str | None:
    """Return the word which shows that a port is for operators, not for the app's clients."""
    return min(words(label) & _SIDE_WORDS, default=None)


def _claims(task: Stanza, label: str) -> bool:
    config = task.first("config") or Stanza("config")
    published = config.value("ports")
    if (isinstance(published, list) and label in published) or label in config.mapping("port_map"):
        return True
    if any(service.text("port") == label for service in task.all("service")):
        return True
    variable = re.sub(r"\W", "[-_]", label)
    return bool(label and re.search(rf"NOMAD_PORT_{variable}(?![\w-])", task.source))
