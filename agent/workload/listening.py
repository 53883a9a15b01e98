"""Finds an app that listens on an address to which transparent mode cannot connect."""

import contextlib
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address

from agent.base.address import join_host_port

_LISTENING = "0A"


def misplaced_listener(port: int) -> str | None:
    """Explain why loopback refuses `port` although the app has it open, or return None if it has not."""
    hosts = list(_hosts_listening_on(port))
    if not hosts or any(host.is_unspecified or str(host) in ("127.0.0.1", "::1") for host in hosts):
        return None
    places = ", ".join(sorted({join_host_port(str(host), port) for host in hosts}))
    return (
        f"the app listens only on {places}, but with DRAIN_TRANSPARENT the agent connects to it on loopback. "
        "Make it listen on 0.0.0.0 or ::"
    )


def _hosts_listening_on(port: int) -> Iterator[IPv4Address | IPv6Address]:
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table) as rows:
            next(rows)
            for row in rows:
                _, local, _, state, *_ = row.split()
                if state != _LISTENING:
                    break  # Listeners come first, and thousands of connections may follow.
                host, _, number = local.partition(":")
                if int(number, 16) == port:
                    yield _address(host)


def _address(text: str) -> IPv4Address | IPv6Address:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    words = [int(text[start : start + 8], 16) for start in range(0, len(text), 8)]
    address = ip_address(struct.pack(f"={len(words)}I", *words))
    return getattr(address, "ipv4_mapped", None) or address
