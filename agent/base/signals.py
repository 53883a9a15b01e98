"""Decides which signals the agent handles. It imports little, so they can be blocked early in the start."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

_FAULTS = {
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
    signal.SIGSYS,
    signal.SIGTRAP,
}
_OWN_WRITES = {signal.SIGPIPE, signal.SIGXFSZ}  # Python ignores these, and restores them for a child.
# A fault must still crash the agent, and Ctrl-Z must still suspend it.
_LEFT_TO_THE_KERNEL = _FAULTS | {signal.SIGTSTP}

HANDLED = {*signal.valid_signals()} - {signal.SIGKILL, signal.SIGSTOP} - _LEFT_TO_THE_KERNEL - _OWN_WRITES
# The agent must be able to catch its stop signal. SIGCHLD is left out, because any child's exit sends it.
STOP_SIGNALS = HANDLED - {signal.SIGCHLD}


def block() -> None:
    """Block signals until there is a handler. Before that, one would kill the agent, or be lost on PID 1."""
    signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)


@contextlib.contextmanager
def handled_by(loop: "asyncio.AbstractEventLoop", handler: Callable[[int], None]) -> Iterator[None]:
    """Pass signals to `handler`. None stays blocked or ignored, since a child would inherit that."""

    def pass_to_loop(number: int, frame: object) -> None:
        loop.call_soon_threadsafe(handler, number)

    for number in HANDLED:  # uvloop's `add_signal_handler` refuses SIGCHLD, so it is not used.
        signal.signal(number, pass_to_loop)
    for number in _LEFT_TO_THE_KERNEL:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        yield
    finally:
        block()  # A late signal must not change the exit status.
