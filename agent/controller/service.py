"""Puts the controller together, starts its parts in order, and stops them without failing a request."""

import argparse
import asyncio
import contextlib
import gc
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Sequence
from datetime import timedelta

import uvloop
from aiohttp import web
from kubernetes_asyncio import client, config

from agent import __version__
from agent.base import logs
from agent.controller import api, pods, server
from agent.controller.api import Api, Json
from agent.controller.audit import Audit
from agent.controller.drains import Drains
from agent.controller.events import EventWriter
from agent.controller.injector import Injector
from agent.controller.metrics import Metrics
from agent.controller.renewal import Renewal
from agent.controller.roster import Roster
from agent.controller.surroundings import Surroundings
from agent.controller.watch import Watch

log = logs.Logger(__name__)

_HOUSEKEEPING_SECONDS = 600
_LAST_CALL_SECONDS = 5


def run(flags: argparse.Namespace) -> int:
    handler = logs.configure("auto", "info")
    # An admission gives up the interpreter at each system call. By default, a thread that is writing the
    # metrics would then keep it for 5 ms each time.
    sys.setswitchinterval(0.0005)
    try:
        return uvloop.run(_run(flags))
    finally:
        handler.finish(1)


async def _run(flags: argparse.Namespace) -> int:
    try:
        configuration = await api.load_configuration()
    except config.ConfigException as error:
        log.error("cannot find a cluster: run in a pod, or set KUBECONFIG", error=str(error))
        return 2
    async with client.ApiClient(configuration) as api_client:
        metrics = Metrics()
        return await Controller(Api(api_client, metrics.api_errors), metrics, flags).run()


class Controller:
    def __init__(self, cluster: Api, metrics: Metrics, flags: argparse.Namespace) -> None:
        self._api, self._metrics, self._flags = cluster, metrics, flags
        self._namespaces: Sequence[str] = list(dict.fromkeys(flags.watch_namespace)) or [""]
        lifetime = None if flags.external_certificate else timedelta(seconds=flags.certificate_lifetime)
        self._renewal = Renewal(cluster, flags.namespace, flags.name, lifetime)
        self._surroundings = Surroundings()
        self._replica_sets = pods.ReplicaSets()
        injector, writer = Injector(flags.image, flags.namespace, self._surroundings), EventWriter(cluster)
        self._audit = Audit(writer, injector, self._replica_sets)
        self._surroundings.on_change = self._audit.surroundings_changed
        self._drains = Drains(writer, metrics, self._replica_sets)
        self._roster = Roster(cluster, flags.namespace, flags.name, self._drains)
        self._webhook = server.Webhook(injector, metrics)
        self._group = asyncio.TaskGroup()
        self._tasks: list[asyncio.Task[None]] = []
        self._has_listed = False

    async def run(self) -> int:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with contextlib.AsyncExitStack() as servers:
            try:
                await self._listen(servers)
            except OSError as error:
                log.error("cannot listen: check --host, --webhook-port and --admin-port", error=str(error))
                return 1
            log.info("controller started", version=__version__, image=self._flags.image)
            # If a part fails, the group ends the process, and Kubernetes starts a new one.
            async with self._group:
                self._start(self._start_parts())
                await stop.wait()
                await self._wind_down()
        return 0

    async def _listen(self, servers: contextlib.AsyncExitStack) -> None:
        admin = server.admin_application(self._metrics, self._unready, self._refresh_gauges)
        for application, port, tls in (
            (admin, self._flags.admin_port, None),
            (self._webhook.application, self._flags.webhook_port, self._renewal.context),
        ):
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=_LAST_CALL_SECONDS)
            await runner.setup()
            servers.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, self._flags.host or None, port, ssl_context=tls).start()

    def _start(self, part: Coroutine[None, None, None]) -> None:
        self._tasks.append(self._group.create_task(part))

    async def _follow(self, watches: Sequence[Watch]) -> None:
        """Start the watches, and return once each has listed its objects."""
        for watch in watches:
            self._start(watch.run())
        for watch in watches:
            await watch.listed.wait()

    async def _start_parts(self) -> None:
        self._start(self._renewal.run())
        await self._follow(self._renewal.watches())
        # The roster is read before the pods are listed, or a pod that started in between would seem gone.
        debts = await self._roster.load()
        sets = self._labelled(api.REPLICA_SETS, self._replica_sets.changed, self._replica_sets.gone)
        await self._follow([*sets, *self._surroundings.watches(self._api, self._namespaces)])
        await self._follow(self._labelled(api.PODS, self._pod_changed, self._pod_gone))
        self._drains.inherit(debt for debt in debts if {"", debt.workload.namespace} & {*self._namespaces})
        gc.freeze()  # a full collection of what is loaded by now would hold up an admission
        self._has_listed = True
        for part in (self._audit.run(), self._roster.run(), self._keep_house()):
            self._start(part)

    def _labelled(
        self,
        resource: api.Resource,
        changed: Callable[[Json], None],
        gone: Callable[[str, Json | None], None],
    ) -> list[Watch]:
        selector, metadata_only = {"labelSelector": f"{pods.LABEL}=true"}, resource is not api.PODS
        return [
            Watch(
                self._api, resource, namespace, changed, gone, selector=selector, metadata_only=metadata_only
            )
            for namespace in self._namespaces
        ]

    def _pod_changed(self, pod: Json) -> None:
        self._drains.changed(pod)
        self._audit.changed(pod)

    def _pod_gone(self, uid: str, last_state: Json | None) -> None:
        self._drains.gone(uid, last_state)
        self._audit.gone(uid)

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(_HOUSEKEEPING_SECONDS)
            self._audit.repeat()
            self._metrics.forget_all_but(self._drains.workloads(), time.monotonic())

    def _unready(self) -> str:
        if self._webhook.is_stopping:
            return "stopping"
        if not self._has_listed:
            return "reading the cluster's pods, Services and policies"
        return "" if self._renewal.expiry else "waiting for the API server to trust the certificate"

    def _refresh_gauges(self) -> None:
        self._metrics.set_gauges(self._audit.pods_without_agent(), self._renewal.expiry)

    async def _wind_down(self) -> None:
        log.info("stopping", delay=self._flags.shutdown_delay)
        self._webhook.is_stopping = True
        self._drains.stop()
        await asyncio.sleep(self._flags.shutdown_delay)
        for task in self._tasks:
            task.cancel()
        if self._has_listed:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._roster.save(), _LAST_CALL_SECONDS)
