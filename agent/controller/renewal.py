"""Keeps the webhook's certificate valid, and trusted by the API server at every moment.

The Secret holds one certificate with its authority. Every replica repeats the same four steps:

1. If the certificate is missing, unusable or due, write a new one to the Secret.
2. Publish the Secret's authority in the webhook configuration, beside the authorities already there.
3. Serve the certificate once its authority has been published long enough for every API server to know it.
4. Much later, when no replica can still be serving the old certificate, withdraw the old authorities.

Each write names the resource version that it read, so when two replicas race, one fails and starts again.
With cert-manager, step 1 is left to it. Its own CA injector is not used: that replaces the old authority at
once, and the pods that are created before the replicas follow would get no agent.
"""

import asyncio
import base64
import contextlib
import ssl
import tempfile
import time
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from agent.base.logs import Logger
from agent.controller import certificates
from agent.controller.api import SECRETS, WEBHOOKS, Api, ApiError, Json
from agent.controller.certificates import AUTHORITY, CERTIFICATE, KEY
from agent.controller.watch import Watch

log = Logger(__name__)

SERVE_AFTER = 3.0
WITHDRAW_AFTER = 600.0
_RETRY = 1.0


class Renewal:
    """`name` is that of the Secret, the Service and the webhook configuration.

    With no `lifetime`, something else writes the Secret.
    """

    def __init__(self, api: Api, namespace: str, name: str, lifetime: timedelta | None) -> None:
        self._api, self._namespace, self._name, self._lifetime = api, namespace, name, lifetime
        self._wake = asyncio.Event()
        self._published = (b"", 0.0)  # the authority, and when this replica first saw it published
        self._served = b""
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.expiry: datetime | None = None  # of the certificate that is being served

    def watches(self) -> list[Watch]:
        def wake(*_: object) -> None:
            self._wake.set()

        by_name = {"fieldSelector": f"metadata.name={self._name}"}
        return [
            Watch(self._api, resource, namespace, wake, wake, selector=by_name, metadata_only=True)
            for resource, namespace in ((SECRETS, self._namespace), (WEBHOOKS, ""))
        ]

    async def run(self) -> None:
        while True:
            self._wake.clear()
            pause = _RETRY
            try:
                pause = await self.step(datetime.now(UTC), time.monotonic())
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    self._api.errors.inc()
                    log.warning("cannot keep the webhook's certificate; trying again", error=str(error))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), pause)

    async def step(self, now: datetime, clock: float) -> float:
        """Take the four steps once, and return how many seconds may pass before the next time."""
        # The configuration is read first, so that a stale Secret cannot be published over a newer one.
        configuration = await self._api.get(WEBHOOKS.path(name=self._name))
        files = await self._read_or_renew(now)
        if not self._is_usable(files):
            log.warning("waiting for ca.crt, tls.crt and tls.key in the Secret", secret=self._name)
            return 10.0
        authority, since = self._published
        age = clock - since if authority == files[AUTHORITY] else 0.0
        await self._publish(configuration, files[AUTHORITY], now, keep_old=age < WITHDRAW_AFTER)
        self._published = (files[AUTHORITY], clock - age)
        if age < SERVE_AFTER:
            return SERVE_AFTER - age
        if files[CERTIFICATE] != self._served:
            _load(self.context, files)
            self._served, self.expiry = files[CERTIFICATE], certificates.expiry(files[CERTIFICATE])
            log.info("serving a new certificate", expires=self.expiry.isoformat())
        return min(60.0, self._lifetime.total_seconds() / 20) if self._lifetime else 60.0

    async def _read_or_renew(self, now: datetime) -> dict[str, bytes]:
        try:
            secret = await self._api.get(SECRETS.path(self._namespace, self._name))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            secret = {"metadata": {}}
        files = {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}
        if self._lifetime and (not self._is_usable(files) or certificates.is_due(files[CERTIFICATE], now)):
            files = certificates.issue(f"{self._name}.{self._namespace}.svc", now, self._lifetime)
            data = {key: base64.b64encode(value).decode() for key, value in files.items()}
            version = secret["metadata"].get("resourceVersion")
            await self._api.apply_data(SECRETS, self._namespace, self._name, {"data": data}, version)
            log.info("wrote a new certificate to the Secret", secret=self._name)
        return files

    async def _publish(self, configuration: Json, authority: bytes, now: datetime, keep_old: bool) -> None:
        changes = []
        for webhook in configuration.get("webhooks", ()):
            published = base64.b64decode(webhook["clientConfig"].get("caBundle", ""))
            wanted = certificates.bundle(authority, published if keep_old else b"", now)
            if wanted != published:
                bundle = base64.b64encode(wanted).decode()
                changes.append({"name": webhook["name"], "clientConfig": {"caBundle": bundle}})
        if changes:
            metadata = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
            await self._api.patch(WEBHOOKS.path(name=self._name), {"metadata": metadata, "webhooks": changes})

    @staticmethod
    def _is_usable(files: dict[str, bytes]) -> bool:
        try:
            certificates.expiry(files[AUTHORITY])
            _load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), files)
        except (KeyError, ValueError, ssl.SSLError):
            return False
        return True


def _load(context: ssl.SSLContext, files: dict[str, bytes]) -> None:
    """Python loads a key only from a file. This one is in memory, so the key never reaches a disk."""
    with tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(files[KEY] + b"\n" + files[CERTIFICATE])
        context.load_cert_chain(file.name, password=b"")
