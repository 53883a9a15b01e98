"""Builds the HTTP request with which the agent checks the app's health."""

from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from agent.base.basic_auth import basic_authorization
from agent.base.ports import Address, Port
from agent.config.settings import Settings


@dataclass(frozen=True)
class HttpCheck:
    """A GET that must be answered with 2xx."""

    address: Address
    host_header: str
    target: str = field(default="/", repr=False)  # Its query may hold a secret.
    tls: bool = False
    proxy_header: bool = False
    authorization: str | None = field(default=None, repr=False)
    port_name: str | None = None  # It names the traffic port that has the same app address, if any.


def path_check(port: Port, path: str, settings: Settings) -> HttpCheck:
    """Return a request for `path` that reaches the app as a client's request on this port would."""
    return HttpCheck(
        address=port.app_address,
        host_header="localhost" if port.app_address.path else str(port.app_address),
        target=_encoded(path),
        tls=port.app_tls,
        proxy_header=settings.send_proxy_protocol,
        port_name=port.name,
    )


def app_check(settings: Settings) -> HttpCheck | None:
    """Return the request that DRAIN_APP_CHECK describes, or None if it is not set."""
    if not (path_or_url := settings.app_check):
        return None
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
