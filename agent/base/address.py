"""Socket addresses as users write them. The hook commands use this, so it imports nothing."""

ALL_INTERFACES = ""
LOOPBACK = "127.0.0.1"


def split_host_port(text: str, default_host: str, default_port: int | None = None) -> tuple[str, int]:
    """Read `port`, `:port`, `host:port` or `[v6]:port`, with or without `http://` or `tcp://`.

    With a `default_port`, a single word is the host, as in a URL.
    """
    scheme, separator, rest = text.partition("://")
    if not separator:
        rest = text
    elif scheme.lower() not in ("http", "tcp"):
        raise ValueError("only plain TCP is spoken here, so the address may start with http:// or nothing")
    rest = rest.removesuffix("/")
    if default_port and (":" not in rest or rest.endswith(("]", ":"))):
        rest = f"{rest.removesuffix(':')}:{default_port}"
    host, _, port = rest.rpartition(":")
    if host.startswith("[") and host.endswith("]"):
        host = host[1:-1]
    elif ":" in host:
        raise ValueError("an IPv6 address needs brackets and a port")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        raise ValueError("it must end in a port from 1 to 65535")
    if not all(character.isalnum() or character in ".-_:%" for character in host):
        raise ValueError("the host is neither a name nor an IP address")
    return host or default_host, int(port)


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def plain_host(host: str) -> str:
    """Remove an IPv6 zone, and the `::ffff:` that a dual-stack listener puts before an IPv4 address."""
    host = host.partition("%")[0]
    return host.removeprefix("::ffff:") if "." in host else host


def reachable_host(listen_host: str) -> str:
    """Return the address at which a local client reaches a listener that is bound to `listen_host`."""
    return {ALL_INTERFACES: LOOPBACK, "0.0.0.0": LOOPBACK, "::": "::1"}.get(listen_host, listen_host)
