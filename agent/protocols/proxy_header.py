"""The PROXY protocol header, which gives an app the client's address. The agent writes version 1."""

from agent.base.address import plain_host

UNKNOWN_CALLER = b"PROXY UNKNOWN\r\n"

_PROXY_V1, _PROXY_V1_MAX_BYTES = b"PROXY ", 107
_PROXY_V2, _PROXY_V2_FIXED_BYTES = b"\r\n\r\n\0\r\nQUIT\n", 16
# A version 1 header begins with "PR", and version 2 with CR LF. Only the first byte may have come so far.
_PROXY_STARTS = (b"P", b"PR", b"\r", b"\r\n")


def proxy_header(source: tuple[str, int] | None, destination: tuple[str, int] | None) -> bytes:
    if not source or not destination:  # The client has already disconnected.
        return UNKNOWN_CALLER
    source_host, destination_host = plain_host(source[0]), plain_host(destination[0])
    family = "TCP6" if ":" in source_host else "TCP4"
    return f"PROXY {family} {source_host} {destination_host} {source[1]} {destination[1]}\r\n".encode()


def proxy_header_size(seen: bytes) -> int | None:
    """Return the size of the header at the start: 0 if there is none, or None if more bytes are needed."""
    if seen[:2] not in _PROXY_STARTS:
        return 0
    if _PROXY_V1.startswith(seen[: len(_PROXY_V1)]):
        end = seen.find(b"\n", 0, _PROXY_V1_MAX_BYTES) + 1
        return end if end or len(seen) >= _PROXY_V1_MAX_BYTES else None
    if _PROXY_V2.startswith(seen[: len(_PROXY_V2)]):
        size = _PROXY_V2_FIXED_BYTES + int.from_bytes(seen[_PROXY_V2_FIXED_BYTES - 2 : _PROXY_V2_FIXED_BYTES])
        return size if len(seen) >= size else None
    return 0
