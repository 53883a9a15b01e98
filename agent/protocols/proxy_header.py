"""The PROXY protocol header that tells an app who called. Ours is version 1, which every reader accepts."""

from agent.base.address import plain_host

UNKNOWN_CALLER = b"PROXY UNKNOWN\r\n"

_PROXY_V1, _PROXY_V1_MAX_BYTES = b"PROXY ", 107
_PROXY_V2, _PROXY_V2_FIXED_BYTES = b"\r\n\r\n\0\r\nQUIT\n", 16
_PROXY_STARTS = (b"P", b"PR", b"\r", b"\r\n")  # the first two bytes of either version, or all that has come


def proxy_header(source: tuple[str, int] | None, destination: tuple[str, int] | None) -> bytes:
    if not source or not destination:  # the client has already gone
        return UNKNOWN_CALLER
    source_host, destination_host = plain_host(source[0]), plain_host(destination[0])
    family = "TCP6" if ":" in source_host else "TCP4"
    return f"PROXY {family} {source_host} {destination_host} {source[1]} {destination[1]}\r\n".encode()


def proxy_header_size(seen: bytes) -> int | None:
    """0 if there is no header, and None if that takes more bytes to tell."""
    if seen[:2] not in _PROXY_STARTS:
        return 0
    if _PROXY_V1.startswith(seen[: len(_PROXY_V1)]):
        end = seen.find(b"\n", 0, _PROXY_V1_MAX_BYTES) + 1
        return end if end or len(seen) >= _PROXY_V1_MAX_BYTES else None
    if _PROXY_V2.startswith(seen[: len(_PROXY_V2)]):
        size = _PROXY_V2_FIXED_BYTES + int.from_bytes(seen[_PROXY_V2_FIXED_BYTES - 2 : _PROXY_V2_FIXED_BYTES])
        return size if len(seen) >= size else None
    return 0
