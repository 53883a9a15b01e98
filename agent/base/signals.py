"""Which signals the agent takes. Light, so that they can be held back before the slow imports."""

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
_OWN_WRITES = {signal.SIGPIPE, signal.SIGXFSZ}  # Python ignores these, and restores them for a child
_TERMINAL_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}

HANDLED = (
    {*signal.valid_signals()} - {signal.SIGKILL, signal.SIGSTOP} - _FAULTS - _OWN_WRITES - _TERMINAL_STOPS
)


def hold() -> None:
    """A signal during start-up would kill the agent, or be lost on PID 1."""
    signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)


@contextlib.contextmanager
def handled_by(loop: "asyncio.AbstractEventLoop", handler: Callable[[int], None]) -> Iterator[None]:
    """Meanwhile no signal is blocked or ignored, so a child inherits neither."""

    def pass_to_loop(number: int, frame: object) -> None:
        loop.call_soon_threadsafe(handler, number)

    for number in HANDLED:  # not `add_signal_handler`: uvloop keeps SIGCHLD from it
        signal.signal(number, pass_to_loop)
    for number in _FAULTS | _TERMINAL_STOPS:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        yield
    finally:
        hold()  # a late signal must not change the exit status
