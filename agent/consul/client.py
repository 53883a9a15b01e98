"""Wraps py-consul: each call that the agent makes gets a time limit, a counter and a typed result."""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from consul import Check, ConsulException, base
from consul.callback import CB

from agent.config.consul_variables import ConsulEndpoint
from agent.consul.errors import ConsulError, Failure
from agent.consul.options import Service
from agent.consul.transport import Transport

REQUEST_TIMEOUT = 3.0
CHECK_TTL = 10
DEREGISTER_AFTER = "1m"  # This is the least that Consul allows.
# Older versions answer 500 for an id that they do not know.
_UNKNOWN_ID = ("unknown service", "unknown check", "does not have associated ttl")
_NODE_CHECKS = 'ServiceID == ""'


@dataclass(frozen=True)
class Registration:
    """A service as the local Consul agent holds it. Only checks name their node."""

    service: Service
    node: str | None
    check_status: str | None
    maintenance_reason: str | None
    is_failing: bool  # True if one of its checks, or one of its node's, is critical.


@dataclass(frozen=True)
class Listing:
    """The catalog's entries for one service id. `offered_on` says on which nodes it is in service."""

    index: int
    offered_on: dict[str, bool]
    in_maintenance: bool


class _Api(base.Consul):  # type: ignore[misc]  # py-consul ships no types
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        super().__init__(host="unused", port=0, scheme="http", verify=True)
        self.token: str | None = None  # Drop the token that py-consul took from os.environ.

    def http_connect(self, *_: object) -> Transport:
        return self._transport


