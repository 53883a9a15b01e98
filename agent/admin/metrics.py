"""Prometheus metrics, read from the other parts' plain counters at scrape time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agent import __version__
from agent.base.logs import BackgroundHandler
from agent.consul import ManagedDiscovery
from agent.lifecycle.machine import Lifecycle, Phase
from agent.lifecycle.report import OUTCOMES
from agent.protocols.table import PROTOCOLS
from agent.relay.server import Relay

_REQUEST_PROTOCOLS = ("http1", "http2")


def _family(name: str, description: str, values: float | Mapping[Any, float], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"drain_agent_{name}", description, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


def _with_zeros(counts: Mapping[Any, int], *label_values: Any) -> dict[Any, int]:
    """A series that appears only with its first event is invisible to `increase`."""
    return dict.fromkeys(product(*label_values), 0) | dict(counts)


class Metrics(Collector):
    def __init__(
        self, lifecycle: Lifecycle, relay: Relay, discovery: ManagedDiscovery, logs: BackgroundHandler
    ) -> None:
        self._lifecycle = lifecycle
        self._relay = relay
        self._discovery = discovery
        self._logs = logs
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        yield _family("build_info", "The agent's version.", {__version__: 1}, "version")
        yield _family("log_lines_dropped_total", "Log lines that stderr did not take.", self._logs.dropped)
        yield from self._of_lifecycle()
        yield from self._of_traffic()
        yield from self._of_consul()

    def _of_lifecycle(self) -> Iterator[Metric]:
        lifecycle, totals = self._lifecycle, self._lifecycle.totals
        phases = {phase.value: phase is lifecycle.phase for phase in Phase}
        closed = _with_zeros(totals.closed, self._relay.ports, PROTOCOLS, OUTCOMES)
        drains = _with_zeros(totals.drains, ("clean", "forced"), ("confirmed", "unconfirmed", "none"))
        duration = lifecycle.report.duration if lifecycle.report else 0
        yield _family("phase", "1 for the current phase.", phases, "phase")
        yield _family("app_up", "1 if the app passed its latest check.", lifecycle.app_up)
        yield _family(
            "app_failed_starts_total", "Failed starts of the app.", lifecycle.gate.total_failed_starts
        )
        yield _family("closed_total", "Connections closed in drains.", closed, "port", "protocol", "outcome")
        yield _family("drains_total", "Drains that have ended.", drains, "outcome", "withdrawal")
        yield _family("drain_duration_seconds", "How long the latest drain took.", duration)
        yield _family(
            "undelivered_messages_total",
            "WebSocket messages sent after the Close.",
            totals.undelivered_messages,
        )

    def _of_traffic(self) -> Iterator[Metric]:
        relay = self._relay
        connections: Counter[tuple[str, str]] = Counter()
        in_flight = _with_zeros({}, relay.ports, _REQUEST_PROTOCOLS)
        for name, port in relay.ports.items():
            for connection in port.connections:
                tracker = connection.tracker
                connections[name, tracker.protocol] += 1
                if tracker.protocol in _REQUEST_PROTOCOLS:
                    in_flight[name, tracker.protocol] += tracker.requests_in_flight
        requests = {key: relay.ports[key[0]].context.requests[key[1]] for key in in_flight}
        opened = _with_zeros(connections, relay.ports, PROTOCOLS)
        yield _family("connections", "Open client connections.", opened, "port", "protocol")
        yield _family("max_connections", "Where accepting pauses.", relay.max_connections)
        yield _family("requests_total", "Requests relayed to the app.", requests, "port", "protocol")
        yield _family("requests_in_flight", "Requests not yet fully answered.", in_flight, "port", "protocol")
        yield _family("limit_hits_total", "Times that a limit was reached.", relay.limit_hits, "limit")
        yield _family("connection_errors_total", "Faults of the agent's own in a connection.", relay.errors)

    def _of_consul(self) -> Iterator[Metric]:
        discovery = self._discovery
        registered: dict[str, bool] = {}
        for service in discovery.status()["services"]:
            registered[service["name"]] = registered.get(service["name"], True) and bool(
                service["registered"]
            )
        yield _family(
            "consul_requests_total", "Requests to Consul.", discovery.requests, "operation", "result"
        )
        yield _family("consul_service_registered", "1 if the service was read back.", registered, "service")
        yield _family("consul_repairs_total", "Times that drift in Consul was repaired.", discovery.repairs)
