"""The controller's Prometheus metrics.

Each drain is counted by one replica, so queries add the replicas' counters. Every replica sees every pod, so
queries take the maximum of `pods_without_agent`.
"""

import time
from collections.abc import Iterable, Mapping
from datetime import datetime

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from agent import __version__
from agent.controller.events import Workload
from agent.controller.reports import Report

OUTCOMES = ("clean", "forced", "missed")
ADMISSION_RESULTS = ("injected", "unchanged", "refused", "error", "malformed")
_PREFIX = "drain_agent_controller_"
_BY_WORKLOAD = ("namespace", "workload")
_KEEP_SECONDS = 3600  # how long a workload's series outlive its last pod


class Metrics:
    def __init__(self) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._last_seen: dict[tuple[str, str], float] = {}
        self._without_agent: set[tuple[str, str]] = set()
        self._drains = self._counter("drains", "Drains, by outcome.", *_BY_WORKLOAD, "outcome")
        self._unsure = self._counter("unsure_connections", "Connections ended on a guess.", *_BY_WORKLOAD)
        self._bypassed = self._counter("bypassed_drains", "Drains that every client bypassed.", *_BY_WORKLOAD)
        self._duration = self._histogram(
            "drain_duration_seconds", "How long drains took.", (5, 10, 20, 30, 60, 120, 300), *_BY_WORKLOAD
        )
        self._pods = self._gauge("pods_without_agent", "Labelled pods that have no agent.", *_BY_WORKLOAD)
        self._expiry = self._gauge("certificate_expiry_timestamp_seconds", "When the certificate expires.")
        self.api_errors = self._counter("api_errors", "Failed calls to the API server.")
        self.admissions = self._counter("admissions", "Admission requests, by result.", "result")
        self.admission_seconds = self._histogram(
            "admission_duration_seconds", "How long admissions took.", (0.005, 0.01, 0.02, 0.05, 0.2, 1)
        )
        self._gauge("build_info", "The controller's version.", "version").labels(__version__).set(1)
        for result in ADMISSION_RESULTS:
            self.admissions.labels(result)

    def start_at_zero(self, workload: Workload) -> None:
        """Export a workload's counters before its first drain, which `increase` would otherwise not see."""
        key = (workload.namespace, workload.name)
        if key not in self._last_seen:
            self._unsure.labels(*key)
            self._bypassed.labels(*key)
            for outcome in OUTCOMES:
                self._drains.labels(*key, outcome)
        self._last_seen[key] = time.monotonic()

    def count_drain(self, workload: Workload, report: Report | None) -> None:
        self.start_at_zero(workload)
        key = (workload.namespace, workload.name)
        self._drains.labels(*key, report.outcome if report else "missed").inc()
        if report:
            self._unsure.labels(*key).inc(report.unsure)
            self._bypassed.labels(*key).inc(report.was_bypassed)
            self._duration.labels(*key).observe(report.duration_seconds)

    def forget_all_but(self, living: Iterable[Workload], now: float) -> None:
        """Drop the series of workloads that are long gone, so that short-lived ones do not pile up."""
        self._last_seen.update(((workload.namespace, workload.name), now) for workload in living)
        for key in [key for key, seen in self._last_seen.items() if now - seen > _KEEP_SECONDS]:
            del self._last_seen[key]
            self._unsure.remove(*key)
            self._bypassed.remove(*key)
            self._duration.remove(*key)
            for outcome in OUTCOMES:
                self._drains.remove(*key, outcome)

    def set_gauges(self, without_agent: Mapping[tuple[str, str], int], expiry: datetime | None) -> None:
        for key in self._without_agent - without_agent.keys():
            self._pods.remove(*key)
        for key, count in without_agent.items():
            self._pods.labels(*key).set(count)
        self._without_agent = set(without_agent)
        self._expiry.set(expiry.timestamp() if expiry else 0)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(_PREFIX + name, description, labels, registry=self.registry)

    def _gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(_PREFIX + name, description, labels, registry=self.registry)

    def _histogram(self, name: str, description: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(_PREFIX + name, description, labels, registry=self.registry, buckets=buckets)
