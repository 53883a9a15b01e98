"""The socket mark by which the firewall rules of transparent mode know the agent's own connections."""

import socket

MARK = 7711


def exempt(sock: socket.SocketType) -> None:
    """Let this socket reach the app's port. Without the mark, it would be redirected back to the agent."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, MARK)
