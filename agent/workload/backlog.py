"""Asks Linux whether a connection of ours still waits in the app's queue, not yet accepted."""

import fcntl
import socket
import struct
import termios

# These come from linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ANY = 0xFFFFFFFF
_TCP_ESTABLISHED = 1
_HEADER = struct.Struct("=IHHII")  # The fields are length, type, flags, sequence and sender.
_ANSWER = struct.Struct("=4xH10xxB66xI")  # It picks the header's type, and the socket's state and inode.


def is_queued(sock: socket.socket) -> bool:
    """Return True if the app has yet to accept this connection, and False if that cannot be told."""
    try:
        return _is_unread(sock) if sock.family == socket.AF_UNIX else _is_unaccepted(sock)
    except (OSError, ValueError, struct.error):  # The socket has closed, or its peer is in another namespace.
        return False


def _is_unread(sock: socket.socket) -> bool:
    """Return True if the app has not read what was sent. Until then a Unix socket counts it as its own."""
    return any(fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)))


def _is_unaccepted(sock: socket.socket) -> bool:
    """Return True if the app's end of this TCP connection has no inode, which only `accept` gives it."""
    (app_host, app_port), (own_host, own_port) = sock.getpeername()[:2], sock.getsockname()[:2]
    hosts = (socket.inet_pton(sock.family, host) for host in (app_host, own_host))
    query = (
        struct.pack("=BB2xI", sock.family, socket.IPPROTO_TCP, _ANY)
        + struct.pack("!HH16s16s", app_port, own_port, *hosts)
        + struct.pack("=III", 0, _ANY, _ANY)  # This means any interface, and no cookie.
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(
            _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + query
        )
        kind, state, inode = _ANSWER.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    return bool(kind == _SOCK_DIAG_BY_FAMILY and state == _TCP_ESTABLISHED and inode == 0)
