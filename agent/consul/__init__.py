"""Takes the instance in and out of service in Consul, if Consul is used."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from agent.consul.options import ConsulOptions
from agent.lifecycle.interfaces import Withdrawal

if TYPE_CHECKING:
    from agent.consul.reconciler import Reconciler

AnyDiscovery: TypeAlias = "Reconciler | NoDiscovery"


class NoDiscovery:
    """Stands in when Consul is off. Load balancers then learn of a drain only from the readiness check."""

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


def create_discovery(options: ConsulOptions) -> AnyDiscovery:
    """Build the part for this mode, inside the running loop. py-consul is imported only if it is needed."""
    if options.mode == "register":
        from agent.consul.register import Registrar

        return Registrar(options)
    if options.mode == "adopt":
        from agent.consul.adopt import Adopter

        return Adopter(options)
    return NoDiscovery()
