"""The addresses in the settings, and whether two of them are the same socket."""

import os
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address

from agent.base.address import ALL_INTERFACES, LOOPBACK, reachable_host, split_host_port
from agent.base.ports import Address

MAX_SOCKET_PATH_BYTES = 107


def listen_address(text: str) -> Address:
    if text.lower().startswith("unix:"):
        raise ValueError("only the app may be on a Unix socket")
    name, port = split_host_port(text, ALL_INTERFACES)
    return Address(name and host(name), port)


def app_address(text: str) -> Address:
    if text.lower().startswith("unix:"):
        return Address(path=_socket_path(text[len("unix:") :].removeprefix("//")))
    if text.startswith("/"):
        raise ValueError("the path of a socket needs unix: before it")
    name, port = split_host_port(text, LOOPBACK)
    return Address(reachable_host(host(name)), port)


def host(text: str) -> str:
    """Return the text if it is an IP address or a valid host name, and raise a ValueError if not."""
    if _as_ip(bare := text.removeprefix("[").removesuffix("]")):
        return bare
    labels = text.removesuffix(".").split(".")
    # The resolver would read `8080` in `8080:80` as an IP address.
    if labels[-1].isdigit() or not all(_is_label(label) for label in labels):
        raise ValueError("the host is neither a name nor an IP address")
    return text


def collide(one: Address, other: Address) -> bool:
    """Return True if these two listeners cannot both be bound."""
    return one.port == other.port and (_covers(one.host, other.host) or _covers(other.host, one.host))


def leads_to(target: Address, listener: Address) -> bool:
    """Return True if a connection to `target` reaches `listener` on every machine."""
    is_local = _spellings(reachable_host(target.host)) & {LOOPBACK, "::1", *_spellings(listener.host)}
    return _would_accept(listener, target) and bool(is_local)


def leads_to_on_this_machine(target: Address, listener: Address) -> bool:
    """Return True if `target` reaches `listener` because it has this machine's own name or address."""
    return (
        _would_accept(listener, target) and not leads_to(target, listener) and _is_this_machine(target.host)
    )


def is_loopback(name: str) -> bool:
    return all((ip := _as_ip(spelling)) and ip.is_loopback for spelling in _spellings(name))


def _socket_path(path: str) -> str:
    if not path or path.startswith("@") or not path.isprintable():
        raise ValueError("unix: must be followed by the path of a socket file")
    if len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:
        raise ValueError(f"the path of a socket may have at most {MAX_SOCKET_PATH_BYTES} bytes")
    return path


def _is_label(label: str) -> bool:
    return 0 < len(label) < 64 and label.isascii() and all(c.isalnum() or c in "-_" for c in label)


def _as_ip(name: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _spellings(name: str) -> set[str]:
    name = name.lower().removesuffix(".")
    return {LOOPBACK, "::1"} if name == "localhost" else {str(_as_ip(name) or name)}


def _covers(listen_host: str, name: str) -> bool:
    listening, wanted = _spellings(listen_host), _spellings(name)
    if listening & {ALL_INTERFACES, "::"}:
        return True
    if "0.0.0.0" in listening:
        return any(":" not in spelling for spelling in wanted)
    return bool(listening & wanted)


def _would_accept(listener: Address, target: Address) -> bool:
    return target.port == listener.port and _covers(listener.host, reachable_host(target.host))


def _is_this_machine(name: str) -> bool:
    if socket.gethostname().lower() in _spellings(name):
        return True
    if not (address := _as_ip(name)):
        return False
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))  # Only an address of this machine can be bound.
    except OSError:
        return False
    return True
