"""The Linux capabilities of transparent mode: taking up the one that it needs, and giving up the rest.

Capabilities belong to a thread, not to a process. A change here covers the calling thread and the
threads that it starts afterwards.
"""

import contextlib
import ctypes
import enum
import os
import socket
import sys
from dataclasses import dataclass, replace

from agent.base import steering
from agent.base.errors import CommandError

HOW_TO_GET = (
    "Add it to the container. Unless the container runs as root, its command must also be "
    "drain-agent-transparent instead of drain-agent"
)
_ABI_VERSION = 0x20080522  # In this version of the kernel's interface, each set is two 32-bit words.
_PR_SET_NO_NEW_PRIVS = 38


class Capability(enum.IntFlag):
    NONE = 0
    KILL = 1 << 5
    NET_BIND_SERVICE = 1 << 10
    NET_ADMIN = 1 << 12
    NET_RAW = 1 << 13


@dataclass(frozen=True)
class _Sets:
    effective: int = 0  # These are in force.
    permitted: int = 0  # These may be put in force.
    inheritable: int = 0  # These may be passed on to a program that this thread starts.


def enable(capability: Capability) -> bool:
    """Put `capability` in force, if it is permitted. The image's interpreter starts with none in force."""
    held = _read()
    if held.permitted & capability and not held.effective & capability:
        _write(replace(held, effective=held.effective | capability))
    return bool(held.permitted & capability)


def enable_steering() -> Capability:
    """Put in force the capability that marks sockets, and return it. A wrapped app does not inherit it."""
    held = _read()
    # NET_RAW is much the weaker, but it is enough only from Linux 5.17 on.
    for capability in (Capability.NET_RAW, Capability.NET_ADMIN):
        if held.permitted & capability and _is_enough_to_mark(capability, held):
            _write(_Sets(held.effective | capability, held.permitted, held.inheritable & ~int(capability)))
            return capability
    if held.permitted & Capability.NET_RAW:
        raise CommandError(
            f"before Linux 5.17, DRAIN_TRANSPARENT needs the capability NET_ADMIN. {HOW_TO_GET}"
        )
    raise CommandError(f"DRAIN_TRANSPARENT needs the capability NET_RAW. {HOW_TO_GET}")


def keep_only(wanted: Capability) -> None:
    """Give up every other capability for good. Start a wrapped app first, or it may lose its own."""
    held = _read()
    kept = held.permitted & int(wanted)
    if held.permitted != kept:
        _write(_Sets(kept, kept))
        # Otherwise root would get everything back by starting any program.
        _call("prctl", _PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _is_enough_to_mark(capability: Capability, held: _Sets) -> bool:
    _write(replace(held, effective=capability))
    try:
        with contextlib.suppress(PermissionError), socket.socket() as sock:
            steering.exempt(sock)
            return True
        return False
    finally:
        _write(held)


def _read() -> _Sets:
    words = (ctypes.c_uint32 * 6)()
    if sys.platform == "linux":
        _call("capget", _header(), words)
    return _Sets(*(low | high << 32 for low, high in zip(words[:3], words[3:], strict=True)))


def _write(sets: _Sets) -> None:
    masks = (sets.effective, sets.permitted, sets.inheritable)
    words = [int(mask) >> shift & 0xFFFFFFFF for shift in (0, 32) for mask in masks]
    _call("capset", _header(), (ctypes.c_uint32 * 6)(*words))


def _header() -> "ctypes.Array[ctypes.c_uint32]":
    return (ctypes.c_uint32 * 2)(_ABI_VERSION, 0)  # The 0 means the calling thread.


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
