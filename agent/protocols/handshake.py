"""The HTTP/1 exchange by which a connection switched to another protocol."""

from typing import NamedTuple


class Handshake(NamedTuple):
    """The heads may hold secrets, so a tracker reads what it needs and does not keep them."""

    request_head: bytes
    response_head: bytes
    unsent_body: int = 0  # how many bytes of the request's body are still to come
