"""What the relay has counted, as the metrics and `status` read it."""

from collections.abc import Mapping
from dataclasses import dataclass

PortAndProtocol = tuple[str, str]


@dataclass(frozen=True)
class TrafficFigures:
    """Each mapping has a key for every possible label, even where the count is zero."""

    connections: Mapping[PortAndProtocol, int]
    requests: Mapping[PortAndProtocol, int]
    requests_in_flight: Mapping[PortAndProtocol, int]
    max_connections: int
    limit_hits: Mapping[str, int]
    errors: int
    buffered_bytes: int
    held: int  # connections that wait for the app now
    holds: Mapping[str, int]  # those that have waited, by how it ended: served, refused or abandoned
    certificate_expiry: Mapping[str, float]  # in Unix time, for each port that terminates TLS
    certificate_reload_failures: Mapping[str, int]
    handshake_failures: Mapping[str, int]
