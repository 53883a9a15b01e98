"""Register mode: the agent owns its services, each with a TTL check that mirrors readiness."""

import contextlib
import time

from agent.base.logs import Logger
from agent.consul.errors import ConsulError
from agent.consul.options import ConsulOptions, Service
from agent.consul.reconciler import Reconciler, all_of

LATE_WRITE_WINDOW = 10.0  # A registration that got no clear answer may still land for this long.

log = Logger(__name__)


class Registrar(Reconciler):
    mode = "register"

    def __init__(self, options: ConsulOptions) -> None:
        super().__init__(options.endpoint)
        self._services = {service.id: service for service in options.services}
        self._may_be_passing: set[str] = set()
        # Consul forgets an operator's maintenance along with its service, so it is kept here and put back.
        self._maintenance: dict[str, str] = {}
        self._lost_maintenance: set[str] = set()
        self._registered_with: dict[str, int] = {}  # By service id, the token's serial number.
        self._in_doubt_until = 0.0
        self._logged: set[str] = set()
        self._last_status: dict[str, str] = {}

    def _writes_may_land(self) -> bool:
        return super()._writes_may_land() or time.monotonic() < self._in_doubt_until

    async def _reconcile(self) -> bool:
        if not self._wants_traffic:
            # Failing the check is what moves traffic away, so it waits for no read.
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
        if self._last_status.pop(service.id, None) == "critical" and found is None:
            # Consul removes an entry that stays critical, as the agent asked. Putting it back is no repair.
            self._reached.pop(service.id, None)
        self._observe(service.id, "registered", status is not None)
        if status is None:
            # Note the token first. If the service appears later, this write made it, whatever the reply was.
            if found is None:
                self._registered_with[service.id] = self._client.refresh_token()
            await self._write(self._register(service))
            self._reached[service.id] = "registered"
            return False
        self._last_status[service.id] = status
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
        """Return True if the token has changed. Consul keeps using the one that registered a service."""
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
        # `_reconcile` tries this before its read only once, so that an error here cannot block deregistering.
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
