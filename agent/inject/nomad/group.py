"""Reads a group: which task is the app, and by which ports its clients reach it."""

import re
from dataclasses import dataclass, field

from agent.inject.nomad.hcl import Block, File
from agent.inject.refusal import RefusalError

DRIVERS = ("docker", "exec", "raw_exec")
# A job does not say which protocol a port has, and the agent relays only TCP.
_UDP_NAMES = {"udp", "dns", "statsd", "syslog", "quic"}
_SIDE_NAMES = {"admin", "debug", "health", "management", "metrics", "pprof", "prometheus"}


@dataclass
class Route:
    """One port of the app's, and the services that lead to it."""

    name: str  # its label, or else its number
    port: Block | None  # its block in the group's network
    services: list[Block] = field(default_factory=list)

    @property
    def variable(self) -> str:
        """The name, fit to be part of a variable's."""
        return re.sub(r"\W", "_", self.name, flags=re.ASCII)

    @property
    def is_static(self) -> bool:
        return bool(self.port and self.port.attribute("static") and self.port.literal("static") != "0")


class Group:
    def __init__(self, file: File, job: Block, block: Block, app_name: str | None) -> None:
        self.file, self.job, self.block = file, job, block
        self.notes: list[str] = []
        self._refuse_dynamic_blocks()
        self.network = block.block("network")
        mode = self.network.required_literal("mode", "host") if self.network else "host"
        self.has_own_network = mode == "bridge" or mode.startswith("cni/")
        self.ports = {port.label: port for port in self.network.blocks("port")} if self.network else {}
        self.app = self._find_app(app_name)
        self.driver = self.app.required_literal("driver")
        self.routes = self._find_routes() if mode != "none" else []

    @property
    def services(self) -> list[Block]:
        return [service for route in self.routes for service in route.services]

    @property
    def transparent_proxies(self) -> list[Block]:
        path = ("connect", "sidecar_service", "proxy", "transparent_proxy")
        return [found for service in self.block.blocks("service") if (found := service.block(*path))]

    def note(self, sentence: str) -> None:
        self.notes.append(f'Group "{self.block.label}": {sentence}')

    def refusal(self, cause: str, cure: str) -> RefusalError:
        return RefusalError(f'Group "{self.block.label}": {cause}', cure)

    def expected(self, block: Block | None, name: str, default: str) -> str | None:
        """The value if every variable has its default, or None if only Nomad can work it out."""
        attribute = block.attribute(name) if block else None
        return self.file.expected(attribute) if attribute else default

    def is_in_consul(self, service: Block) -> bool:
        return self.expected(service, "provider", "consul") != "nomad"

    def route_name(self, port: str) -> str:
        """One name for a port of the app's, whether it is given by its label or by its number."""
        if port.isdigit() and self.has_own_network:
            for label, block in self.ports.items():
                if port == block.literal("to" if block.attribute("to") else "static"):
                    return label
        return port

    def refuse_what_is_unsafe(self) -> None:
        if self.driver not in DRIVERS:
            raise self.refusal(
                f'task "{self.app.label}" has the driver "{self.driver}", not one of {", ".join(DRIVERS)}.',
                "Add the agent by hand, or choose another group's task with --app.",
            )
        if not (config := self.app.block("config")):
            raise self.refusal(f'task "{self.app.label}" has no config block.', "Give it one.")
        allowed = ("",) if self.has_own_network else ("", "host", "bridge")
        if config.required_literal("network_mode") not in allowed:
            raise self.refusal(
                "the app's network_mode puts it in a network that the agent would not share.",
                'Remove it, and give the group `network { mode = "bridge" }`.',
            )
        for task in self.block.blocks("task"):
            if task is not self.app and task.required_literal("leader") == "true":
                raise self.refusal(
                    f'task "{task.label}" is the leader, and the agent must be, to stop before the app.',
                    "Remove `leader` from that task.",
                )
        for service in self.services:
            self._refuse_unsafe_service(service)

    def _refuse_unsafe_service(self, service: Block) -> None:
        where = f"the service at line {service.line}"
        if service.block("check_restart"):
            raise self.refusal(
                f"the check_restart of {where} would cover the agent's check too, which a drain fails.",
                "Move check_restart into the service's own check block.",
            )
        if service.required_literal("address_mode") == "driver":
            raise self.refusal(
                f"{where} has the address of the app's container, where the agent does not listen.",
                'Move it into the group, with `network { mode = "bridge" }` and address_mode = "alloc".',
            )
        if service in self.app.items and not self.is_in_consul(service):
            raise self.refusal(
                f"Nomad would list {where} until the app stops, which is after the agent has gone.",
                "Move the service block from the task into the group.",
            )

    def _refuse_dynamic_blocks(self) -> None:
        for item in self.block.walk():
            wiring = ("task", "network", "port", "service", "check", "connect")
            if isinstance(item, Block) and item.kind == "dynamic" and item.label in wiring:
                raise self.refusal(
                    f'line {item.line} makes "{item.label}" blocks that only Nomad can work out.',
                    "Write those blocks out.",
                )

    def _find_app(self, name: str | None) -> Block:
        tasks = self.block.blocks("task")
        main = [task for task in tasks if not task.block("lifecycle")]
        served = [task for task in main if task.blocks("service") or self._serves_a_group_service(task)]
        for candidates in ([task for task in tasks if task.label == name], main, served):
            if len(candidates) == 1:
                return candidates[0]
        names = ", ".join(task.label for task in main or tasks) or "none"
        raise self.refusal(f"it is not clear which task is the app. It has: {names}.", "Name it with --app.")

    def _serves_a_group_service(self, task: Block) -> bool:
        return any(
            service.literal("task") == task.label or _claims(task, service.literal("port") or "")
            for service in self.block.blocks("service")
        )

    def _belongs_elsewhere(self, label: str) -> bool:
        return not _claims(self.app, label) and any(_claims(t, label) for t in self.block.blocks("task"))

    def _find_routes(self) -> list[Route]:
        routes: dict[str, Route] = {}
        for service in self.block.blocks("service") + self.app.blocks("service"):
            if name := self._port_of(service):
                routes.setdefault(name, Route(name, self.ports.get(name))).services.append(service)
        found = list(routes.values())
        for label, port in self.ports.items():
            # Clients find a static port without a service. So they must any port, in a group that has none.
            route = Route(label, port)
            is_direct = not routes or (route.is_static and self.has_own_network)
            if is_direct and label not in routes and not self._belongs_elsewhere(label):
                found.append(route)
        tcp = [route for route in found if not _words(route.name) & _UDP_NAMES]
        chosen = [route for route in tcp if not _words(route.name) & _SIDE_NAMES] or tcp
        for route in found:
            if route not in chosen:
                self.note(f'port "{route.name}" stays direct: by its name, it is not for TCP clients.')
        return chosen

    def _port_of(self, service: Block) -> str | None:
        """The app's port that this service leads to, if it leads to one."""
        if service.literal("task") not in (None, self.app.label) and not sidecar_of(service):
            return None
        proxy = service.block("connect", "sidecar_service", "proxy")
        port = (proxy and proxy.required_literal("local_service_port")) or service.required_literal("port")
        name = self.route_name(port)
        if not port or service.block("connect", "gateway"):
            return None
        if service.literal("task") != self.app.label and self._belongs_elsewhere(name):
            self.note(
                f'port "{name}" stays direct, since another task names it. '
                f'If it is the app\'s, give its service `task = "{self.app.label}"`.'
            )
            return None
        if not port.isdigit() and port not in self.ports:
            raise self.refusal(
                f'the service at line {service.line} names the port "{port}", which the group does not have.',
                "Declare it in the group's network block.",
            )
        if sidecar_of(service):
            return name
        is_inside = service.required_literal("address_mode") in ("alloc", "driver")
        if self.transparent_proxies or (port.isdigit() and not is_inside):
            self.note(f"the service at line {service.line} stays direct, and is not drained.")
            return None
        return name


def sidecar_of(service: Block) -> Block | None:
    return service.block("connect", "sidecar_service")


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z]+", name.lower()))


def _claims(task: Block, label: str) -> bool:
    """Whether the task publishes this port, or is told to listen on it."""
    ports = config.attribute("ports") if (config := task.block("config")) else None
    if ports and f'"{label}"' in ports.value.text:
        return True
    variable = re.sub(r"\W", "[-_]", label)
    return bool(label and re.search(rf"NOMAD_PORT_{variable}(?![\w-])", task.inside.text))
