"""Adopt mode: Nomad owns the services, and the agent puts them in maintenance to keep traffic away.

Deregistering would not last, since Nomad puts back what it misses.
"""

import time

from agent.base.logs import Logger
from agent.consul.catalog import CatalogState
from agent.consul.client import Registration
from agent.consul.errors import ConsulError
from agent.consul.options import ConsulOptions
from agent.consul.reconciler import Reconciler, all_of
from agent.lifecycle.interfaces import Withdrawal

# This text tells the agent's maintenance from an operator's, across restarts and versions. Never reword it.
OWN_REASON = "drain-agent: draining or not ready"
CATALOG_SYNC_SECONDS = 1.0

log = Logger(__name__)


class Adopter(Reconciler):
    mode = "adopt"

    def __init__(self, options: ConsulOptions) -> None:
        super().__init__(options.endpoint)
        self._prefix = options.id_prefix
        self._is_optional = options.is_optional
        self._has_been_ready = False
        self._warned_of_none = False
        self._lifted_at: dict[str, float] = {}

    def set_ready(self, ready: bool) -> None:
        self._has_been_ready |= ready
        super().set_ready(ready)

    @property
    def withdrawal(self) -> Withdrawal:
        return Withdrawal.NONE if self._acts_as_off else super().withdrawal

    @property
    def _acts_as_off(self) -> bool:
        """Return True if there is nothing to adopt and nobody asked for it. The job may not use Consul."""
        return self._is_optional and not self._services

    def _report(self, error: ConsulError) -> None:
        if self._acts_as_off:
            self._faults.report(self, None, str(error))
            self._warn_of_none(str(error))
        else:
            super()._report(error)

    def _warn_of_none(self, reason: str) -> None:
        if not self._warned_of_none:
            self._warned_of_none = True
            headline = "found no Consul service of this allocation, so only /readyz will show a drain"
            self._faults.warn(headline, reason=reason)

    async def _reconcile(self) -> bool:
        known = set(self._services)
        await self._read([self._prefix], lambda found: found.service.id.startswith(self._prefix))
        if new := self._services.keys() - known:
            log.info("adopted Nomad's services", services=sorted(self._services[id_].name for id_ in new))
        elif not known and self._ready:
            # The warning waits until the app is ready, because a task's services appear only once it runs.
            self._warn_of_none("none is registered, or the token may not read it")
        self._forget_replaced()
        return await all_of(self._converge(found) for found in self._local.values())

    def _forget_replaced(self) -> None:
        """Forget a service that an update in place has given a new id.

        A service that is simply gone is kept, because Nomad deregisters just before it sends the stop signal.
        """
        names = {found.service.name for found in self._local.values()}
        for id_, entry in list(self._entries.items()):
            if id_ not in self._local and entry.state is CatalogState.GONE and entry.service.name in names:
                entry.cancel()
                self._faults.clear(entry)
                del self._entries[id_], self._services[id_]

    async def _converge(self, found: Registration) -> bool:
        id_, reason = found.service.id, found.maintenance_reason
        if self._wants_traffic:
            goal, reached, wanted = "out of maintenance", reason != OWN_REASON, None
        elif self._withdrawn or self._has_been_ready:
            goal, reached, wanted = "in maintenance", reason is not None, OWN_REASON
        else:
            return True  # At the first start, Nomad's own check on /readyz keeps traffic away.
        self._observe(id_, goal, reached)
        if not reached:
            if wanted is None:
                self._lifted_at[id_] = time.monotonic()
            await self._write(self._client.set_maintenance(id_, wanted))
            self._reached[id_] = goal
        elif reason is None and await self._is_stuck_in_catalog(found):
            await self._write(self._client.set_maintenance(id_, OWN_REASON))  # The next round lifts it.
            return False
        return reached

    async def _is_stuck_in_catalog(self, found: Registration) -> bool:
        """Return True if the catalog still shows a maintenance that the agent has lifted.

        Older Consul lifts it there with the token that set it, which fails if that token has been revoked.
        """
        id_ = found.service.id
        if id_ not in self._lifted_at or time.monotonic() < self._lifted_at[id_] + CATALOG_SYNC_SECONDS:
            return False
        if (await self._client.listing(found.service)).in_maintenance:
            return True
        del self._lifted_at[id_]
        return False
