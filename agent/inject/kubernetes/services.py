"""The changes that a Service needs once its pods have the agent."""

from dataclasses import dataclass

from agent.inject.kubernetes import record
from agent.inject.kubernetes.objects import Object
from agent.inject.kubernetes.routes import tcp_ports

SCRAPE, SCRAPE_PORT = "prometheus.io/scrape", "prometheus.io/port"


@dataclass(frozen=True)
class Retarget:
    """A port of the Service must target a name in place of a number, or its clients bypass the agent."""

    service: Object
    port: int
    number: int
    name: str


@dataclass(frozen=True)
class PinScrapePort:
    """Prometheus scrapes every declared port unless it is given one, and would count the app twice."""

    service: Object
    number: int


ServiceChange = Retarget | PinScrapePort


def apply(change: ServiceChange) -> None:
    """Workloads that share a Service ask for the same change, which is made once."""
    service = change.service
    recorder = record.Recorder(record.read(service.fields) or record.Record())
    if isinstance(change, Retarget):
        for port in tcp_ports(service.spec):
            if port.get("port") == change.port and not isinstance(port.get("targetPort") or 0, str):
                recorder.record.targets = sorted({*recorder.record.targets, change.port})
                recorder.replace(port, "targetPort", change.name, str(change.port))
    elif SCRAPE_PORT not in service.annotations:
        recorder.annotate(service.fields, SCRAPE_PORT, str(change.number))
    recorder.write(service.fields)


def restore(service: Object, recorded: record.Record) -> None:
    restorer = record.Restorer(recorded)
    for port in tcp_ports(service.spec):
        if port.get("port") in recorded.targets:
            restorer.restore(port, "targetPort", str(port["port"]))
    restorer.erase(service.fields)
