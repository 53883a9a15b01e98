"""Decides which connections are redirected, and to which listener."""

import contextlib
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address
from socket import AF_INET, AF_INET6, AddressFamily

from agent.base.address import ALL_INTERFACES, LOOPBACK
from agent.base.errors import CommandError
from agent.base.ports import Port

LOOPBACKS = {AF_INET: LOOPBACK, AF_INET6: "::1"}


@dataclass(frozen=True)
class Diversion:
    family: AddressFamily
    app_port: int
    listen_port: int
    listen_host: str | None  # It is None for a listener on every address.

    def __str__(self) -> str:
        version = "IPv4" if self.family == AF_INET else "IPv6"
        return f"port {self.app_port} is steered to the agent's port {self.listen_port} ({version})"


def usable_families() -> list[AddressFamily]:
    """Return the IP versions that work on loopback, where the app is. Many containers have no IPv6."""
    families = [AF_INET]
    with contextlib.suppress(OSError), socket.socket(AF_INET6) as probe:
        probe.bind((LOOPBACKS[AF_INET6], 0))
        families.append(AF_INET6)
    return families


def plan(ports: Iterable[Port], families: list[AddressFamily]) -> list[Diversion]:
    return [
        Diversion(family, port.app_address.port, port.listen.port, host)
        for port in ports
        for family, host in _listening_on(port.listen.host)
        if family in families
    ]


def _listening_on(host: str) -> Iterator[tuple[AddressFamily, str | None]]:
    if host in (ALL_INTERFACES, "::"):
        yield from ((AF_INET, None), (AF_INET6, None))
        return
    try:
        # The listener picks a name's address in the same way, which puts IPv4 first.
        family, *_, (address, *_) = min(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except OSError as error:
        raise CommandError(f"cannot look up the listener's host {host}: {error.strerror}", 2) from None
    yield family, None if ip_address(address).is_unspecified else str(address)
