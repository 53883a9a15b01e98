"""The agent's status, laid out for a terminal."""

from collections.abc import Iterator
from typing import Any

from agent.base.printable import printable


def status_text(status: dict[str, Any]) -> str:
    return "\n".join(f"{label:<14}{printable(text)}" for label, text in _rows(status))


def _rows(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "phase", status["phase"] + (", final" if status["final"] else "")
    if "operator" in status.get("drained_by", []) and not status["final"]:
        yield "", "an operator asked for this drain; `drain-agent resume` ends it"
    if status["waiting_for"]:
        yield "waiting for", status["waiting_for"]
    for number, connection in enumerate(status.get("oldest", [])):
        request = " ".join(filter(None, [connection["protocol"], connection["method"], connection["path"]]))
        text = f"{connection['age']:.1f}s  {connection['peer']}  {request}  ({connection['why']})"
        yield "" if number else "oldest", text
    yield "ready", "yes" if status["ready"] else "no"
    failed_starts = f", failed starts: {status['failed_starts']}" if status["failed_starts"] else ""
    yield "app", ("up" if status["app_up"] else "down") + failed_starts
    yield "connections", _counts(status["connections"])
    if status.get("holding") or status.get("held_connections"):
        yield "holding", f"new connections that wait for the app: {status['held_connections']}"
    if (consul := status["consul"])["mode"] != "off":
        yield "consul", consul["mode"]
        for service in consul["services"]:
            names = {"registered": "registered", "offered": "in service"}
            facts = (name if service[key] else f"not {name}" for key, name in names.items())
            yield "", f"{service['name']} ({service['id']}): {', '.join(facts)}"
        if consul["error"]:
            yield "", f"error: {consul['error']}"
    if status["report"]:
        yield from _report_rows(status["report"])
    yield "version", status["version"]


def _report_rows(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "last drain", f"{report['outcome']} in {report['duration_seconds']:.1f}s"
    if report.get("problems"):
        yield "", f"problems: {', '.join(report['problems'])}"
    if report.get("waited_for"):
        yield "", f"waited for: {report['waited_for']}"
    if report["withdrawal"] != "none":
        yield "", f"withdrawal: {report['withdrawal']}"
    for outcome in ("graceful", "forced"):
        closed = {protocol: counts[outcome] for protocol, counts in report["connections"].items()}
        if any(closed.values()):
            yield "", f"{outcome}: {_counts(closed)}"
    for name in (
        "unsure",
        "handed_over",
        "bypassed_connections",
        "late_arrivals",
        "abandoned_requests",
        "undelivered_messages",
    ):
        if report.get(name):
            yield "", f"{name.replace('_', ' ')}: {report[name]}"


def _counts(by_protocol: dict[str, int]) -> str:
    return ", ".join(f"{count} {protocol}" for protocol, count in by_protocol.items() if count) or "none"
