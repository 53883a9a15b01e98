"""What the steering rules of transparent mode and the agent's own sockets must agree on."""

import socket

MARK = 7711


def exempt(sock: socket.SocketType) -> None:
    """Let this socket reach the app's port. Unmarked, it would be steered back to the agent."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, MARK)
