"""Counts the connections that reach the app without passing through the agent.

The kernel lists every TCP socket of the network namespace, with both ends of a local connection. A socket
on the app's port is a bypass unless the agent owns it or its other end.
"""

import asyncio
import contextlib
import os
import re
import socket
import struct
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address

from agent.base.ports import Address

TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_ESTABLISHED, _LISTENING = "01", "0A"
_BATCH = 200  # This many rows or descriptors are read before the event loop gets a turn.
_LOOKUP_TIMEOUT = 1.0
_NO_OWNER = "0"  # This is the inode of a socket that has not been accepted yet.

Ends = tuple[str, str]  # They are the app's and the client's, each as HOST:PORT in hexadecimal.


@dataclass
class _Sockets:
    """The sockets on the app's ports, each with its inode."""

    listeners: dict[str, str] = field(default_factory=dict)
    accepted: dict[Ends, str] = field(default_factory=dict)
    outgoing: dict[Ends, str] = field(default_factory=dict)


async def count_bypassed(app_addresses: Iterable[Address]) -> int:
    app_ends = {end for address in app_addresses for end in await _local_ends(address)}
    ports = {_port(end) for end in app_ends}
    if not ports:
        return 0
    # The tables change as they are read. A socket that is in them both before and after the agent lists
    # its own was open all along, so if it is missing from that list, it is not the agent's.
    before = await _read_sockets(ports)
    own = await _own_inodes()
    suspects = _bypasses(before, own, app_ends)
    return len(suspects and suspects & _bypasses(await _read_sockets(ports), own, app_ends))


def _bypasses(sockets: _Sockets, own: set[str], app_ends: set[str]) -> set[Ends]:
    # Other processes may have the same port on other addresses, unless the app listens on all of them.
    on_every_address = {
        _port(end)
        for end, inode in sockets.listeners.items()
        if inode not in own and not end.partition(":")[0].strip("0")
    }
    return {
        ends
        for ends, inode in sockets.accepted.items()
        if inode not in own
        and sockets.outgoing.get(ends) not in own
        and (ends[0] in app_ends or _port(ends[0]) in on_every_address)
    }


async def _read_sockets(ports: set[str]) -> _Sockets:
    sockets = _Sockets()
    mapped_prefix = _as_the_kernel_prints("::ffff:0:0")[:24]
    async for row in _rows_naming(ports):
        _, local, remote, state, _, _, _, _, _, inode, *_ = row.split(maxsplit=10)
        local, remote = local.removeprefix(mapped_prefix), remote.removeprefix(mapped_prefix)
        if _port(remote) in ports:
            sockets.outgoing[remote, local] = inode
        if _port(local) in ports and state == _LISTENING:
            sockets.listeners[local] = inode
        elif _port(local) in ports and state == _ESTABLISHED and inode != _NO_OWNER:
            sockets.accepted[local, remote] = inode
    return sockets


async def _rows_naming(ports: set[str]) -> AsyncIterator[str]:
    names_a_port = re.compile(f":({'|'.join(ports)}) ").search
    for table in TABLES:
        with contextlib.suppress(OSError), open(table) as rows:  # A kernel may have no IPv6.
            for number, row in enumerate(rows):
                if names_a_port(row):
                    yield row
                if number % _BATCH == 0:
                    await asyncio.sleep(0)


async def _own_inodes() -> set[str]:
    """Return the inodes of all of the agent's sockets, both the relay's and the health checks'."""
    inodes = set()
    with os.scandir("/proc/self/fd") as descriptors:
        for number, descriptor in enumerate(descriptors):
            with contextlib.suppress(FileNotFoundError):
                inodes.add(os.readlink(descriptor.path).removeprefix("socket:[").removesuffix("]"))
            if number % _BATCH == 0:
                await asyncio.sleep(0)
    return inodes


async def _local_ends(address: Address) -> list[str]:
    """Return the app's local addresses. A Unix socket or an app on another host gives none."""
    if address.path:
        return []
    lookup = asyncio.get_running_loop().getaddrinfo(address.host, 0, type=socket.SOCK_STREAM)
    ends = []
    for family, *_, place in await asyncio.wait_for(lookup, _LOOKUP_TIMEOUT):
        with contextlib.suppress(OSError), socket.socket(family) as sock:
            sock.bind(place)  # Only an address of this host can be bound.
            ends.append(f"{_as_the_kernel_prints(str(place[0]))}:{address.port:04X}")
    return ends


def _as_the_kernel_prints(host: str) -> str:
    """Format an address as /proc/net/tcp does: in 32-bit words, each in the machine's byte order."""
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", ip_address(host).packed))


def _port(end: str) -> str:
    return end[-4:]
