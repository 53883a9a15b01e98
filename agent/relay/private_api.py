"""The one private name of another's that the agent uses. tests/relay/test_private_api.py watches it."""

import socket
from typing import Any

from agent.relay.sockets import Socket

_STREAM = int(socket.SOCK_STREAM)


def accept(listening: Socket) -> tuple[Socket, Any]:
    """`socket.accept` without its Python wrapper and enums, which cost about as much as the system call."""
    descriptor, peer = listening._accept()  # type: ignore[attr-defined]
    return Socket(listening.family, _STREAM, 0, descriptor), peer
