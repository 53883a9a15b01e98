"""What the admin port reads from the other parts."""

from collections import Counter
from collections.abc import Collection
from typing import Any, Protocol

from agent.base.figures import TrafficFigures


class TrafficSource(Protocol):
    @property
    def port_names(self) -> Collection[str]: ...

    @property
    def protocols(self) -> Collection[str]: ...

    def figures(self) -> TrafficFigures: ...


class DiscoverySource(Protocol):
    requests: Counter[tuple[str, str]]
    repairs: int

    def status(self) -> dict[str, Any]: ...
