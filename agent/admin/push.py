"""Hands a final drain's result to a Pushgateway, since the agent is gone before the next scrape.

A Pushgateway keeps the latest push of each group for ever. The group is the app, the outcome and the
withdrawal, never the instance: an app leaves at most six groups behind, and a clean drain cannot
overwrite a bad one.
"""

import asyncio
import base64
import contextlib
import http.client
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from agent.base.basic_auth import basic_authorization
from agent.base.logs import Logger
from agent.config.settings import Settings
from agent.lifecycle.report import OUTCOMES

TIME_LIMIT = 1.0
JOB_PATH = "/metrics/job/drain-agent"

log = Logger(__name__)


async def push_report(settings: Settings, report: dict[str, Any]) -> None:
    """Never raises, and takes at most `TIME_LIMIT`."""
    if not (url := settings.pushgateway_url):
        return
    try:
        group = {"app": _app(settings), "outcome": report["outcome"], "withdrawal": report["withdrawal"]}
        body = _metrics(report)
        await asyncio.wait_for(_in_background(lambda: _put(url, group, body)), TIME_LIMIT)
    except Exception as error:
        reason = f"no answer in {TIME_LIMIT:g} s" if isinstance(error, TimeoutError) else str(error)
        log.warning("the report did not reach the Pushgateway", error=reason or type(error).__name__)


def _app(settings: Settings) -> str:
    services = [port.consul_service for port in settings.all_ports]
    return next(filter(None, [settings.pushgateway_app, *services, settings.nomad_job]), "unnamed")


def _metrics(report: dict[str, Any]) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"drain_agent_final_{name}", meaning, labels, registry=registry)

    gauge("timestamp_seconds", "When the latest final drain with this result ended.").set(time.time())
    gauge("duration_seconds", "How long that drain took.").set(report["duration_seconds"])
    gauge("undelivered_messages", "WebSocket messages that it could not deliver.").set(
        report["undelivered_messages"]
    )
    connections = gauge("connections", "Connections that it closed.", "protocol", "close")
    for protocol, counts in report["connections"].items():
        for close in OUTCOMES:
            connections.labels(protocol, close).set(counts[close])
    return generate_latest(registry)


def _in_background(work: Callable[[], None]) -> asyncio.Future[None]:
    """On a daemon thread: the exit would wait for an executor's thread that is stuck in a DNS lookup."""
    result: Future[None] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
            result.set_result(None)
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="push", daemon=True).start()
    return asyncio.wrap_future(result)


def _put(gateway: str, group: dict[str, str], body: bytes) -> None:
    url = urlsplit(gateway)
    path = url.path.rstrip("/")
    if "/metrics/job" not in path:
        path = path.removesuffix("/metrics") + JOB_PATH
    for label, value in group.items():
        path += f"/{label}@base64/{base64.urlsafe_b64encode(value.encode()).decode()}"
    headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    if url.username is not None:
        headers["Authorization"] = basic_authorization(url.username, url.password)
    connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    port = url.port or connect.default_port
    with contextlib.closing(connect(url.hostname or "", port, timeout=TIME_LIMIT)) as connection:
        connection.request("PUT", f"{path}?{url.query}" if url.query else path, body, headers)
        with connection.getresponse() as response:
            if response.status not in range(200, 300):
                raise OSError(f"it answered {response.status} {response.reason}")
