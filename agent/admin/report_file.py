"""Writes the report where the platform keeps it."""

import json
import os
import threading
from typing import Any

from agent.base.logs import Logger

log = Logger(__name__)

_PATIENCE = 0.25  # the event loop stands still for this at most, so that the file precedes "drained"


def write_report(path: str, report: dict[str, Any]) -> None:
    writer = threading.Thread(target=_write, args=(path, json.dumps(report) + "\n"), daemon=True)
    writer.start()
    writer.join(_PATIENCE)


def _write(path: str, text: str) -> None:
    """In place: a termination log is a mount point, and cannot be replaced."""
    try:
        with open(path, "w", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o666)) as file:
            file.write(text)
    except OSError as error:
        log.warning("cannot write DRAIN_REPORT_FILE", path=path, error=error.strerror)
