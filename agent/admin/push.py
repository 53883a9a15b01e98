"""Sends the last drain's result to a Pushgateway, since the agent is gone before the next scrape.

A Pushgateway keeps the latest push of each group for ever. So a group is named by the app, the outcome and
the withdrawal, and never by the instance. An app then leaves at most six groups behind, and a clean drain
cannot overwrite a bad one.
"""

import asyncio
import base64
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import unquote, urlsplit

from prometheus_client import CollectorRegistry, Gauge, push_to_gateway

from agent.base.basic_auth import basic_authorization
from agent.base.logs import Logger
from agent.config.settings import Settings
from agent.lifecycle.report import OUTCOMES, Problem

TIME_LIMIT = 1.0

log = Logger(__name__)


async def push_report(settings: Settings, report: dict[str, Any]) -> None:
    """Push the report if DRAIN_PUSHGATEWAY_URL is set. This never raises, and ends within `TIME_LIMIT`."""
    if not (url := settings.pushgateway_url):
        return
    services = [port.consul_service for port in settings.all_ports]
    app = next(filter(None, [settings.pushgateway_app, *services, settings.nomad_job]), "unnamed")
    try:
        group = {"app": app, "outcome": report["outcome"], "withdrawal": report["withdrawal"]}
        registry = _metrics(report)
        await asyncio.wait_for(_in_background(lambda: _push(url, group, registry)), TIME_LIMIT)
    except Exception as error:
        reason = f"no answer in {TIME_LIMIT:g} s" if isinstance(error, TimeoutError) else str(error)
        log.warning("the report did not reach the Pushgateway", error=reason or type(error).__name__)


def _metrics(report: dict[str, Any]) -> CollectorRegistry:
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
    problems = gauge("problem", "1 if it had this sign of loss.", "problem")
    for problem in Problem:
        problems.labels(problem).set(problem in report["problems"])
    gauge("bypassed_connections", "Connections that bypassed the agent.").set(report["bypassed_connections"])
    gauge("unsure", "Connections that it ended on a guess.").set(report["unsure"])
    gauge("handed_over", "Connections that it left to the app's own shutdown.").set(report["handed_over"])
    return registry


def _in_background(work: Callable[[], None]) -> asyncio.Future[None]:
    """Run `work` on a daemon thread, because the exit would wait for an executor's hung DNS lookup."""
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


def _push(gateway: str, group: dict[str, str], registry: CollectorRegistry) -> None:
    parts = urlsplit(gateway)
    prefix, labels = _split_path(parts.path)

    def handler(
        url: str, method: str, timeout: float | None, headers: list[tuple[str, str]], data: bytes
    ) -> Callable[[], None]:
        """Replace the library's handlers, which drop the query, re-encode a password and obey HTTP_PROXY."""
        request = urllib.request.Request(
            f"{url}?{parts.query}" if parts.query else url, data, dict(headers), method=method
        )
        if parts.username is not None:
            request.add_header("Authorization", basic_authorization(parts.username, parts.password))
        return lambda: _send(request, timeout)

    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{prefix}"
    push_to_gateway(address, labels.pop("job", "drain-agent"), registry, labels | group, TIME_LIMIT, handler)


def _split_path(path: str) -> tuple[str, dict[str, str]]:
    """Return the part of the path before /metrics, and the job and labels that are named after it."""
    prefix, found, rest = path.rstrip("/").partition("/metrics/job")
    if not found:
        return prefix.removesuffix("/metrics"), {}
    words, labels = [unquote(word) for word in f"job{rest}".split("/")], {}
    for key, value in zip(words[::2], words[1::2], strict=False):
        name, is_encoded, _ = key.partition("@base64")
        labels[name] = base64.urlsafe_b64decode(f"{value}==").decode() if is_encoded else value
    return prefix, labels


def _send(request: urllib.request.Request, timeout: float | None) -> None:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=timeout).close()
    except urllib.error.HTTPError as answer:
        answer.close()
        raise OSError(f"it answered {answer.code} {answer.reason}") from None
    except urllib.error.URLError as error:
        raise error.reason if isinstance(error.reason, OSError) else error from None
