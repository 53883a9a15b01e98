"""Calls to the Kubernetes API server, as plain JSON.

The client library supplies credentials, token refresh and TLS. Its typed models are not used: the injector
works on plain dicts, and a model drops the fields that are newer than the library.
"""

import contextlib
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import aiohttp
from kubernetes_asyncio import client, config
from prometheus_client import Counter

Json = dict[str, Any]

NAME = "drain-agent-controller"
_CALL_SECONDS = 30
_WATCH_SECONDS = 300


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}" + (f"/{name}" if name else "")


CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
EVENTS = Resource("v1", "Event", "events")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
PODS = Resource("v1", "Pod", "pods")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICES = Resource("v1", "Service", "services")
WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)


class ApiError(Exception):
    """A call failed. `status` is the HTTP status, or 0 if no usable answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.status = status

    @property
    def is_temporary(self) -> bool:
        return not 400 <= self.status < 500 or self.status in (
            HTTPStatus.UNAUTHORIZED,
            HTTPStatus.TOO_MANY_REQUESTS,
        )


async def load_configuration() -> client.Configuration:
    """Use the file that KUBECONFIG names, or else the pod's service account. Raises ConfigException."""
    configuration = client.Configuration()
    if path := os.environ.get("KUBECONFIG"):
        await config.load_kube_config(path, client_configuration=configuration, persist_config=False)
    else:
        config.load_incluster_config(configuration)
    # Python 3.13 demands certificate extensions that the authorities of older clusters lack.
    configuration.disable_strict_ssl_verification = True
    configuration.connection_pool_maxsize = 0  # no limit, since each watch keeps a connection
    return configuration


class Api:
    def __init__(self, api_client: client.ApiClient, errors: Counter) -> None:
        self._client: Any = api_client
        self._client.user_agent = NAME
        self.errors = errors  # each caller counts the failures that it did not expect

    async def get(self, path: str, query: Mapping[str, str] = {}, accept: str = "application/json") -> Json:
        return await self._call("GET", path, query, {"Accept": accept})

    async def create(self, path: str, body: Json) -> Json:
        return await self._call("POST", path, {}, {"Content-Type": "application/json"}, body)

    async def patch(self, path: str, body: Json) -> Json:
        return await self._call(
            "PATCH", path, {}, {"Content-Type": "application/strategic-merge-patch+json"}, body
        )

    async def apply_data(
        self, resource: Resource, namespace: str, name: str, fields: Json, version: str | None = None
    ) -> Json:
        """Set fields of an object, and create it if it is missing. With `version`, fail if it has changed.

        RBAC can limit a server-side apply to one name, which it cannot do for a plain create.
        """
        metadata = {"name": name} | ({"resourceVersion": version} if version else {})
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, **fields}
        query, headers = (
            {"fieldManager": NAME, "force": "true"},
            {"Content-Type": "application/apply-patch+yaml"},
        )
        return await self._call("PATCH", resource.path(namespace, name), query, headers, body)

    async def watch(self, path: str, query: Mapping[str, str], accept: str) -> AsyncGenerator[Json]:
        """Yield watch events until the server ends the stream."""
        query = {
            **query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        # The client's limit ends a watch whose connection has died silently.
        seconds = _WATCH_SECONDS + _CALL_SECONDS
        async with self._open("GET", path, query, {"Accept": accept}, None, seconds) as response:
            async for line in response.content:
                yield json.loads(line)

    async def _call(
        self, method: str, path: str, query: Mapping[str, str], headers: Json, body: Json | None = None
    ) -> Json:
        async with self._open(method, path, query, headers, body, _CALL_SECONDS) as response:
            answer: Json = json.loads(await response.read())
            return answer

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, path: str, query: Mapping[str, str], headers: Json, body: Json | None, seconds: int
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            response = await self._client.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params=headers,
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=seconds,
            )
            async with response:
                if not response.ok:
                    raise ApiError(response.status, _explanation(await response.text(errors="replace")))
                yield response
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            raise ApiError(0, f"{type(error).__name__}: {error}"[:300]) from error


def _explanation(body: str) -> str:
    try:
        return str(json.loads(body)["message"])[:300]
    except (ValueError, KeyError, TypeError):
        return body[:300]
