"""Where the agent listens and where the app does."""

from dataclasses import dataclass
from typing import Literal

from agent.base.address import ALL_INTERFACES, join_host_port
from agent.base.tls import TlsFiles


@dataclass(frozen=True)
class Address:
    host: str = ALL_INTERFACES
    port: int = 0
    path: str | None = None

    def __str__(self) -> str:
        return f"unix:{self.path}" if self.path else join_host_port(self.host, self.port)


@dataclass(frozen=True)
class Port:
    name: str
    listen: Address
    app_address: Address
    protocol: Literal["auto", "tcp"] = "auto"
    consul_service: str | None = None
    tls: TlsFiles | None = None
    tls_alpn: tuple[str, ...] | None = None  # None leaves the choice of ALPN protocols to the agent.
    app_tls: bool = False
