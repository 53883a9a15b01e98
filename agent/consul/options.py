"""What the Consul part is told. It imports no library, so an agent that uses no Consul loads none."""

from dataclasses import dataclass, field
from typing import Literal

from agent.config.consul_variables import ConsulEndpoint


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
    services: tuple[Service, ...] = ()  # to register
    id_prefix: str = ""  # of the services to adopt
    is_optional: bool = False  # nobody asked for the mode, so the job may use no Consul at all
