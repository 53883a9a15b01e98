"""What Linux can tell of a socket, and how to reset one."""

import contextlib
import fcntl
import socket
import struct
import sys
import termios

# This is the C type under `socket.socket`. It is enough for the relay, and quicker to make and to close.
Socket = socket.SocketType

_ESTABLISHED, _CLOSED = 1, 7
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def unacknowledged(sock: Socket) -> int:
    """Return how many sent bytes the remote end has not acknowledged. A FIN counts as one."""
    return int.from_bytes(fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)


def room(sock: Socket) -> int:
    """Return how much a send will surely take. Half of the buffer may go to the kernel's bookkeeping."""
    return (sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) - unacknowledged(sock)) // 2


def peer_has_reset(sock: Socket) -> bool:
    return _tcp_state(sock) == _CLOSED


def peer_has_left(sock: Socket) -> bool:
    return _tcp_state(sock) != _ESTABLISHED


def reset_on_close(sock: Socket) -> None:
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


def _tcp_state(sock: Socket) -> int:
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
