"""What the checks of the app need to know."""

from dataclasses import dataclass, field

from agent.base.ports import Address, Port


@dataclass(frozen=True)
class HttpCheck:
    """A GET that must be answered with 2xx."""

    address: Address
    host_header: str
    target: str = field(default="/", repr=False)  # its query may hold a secret
    tls: bool = False
    proxy_header: bool = False
    authorization: str | None = field(default=None, repr=False)
    port_name: str | None = None  # of the traffic port that has the same app address


@dataclass(frozen=True)
class HealthOptions:
    ports: tuple[Port, ...]
    check: HttpCheck | None
    interval: float
    timeout: float
    failures: int
    transparent: bool
    holds: bool
