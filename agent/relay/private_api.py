"""The agent's only use of a private API. tests/relay/test_private_api.py fails if Python changes it."""

import socket
from typing import Any

from agent.relay.sockets import Socket

_STREAM = int(socket.SOCK_STREAM)


def accept(listening: Socket) -> tuple[Socket, Any]:
    """Accept a client without `socket.accept`'s wrapper, which costs about as much as the system call."""
    descriptor, peer = listening._accept()  # type: ignore[attr-defined]
    return Socket(listening.family, _STREAM, 0, descriptor), peer
