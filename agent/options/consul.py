"""The Consul part's options, and the services that the settings describe."""

import re
import socket

from agent.base.ports import Port
from agent.config.settings import MAIN_PORT, Settings
from agent.consul.options import ConsulOptions, Service

ADMIN_PORT_META = "drain_agent_admin_port"
_WILDCARDS = ("", "0.0.0.0", "::")


def consul_options(settings: Settings) -> ConsulOptions:
    return ConsulOptions(
        settings.effective_consul_mode,
        settings.consul,
        services=tuple(
            _service(settings, port, port.consul_service)
            for port in settings.all_ports
            if port.consul_service
        ),
        # The ids of the allocation's Connect proxies begin with this too.
        id_prefix=f"_nomad-task-{settings.nomad_alloc_id}-",
        is_optional=settings.consul_mode == "auto",
    )


def _service(settings: Settings, port: Port, name: str) -> Service:
    if settings.transparent:  # clients keep using the app's port, on any address
        host, number = "", port.app_address.port
    else:
        host, number = port.listen.host, port.listen.port
    address = settings.consul_service_address or ("" if host in _WILDCARDS else host)
    if chosen := settings.consul_service_id:
        service_id = chosen if port.name == MAIN_PORT else f"{chosen}-{port.name}"
    else:
        # It is the same after a restart, and differs between replicas that share a Consul agent.
        place = address or settings.nomad_alloc_id or socket.gethostname()
        service_id = re.sub(r"[^A-Za-z0-9_.-]", "-", f"{name}-{place}-{number}")
    meta = settings.consul_service_meta | {ADMIN_PORT_META: str(settings.admin_listen.port)}
    return Service(service_id, name, number, address, tuple(settings.consul_service_tags), meta)
