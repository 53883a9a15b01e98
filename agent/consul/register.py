"""Register mode: the agent owns its services, each with a TTL check that mirrors readiness."""

import contextlib
import re
import socket
import time
from typing import TYPE_CHECKING

from agent.base.logs import Logger
from agent.consul.client import Service
from agent.consul.errors import ConsulError
from agent.consul.reconciler import Reconciler, all_of

if TYPE_CHECKING:
    from agent.config.settings import Settings

ADMIN_PORT_META = "drain_agent_admin_port"
LATE_WRITE_WINDOW = 10.0  # how long a registration that got no clear answer is expected to turn up
_WILDCARDS = ("", "0.0.0.0", "::")

log = Logger(__name__)


def services_of(settings: "Settings") -> list[Service]:
    """One for each port that names a service."""
    meta = settings.consul_service_meta | {ADMIN_PORT_META: str(settings.admin_listen.port)}
    services = []
    for port in settings.all_ports:
        if not port.consul_service:
            continue
        host, number = port.listen.host, port.listen.port
        address = settings.consul_service_address or ("" if host in _WILDCARDS else host)
        if chosen := settings.consul_service_id:
            service_id = chosen if port.name == "main" else f"{chosen}-{port.name}"
        else:
            # The same after a restart, and different for replicas that share a Consul agent.
            place = address or settings.nomad_alloc_id or socket.gethostname()
            service_id = re.sub(r"[^A-Za-z0-9_.-]", "-", f"{port.consul_service}-{place}-{number}")
        tags = tuple(settings.consul_service_tags)
        services.append(Service(service_id, port.consul_service, number, address, tags, meta))
    return services


class Registrar(Reconciler):
    mode = "register"

    def __init__(self, settings: "Settings") -> None:
        super().__init__(settings.consul)
        self._services = {service.id: service for service in services_of(settings)}
        self._may_be_passing: set[str] = set()
        # An operator's maintenance goes when its service does, so it is kept here and put back.
        self._maintenance: dict[str, str] = {}
        self._lost_maintenance: set[str] = set()
        self._registered_with: dict[str, int] = {}  # service id -> token
        self._in_doubt_until = 0.0
        self._logged: set[str] = set()

    def _writes_may_land(self) -> bool:
        return super()._writes_may_land() or time.monotonic() < self._in_doubt_until

    async def _reconcile(self) -> bool:
        if not self._wants_traffic:
            # This is what moves traffic, so it waits for no read.
            await all_of(self._fail(self._services[id_]) for id_ in self._may_be_passing)
        await self._read(self._services, lambda found: found.service.id in self._services)
        for id_ in self._services:
            self._remember_maintenance(id_)
        step = self._remove if self._withdrawn else self._keep
        return await all_of(step(service) for service in self._services.values())

    def _remember_maintenance(self, service_id: str) -> None:
        found = self._local.get(service_id)
        if found is None or found.check_status is None:
            if service_id in self._maintenance:
                self._lost_maintenance.add(service_id)
        elif found.maintenance_reason is not None:
            self._maintenance[service_id] = found.maintenance_reason
            self._lost_maintenance.discard(service_id)
        elif service_id not in self._lost_maintenance:
            self._maintenance.pop(service_id, None)

    async def _keep(self, service: Service) -> bool:
        found = self._local.get(service.id)
        status = found.check_status if found and found.service == service else None
        self._observe(service.id, "registered", status is not None)
        if status is None:
            if found is None:  # so if it turns up, this write made it, whatever the reply
                self._registered_with[service.id] = self._client.refresh_token()
            await self._write(self._register(service))
            self._reached[service.id] = "registered"
            return False
        if service.id not in self._logged:
            self._logged.add(service.id)
            log.info("registered in Consul", service=service.name, id=service.id)
        if service.id in self._lost_maintenance:
            await self._write(self._client.set_maintenance(service.id, self._maintenance[service.id]))
            return False
        if self._wants_traffic:
            self._may_be_passing.add(service.id)
            await self._write(self._client.pass_check(service))
        else:
            await self._fail(service)
        if self._has_old_token(service):
            await self._write(self._register(service))
            return False
        return status == ("passing" if self._wants_traffic else "critical")

    def _has_old_token(self, service: Service) -> bool:
        """The Consul agent updates the catalog with the token that registered, even once it is revoked."""
        return self._registered_with.get(service.id) != self._client.refresh_token()

    async def _remove(self, service: Service) -> bool:
        gone = service.id not in self._local
        self._observe(service.id, "deregistered", gone)
        if not gone:
            if self._has_old_token(service):
                with contextlib.suppress(ConsulError):
                    await self._write(self._register(service))
            await self._write(self._client.deregister(service.id))
        return gone

    async def _fail(self, service: Service) -> bool:
        # It is tried ahead of the read only once, so that its failure cannot block deregistering.
        self._may_be_passing.discard(service.id)
        await self._write(self._client.fail_check(service, "draining" if self._withdrawn else "not ready"))
        return True

    async def _register(self, service: Service) -> None:
        token = self._client.refresh_token()
        try:
            await self._client.register(service)
        except ConsulError as error:
            if error.may_still_apply:
                self._in_doubt_until = time.monotonic() + LATE_WRITE_WINDOW
            raise
        self._registered_with[service.id] = token
