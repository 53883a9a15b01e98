"""Where the instance is offered: Consul, or nowhere."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

from agent.consul.options import ConsulOptions
from agent.lifecycle.interfaces import Discovery, Withdrawal


class ManagedDiscovery(Discovery, Protocol):
    """What the runtime and the admin port need, beyond what the lifecycle does."""

    requests: Counter[tuple[str, str]]
    repairs: int

    def start(self) -> None: ...

    async def close(self, timeout: float) -> None:
        """Withdraw for good, within `timeout`."""

    def status(self) -> dict[str, Any]: ...


class NoDiscovery:
    """Readiness alone withdraws the instance."""

    withdrawal = Withdrawal.NONE

    def __init__(self) -> None:
        self.requests: Counter[tuple[str, str]] = Counter()
        self.repairs = 0

    def start(self) -> None: ...

    def set_ready(self, ready: bool) -> None: ...

    def withdraw(self, on_change: Callable[[], None]) -> None: ...

    def resume(self) -> None: ...

    async def close(self, timeout: float) -> None: ...

    def status(self) -> dict[str, Any]:
        return {"mode": "off", "services": [], "error": None}


def create_discovery(options: ConsulOptions) -> ManagedDiscovery:
    """Call it inside the running loop. Only a mode that uses py-consul pays for importing it."""
    if options.mode == "register":
        from agent.consul.register import Registrar

        return Registrar(options)
    if options.mode == "adopt":
        from agent.consul.adopt import Adopter

        return Adopter(options)
    return NoDiscovery()
