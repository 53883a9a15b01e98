"""Prometheus metrics, read from the other parts' plain counters at scrape time."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agent import __version__
from agent.consul import AnyDiscovery
from agent.lifecycle.hold import HoldResult
from agent.lifecycle.machine import Lifecycle, Phase
from agent.lifecycle.report import OUTCOMES, Problem
from agent.relay.server import Relay


def _family(name: str, description: str, values: float | Mapping[Any, float], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"drain_agent_{name}", description, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


def _with_zeros(counts: Mapping[Any, int], *label_values: Any) -> dict[Any, int]:
    """Add a zero for each label value, because Prometheus' `increase` misses a series' first event."""
    keys = product(*label_values) if len(label_values) > 1 else label_values[0]
    return dict.fromkeys(keys, 0) | dict(counts)


class Metrics(Collector):
    def __init__(
        self, lifecycle: Lifecycle, traffic: Relay, discovery: AnyDiscovery, logs_dropped: int
    ) -> None:
        self._lifecycle = lifecycle
        self._traffic = traffic
        self._discovery = discovery
        self._logs_dropped = logs_dropped

    def as_text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield _family("build_info", "The agent's version.", {__version__: 1}, "version")
        yield _family("log_lines_dropped_total", "Log lines that stderr did not take.", self._logs_dropped)
        yield from self._of_lifecycle()
        yield from self._of_traffic()
        yield from self._of_consul()
        yield from PROCESS_COLLECTOR.collect()

    def _of_lifecycle(self) -> Iterator[Metric]:
        lifecycle, totals = self._lifecycle, self._lifecycle.totals
        phases = {phase.value: phase is lifecycle.phase for phase in Phase}
        closed = _with_zeros(totals.closed, self._traffic.port_names, self._traffic.protocols, OUTCOMES)
        drains = _with_zeros(totals.drains, ("clean", "forced"), ("confirmed", "unconfirmed", "none"))
        duration = lifecycle.report.duration if lifecycle.report else 0
        yield _family("phase", "1 for the current phase.", phases, "phase")
        yield _family("app_up", "1 if the app passed its latest check.", lifecycle.app.up)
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
        yield _family("unsure_total", "Connections that were ended on a guess.", totals.unsure)
        problems = _with_zeros(totals.problems, Problem)
        yield _family("problems_total", "Drains with this sign of loss.", problems, "problem")
        yield _family(
            "bypassed_connections_total",
            "Connections found to bypass the agent when a drain began.",
            totals.bypassed_connections,
        )
        yield _family("handed_over_total", "Connections left to the app's own shutdown.", totals.handed_over)
        holds = _with_zeros(lifecycle.hold.results, HoldResult)
        yield _family("holding", "1 while the agent covers for a restart of the app.", lifecycle.hold.active)
        yield _family("holds_total", "Holds that have ended.", holds, "result")

    def _of_traffic(self) -> Iterator[Metric]:
        figures, both = self._traffic.figures(), ("port", "protocol")
        yield _family("connections", "Open client connections.", figures.connections, *both)
        yield _family("max_connections", "Where accepting pauses.", figures.max_connections)
        yield _family("requests_total", "Requests relayed to the app.", figures.requests, *both)
        yield _family(
            "requests_in_flight", "Requests not yet fully answered.", figures.requests_in_flight, *both
        )
        yield _family("limit_hits_total", "Times that a limit was reached.", figures.limit_hits, "limit")
        yield _family("connection_errors_total", "Faults of the agent's own in a connection.", figures.errors)
        yield _family("buffered_bytes", "Bytes that wait in the agent for a reader.", figures.buffered_bytes)
        yield _family("waiting_connections", "New connections that wait for the app.", figures.held)
        yield _family(
            "held_connections_total", "Connections that have waited for the app.", figures.holds, "result"
        )
        yield _family(
            "certificate_expiry_timestamp_seconds",
            "When the certificate in use expires.",
            figures.certificate_expiry,
            "port",
        )
        yield _family(
            "certificate_reload_failures_total",
            "Changed certificate files that could not be used.",
            figures.certificate_reload_failures,
            "port",
        )
        yield _family(
            "tls_handshake_failures_total", "TLS handshakes that failed.", figures.handshake_failures, "port"
        )

    def _of_consul(self) -> Iterator[Metric]:
        discovery = self._discovery
        registered: dict[str, bool] = {}
        for service in discovery.status()["services"]:
            registered[service["name"]] = registered.get(service["name"], True) and service["registered"]
        yield _family(
            "consul_requests_total", "Requests to Consul.", discovery.requests, "operation", "result"
        )
        yield _family("consul_service_registered", "1 if the service was read back.", registered, "service")
        yield _family("consul_repairs_total", "Times that drift in Consul was repaired.", discovery.repairs)