class ConsulClient:
    """Every call returns or raises `ConsulError` in bounded time. None retries."""

    def __init__(self, endpoint: ConsulEndpoint) -> None:
        self.requests: Counter[tuple[str, str]] = Counter()
        self._endpoint = endpoint
        self._transport = Transport(endpoint)
        self._api = _Api(self._transport)
        self._api.token = endpoint.token
        self._token_serial = 0

    async def close(self) -> None:
        await self._transport.close()

    def refresh_token(self) -> int:
        """Read the token again in case it was rotated, and return a number that changes when it does."""
        # A file that is missing or empty is being replaced, so the last token stays.
        with contextlib.suppress(OSError, ValueError):
            token = self._endpoint.read_token()
            if token and token != self._api.token:
                self._api.token = token
                self._token_serial += 1
        return self._token_serial

    async def registrations(self, id_parts: Iterable[str]) -> dict[str, Registration]:
        """Return the local Consul agent's services whose id contains one of `id_parts`."""
        parts = [_quoted(part) for part in id_parts]
        async with self._call("services"):
            listed = await self._api.agent.services(" or ".join(f"ID contains {part}" for part in parts))
            services = [_service_from(record) for record in listed.values()]
        if not services:
            return {}
        async with self._call("checks"):
            wanted = [_NODE_CHECKS, *(f"ServiceID contains {part}" for part in parts)]
            checks = await self._api.agent.checks(" or ".join(wanted))
            return {service.id: _registration_from(service, checks) for service in services}

    async def register(self, service: Service) -> None:
        """Register a service. Its check starts out critical, so a write that lands late draws no traffic."""
        check = Check.ttl(f"{CHECK_TTL}s") | {
            "CheckID": service.check_id,
            "Name": "drain-agent readiness",
            "DeregisterCriticalServiceAfter": DEREGISTER_AFTER,
        }
        async with self._call("register"):
            # Asking to replace existing checks would also remove an operator's maintenance.
            await self._api.agent.service.register(
                service.name,
                service_id=service.id,
                address=service.address,
                port=service.port,
                tags=list(service.tags),
                meta=service.meta,
                check=check,
            )

    async def deregister(self, service_id: str) -> None:
        await self._update("deregister", lambda: self._api.agent.service.deregister(service_id))

    async def pass_check(self, service: Service) -> None:
        await self._update("pass", lambda: self._api.agent.check.ttl_pass(service.check_id, "ready"))

    async def fail_check(self, service: Service, note: str) -> None:
        await self._update("fail", lambda: self._api.agent.check.ttl_fail(service.check_id, note))

    async def set_maintenance(self, service_id: str, reason: str | None) -> None:
        """Set a maintenance, or lift it if `reason` is None. Consul does not replace one that is set."""
        enable = "false" if reason is None else "true"
        await self._update(
            "maintenance", lambda: self._api.agent.service.maintenance(service_id, enable, reason)
        )

    async def listing(self, service: Service) -> Listing:
        async with self._call("health"):
            index, entries = await self._api.health.service(
                service.name, filter_expr=f"Service.ID == {_quoted(service.id)}"
            )
            # `?passing` is not used, because DNS and Envoy still send traffic to an instance with a warning.
            offered_on = {
                entry["Node"]["Node"].lower(): all(check["Status"] != "critical" for check in entry["Checks"])
                for entry in entries
                if entry["Service"]["ID"] == service.id
            }
            check_ids = {check["CheckID"] for entry in entries for check in entry["Checks"]}
            return Listing(int(index), offered_on, service.maintenance_check_id in check_ids)

    async def shows_node(self, node: str) -> bool:
        """Return True if the token may read this node. Consul denies that by an empty list, not an error."""
        async with self._call("node"):
            _, checks = await self._api.health.node(node, filter_expr=_NODE_CHECKS)
            return bool(checks)

    async def shows_any_node(self) -> bool:
        async with self._call("node"):
            _, nodes = await self._api.catalog.nodes()
            return bool(nodes)

    async def has_leader(self) -> bool:
        async with self._call("leader"):
            return bool(await self._api.status.leader())

    async def allows(self, resource: str, name: str, access: str) -> bool:
        """Ask what the token may do, without doing it. This is the unversioned call of Consul's own UI."""
        question = json.dumps([{"Resource": resource, "Segment": name, "Access": access}])
        async with self._call("authorize"):
            (answer,) = await self._api.http.post(
                CB.json(), "/v1/internal/acl/authorize", data=question, headers=self._api.prepare_headers()
            )
            return bool(answer["Allow"])

    async def _update(self, operation: str, send: Callable[[], Awaitable[object]]) -> None:
        """Send a write. An id that Consul does not know is no error: the next read shows that it is gone."""
        async with self._call(operation):
            try:
                await send()
            except ConsulError as error:
                unknown = error.status == 500 and any(text in str(error).lower() for text in _UNKNOWN_ID)
                if error.status != 404 and not unknown:
                    raise

    @contextlib.asynccontextmanager
    async def _call(self, operation: str) -> AsyncIterator[None]:
        self.refresh_token()
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                yield
        except ConsulError as refused:
            failure, detail, status = refused.failure, str(refused), refused.status
        except TimeoutError:
            failure, detail, status = Failure.TIMEOUT, "no answer in time", None
        except (ConsulException, AttributeError, LookupError, TypeError, ValueError):
            failure, detail, status = Failure.ERROR, "the answer is not Consul's", None
        else:
            self.requests[operation, "ok"] += 1
            return
        self.requests[operation, failure.value] += 1
        raise ConsulError(failure, f"{operation}: {detail}", status)


def _quoted(text: str) -> str:
    """Quote a string for Consul's filter language, which takes Go's escapes except an escaped quote."""
    return json.dumps(text, ensure_ascii=False).replace("\\\\", "\\x5c").replace('\\"', "\\x22")


def _service_from(record: dict[str, Any]) -> Service:
    tags, meta = tuple(record.get("Tags") or ()), record.get("Meta") or {}
    return Service(
        record["ID"], record["Service"], record.get("Port", 0), record.get("Address", ""), tags, meta
    )


def _registration_from(service: Service, checks: dict[str, Any]) -> Registration:
    # Consul Enterprise puts the namespace in the keys of `checks`, so each check's CheckID is used instead.
    own = {check["CheckID"]: check for check in checks.values() if check["ServiceID"] == service.id}
    relevant = [*own.values(), *(check for check in checks.values() if not check["ServiceID"])]
    return Registration(
        service,
        node=next((check["Node"].lower() for check in relevant), None),
        check_status=own.get(service.check_id, {}).get("Status"),
        maintenance_reason=own.get(service.maintenance_check_id, {}).get("Notes"),
        is_failing=any(check["Status"] == "critical" for check in relevant),
    )
