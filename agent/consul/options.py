"""Decides from the settings which services the agent registers in Consul, or adopts from Nomad."""

import re
import socket
from dataclasses import dataclass, field
from typing import Literal

from agent.base.ports import Port
from agent.config.consul_variables import ConsulEndpoint
from agent.config.settings import Settings
from agent.config.variables import MAIN_PORT

ADMIN_PORT_META = "drain_agent_admin_port"
_WILDCARDS = ("", "0.0.0.0", "::")


@dataclass(frozen=True)
class Service:
    id: str
    name: str
    port: int = 0
    address: str = ""
    tags: tuple[str, ...] = ()
    meta: dict[str, str] = field(default_factory=dict)

    @property
    def check_id(self) -> str:
        return f"service:{self.id}"

    @property
    def maintenance_check_id(self) -> str:
        return f"_service_maintenance:{self.id}"


@dataclass(frozen=True)
class ConsulOptions:
    mode: Literal["register", "adopt", "off"]
    endpoint: ConsulEndpoint
    services: tuple[Service, ...] = ()  # These are the services to register.
    id_prefix: str = ""  # The ids of the services to adopt begin with this.
    is_optional: bool = False  # True if the mode was chosen automatically, so the job may not use Consul.


def consul_options(settings: Settings) -> ConsulOptions:
    return ConsulOptions(
        settings.effective_consul_mode,
        settings.consul,
        services=tuple(
            _service(settings, port, port.consul_service)
            for port in settings.all_ports
            if port.consul_service
        ),
        # The ids of the allocation's Connect proxies begin with this too.
        id_prefix=f"_nomad-task-{settings.nomad_alloc_id}-",
        is_optional=settings.consul_mode == "auto",
    )


def _service(settings: Settings, port: Port, name: str) -> Service:
    if settings.transparent:  # Clients keep using the app's port, on any address.
        host, number = "", port.app_address.port
    else:
        host, number = port.listen.host, port.listen.port
    address = settings.consul_service_address or ("" if host in _WILDCARDS else host)
    if chosen := settings.consul_service_id:
        service_id = chosen if port.name == MAIN_PORT else f"{chosen}-{port.name}"
    else:
        # This id is the same after a restart, and differs between replicas that share a Consul agent.
        place = address or settings.nomad_alloc_id or socket.gethostname()
        service_id = re.sub(r"[^A-Za-z0-9_.-]", "-", f"{name}-{place}-{number}")
    meta = settings.consul_service_meta | {ADMIN_PORT_META: str(settings.admin_listen.port)}
    return Service(service_id, name, number, address, tuple(settings.consul_service_tags), meta)
