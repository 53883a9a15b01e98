"""Shares out file descriptors, so that traffic can never starve the admin port, Consul or a drain."""

import contextlib
import resource
from dataclasses import dataclass

_HIGHEST_LIMIT = 2**20
_OWN_USE = 32  # These are for the event loop, the relay's epoll and pipe, the control files and Consul.
_EACH_PORT = 6  # These are for its listener, its health checks and Consul.
_FEWEST_ADMIN, _MOST_ADMIN = 8, 512


@dataclass(frozen=True)
class Budget:
    connections: int
    admin_connections: int

    @classmethod
    def within(cls, file_limit: int, ports: int) -> "Budget":
        admin = min(max(file_limit // 16, _FEWEST_ADMIN), _MOST_ADMIN)
        return cls(max(1, (file_limit - admin - _OWN_USE - _EACH_PORT * ports) // 2), admin)


def highest_file_limit() -> int:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _HIGHEST_LIMIT if hard == resource.RLIM_INFINITY else min(hard, _HIGHEST_LIMIT)


def raise_file_limit() -> None:
    """Call this after starting a wrapped app, which must keep the limit that it was given."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, highest_file_limit()), hard))
