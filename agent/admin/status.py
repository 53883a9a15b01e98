"""Builds the body of /status. The admin port has no credentials, so it shows no request path or client."""

from collections import Counter
from typing import Any

from agent import __version__
from agent.admin.report_file import report_origin
from agent.consul import AnyDiscovery
from agent.lifecycle.interfaces import Traffic
from agent.lifecycle.machine import Lifecycle


def read_status(lifecycle: Lifecycle, traffic: Traffic, discovery: AnyDiscovery) -> dict[str, Any]:
    counts = Counter(connection.protocol for connection in traffic.open_connections)
    return {
        "phase": lifecycle.phase,
        "waiting_for": lifecycle.waiting_for(),
        "ready": lifecycle.ready,
        "final": lifecycle.final,
        "drained_by": sorted(lifecycle.callers),
        "app_up": lifecycle.app.up,
        "failed_starts": lifecycle.gate.failed_starts,
        "connections": {protocol: counts[protocol] for protocol in traffic.protocols},
        "holding": lifecycle.hold.active,
        "held_connections": traffic.held,
        "consul": discovery.status(),
        "report": lifecycle.report and lifecycle.report.as_dict() | report_origin(),
        "version": __version__,
    }
