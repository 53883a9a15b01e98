"""Says whose a drain's report is, and writes it where the platform keeps it."""

import contextlib
import functools
import json
import os
import threading
from pathlib import Path
from typing import Any

from agent.base.logs import Logger

log = Logger(__name__)

# The event loop waits at most this long for the write, so that the file exists before the phase is "drained".
_PATIENCE = 0.25
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# Kubernetes keeps 4 KiB of a termination log, so each name may take this many bytes of JSON.
_LONGEST_NAME = 256


@functools.cache
def report_origin() -> dict[str, str]:
    """Return the report's fields that name the Nomad allocation or the Kubernetes pod, as far as known."""
    get = os.environ.get
    namespace, pod = get("POD_NAMESPACE"), get("POD_NAME")
    if get("KUBERNETES_SERVICE_HOST"):
        pod = pod or get("HOSTNAME")
        with contextlib.suppress(OSError, ValueError):
            namespace = namespace or _NAMESPACE_FILE.read_text().strip()
    names = {
        "namespace": namespace or get("NOMAD_NAMESPACE"),
        "pod": pod,
        "job": get("NOMAD_JOB_ID") or get("NOMAD_JOB_NAME"),
        "allocation": get("NOMAD_ALLOC_ID"),
    }
    return {field: _shortened(name) for field, name in names.items() if name}


def _shortened(name: str) -> str:
    name = name[:_LONGEST_NAME]
    while len(json.dumps(name)) > _LONGEST_NAME:
        name = name[:-1]
    return name


def write_report(path: str, report: dict[str, Any]) -> None:
    writer = threading.Thread(target=_write, args=(path, json.dumps(report) + "\n"), daemon=True)
    writer.start()
    writer.join(_PATIENCE)


def _write(path: str, text: str) -> None:
    """Write the file in place, because a termination log is a mount point and cannot be replaced."""
    try:
        with open(path, "w", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o666)) as file:
            file.write(text)
    except OSError as error:
        log.warning("cannot write DRAIN_REPORT_FILE", path=path, error=error.strerror)
