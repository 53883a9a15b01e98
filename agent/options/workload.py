"""The options of the app's health checks."""

from urllib.parse import quote, urlsplit

from agent.base.basic_auth import basic_authorization
from agent.base.ports import Address, Port
from agent.config.settings import Settings
from agent.workload.options import HealthOptions, HttpCheck


def health_options(settings: Settings) -> HealthOptions:
    return HealthOptions(
        ports=tuple(settings.all_ports),
        check=_http_check(settings.app_check, settings) if settings.app_check else None,
        interval=settings.app_check_interval,
        timeout=settings.app_check_timeout,
        failures=settings.app_check_failures,
        transparent=settings.transparent,
        holds=bool(settings.hold),
    )


def path_check(port: Port, path: str, settings: Settings) -> HttpCheck:
    """A request for `path` that reaches the app as a client's on this port would."""
    return HttpCheck(
        address=port.app_address,
        host_header="localhost" if port.app_address.path else str(port.app_address),
        target=_encoded(path),
        tls=port.app_tls,
        proxy_header=settings.send_proxy_protocol,
        port_name=port.name,
    )


def _http_check(path_or_url: str, settings: Settings) -> HttpCheck:
    if path_or_url.startswith("/"):
        return path_check(settings.all_ports[0], path_or_url, settings)
    url = urlsplit(path_or_url)
    tls = url.scheme == "https"
    address = Address(url.hostname or "", url.port or (443 if tls else 80))
    port_name = next(
        (port.name for port in settings.all_ports if port.app_address.port == address.port), None
    )
    return HttpCheck(
        address=address,
        host_header=url.netloc.rpartition("@")[2],
        target=_encoded((url.path or "/") + (f"?{url.query}" if url.query else "")),
        tls=tls,
        # A port that takes no traffic, such as a management port, expects no PROXY header.
        proxy_header=settings.send_proxy_protocol and port_name is not None,
        authorization=None if url.username is None else basic_authorization(url.username, url.password),
        port_name=port_name,
    )


def _encoded(target: str) -> str:
    return quote(target, safe="%/?:@!$&'()*+,;=")
