"""Structured logs on stderr, written by a thread so that a stuck pipe cannot stop the event loop."""

import contextlib
import json
import logging
import os
import queue
import threading
from datetime import UTC, datetime

from agent.base import capabilities

BACKLOG_LINES = 1000
STDERR = 2


class Logger:
    """Logs a fixed message with fields: `log.info("ready", port=80)`. Users' text goes in the fields."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)

    @property
    def shows_debug(self) -> bool:
        return self._logger.isEnabledFor(logging.DEBUG)

    def debug(self, message: str, /, **fields: object) -> None:
        self._logger.debug(message, extra={"fields": fields})

    def info(self, message: str, /, **fields: object) -> None:
        self._logger.info(message, extra={"fields": fields})

    def warning(self, message: str, /, **fields: object) -> None:
        self._logger.warning(message, extra={"fields": fields})

    def error(self, message: str, /, **fields: object) -> None:
        self._logger.error(message, extra={"fields": fields})

    def exception(self, message: str, /, **fields: object) -> None:
        self._logger.exception(message, extra={"fields": fields})


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message, **fields}, default=str)
        pairs = "".join(f" {name}={_as_text(value)}" for name, value in fields.items())
        return f"{time[11:23]} {level:<7} {message if message.isprintable() else json.dumps(message)}{pairs}"


def _as_text(value: object) -> str:
    if isinstance(value, str) and value and value.isprintable() and not set(value) & set(' "='):
        return value
    return json.dumps(value, default=str, separators=(",", ":"))


class BackgroundHandler(logging.Handler):
    """Drops and counts lines once stderr is `BACKLOG_LINES` behind."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._backlog: queue.Queue[bytes | None] = queue.Queue(BACKLOG_LINES)
        self._writer = threading.Thread(target=self._write_lines, name="logs", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._backlog.put_nowait(f"{self.format(record)}\n".encode(errors="backslashreplace"))
        except queue.Full:
            self.dropped += 1

    def finish(self, timeout: float) -> None:
        """Write what is left, if stderr takes it in time."""
        with contextlib.suppress(queue.Full):
            self._backlog.put_nowait(None)
        self._writer.join(timeout)

    def _write_lines(self) -> None:
        # Capabilities belong to threads, and this one starts before the agent drops them.
        capabilities.keep_only(capabilities.Capability.NONE)
        while (line := self._backlog.get()) is not None:
            try:
                while line:
                    line = line[os.write(STDERR, line) :]
            except OSError:
                self.dropped += 1


def configure(log_format: str, level: str) -> BackgroundHandler:
    handler = BackgroundHandler()
    handler.setFormatter(_Formatter(log_format == "json" or (log_format == "auto" and not os.isatty(STDERR))))
    # Libraries log only warnings, because their debug lines may hold request headers.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("agent").setLevel(level.upper())
    logging.captureWarnings(True)
    return handler
