"""Checks the files that the settings name. Loading the settings has already refused broken TLS files."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from agent.base.certificate import validity, validity_of_any
from agent.config.settings import Settings
from agent.tools.validate.result import Result

EXPIRY_NOTICE = timedelta(days=14)


def check_files(settings: Settings) -> Iterator[Result]:
    for port in settings.all_ports:
        if port.tls:
            yield _dates(f"Certificate of port {port.name}", port.tls.cert, is_authority=False)
        if port.tls and port.tls.client_ca:
            yield _dates(f"Client authorities of port {port.name}", port.tls.client_ca, is_authority=True)
    if settings.report_file:
        yield _report_file(Path(settings.report_file))


def _dates(subject: str, path: str, is_authority: bool) -> Result:
    now, what = datetime.now(UTC), path if is_authority else f"{path}, or the issuer in it,"
    try:
        start, end = validity_of_any(path) if is_authority else validity(path)
    except (OSError, ValueError) as error:
        return Result("?", subject, f"cannot tell when {path} expires ({error})")
    until, renew = f"{end:%Y-%m-%d %H:%M} UTC", "Renew it. A running agent reads the new files by itself."
    if now > end:
        return Result("FAIL", subject, f"{what} expired at {until}", renew)
    if now < start:
        detail = f"{path} is not valid before {start:%Y-%m-%d %H:%M} UTC"
        return Result("FAIL", subject, detail, "Check this machine's clock.")
    # Warn only in the last third of a certificate's life, or one that lasts only days would always warn.
    if end - now < min(EXPIRY_NOTICE, (end - start) / 3):
        return Result("warn", subject, f"{what} expires soon, at {until}", renew)
    fits = "" if is_authority else "fits its key, and "
    return Result("ok", subject, f"{path} {fits}expires at {until}")


def _report_file(path: Path) -> Result:
    if os.path.exists(path):
        writable = not os.path.isdir(path) and os.access(path, os.W_OK)
    else:
        writable = os.path.isdir(path.parent) and os.access(path.parent, os.W_OK | os.X_OK)
    if writable:
        return Result("ok", "Report file", f"{path} can be written")
    fix = "Set DRAIN_REPORT_FILE to a file in a directory that exists and that this user may write to."
    return Result("FAIL", "Report file", f"{path} cannot be written", fix)
