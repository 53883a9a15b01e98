"""Checks the settings against each other. A conflict is an error, and a surprise is only a warning."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import urlsplit

from agent.base.ports import Address
from agent.config import addresses
from agent.config.environment import PREFIX
from agent.config.names import PORT_VARIABLE
from agent.config.variables import PORT_FIELDS, Settings, example_of, written_ports


def conflicts(settings: Settings, written: Mapping[str, str]) -> Iterator[str]:
    yield from _port_conflicts(written)
    yield from _listener_conflicts(settings)
    yield from loops(settings, addresses.leads_to)
    yield from _tls_conflicts(settings)
    yield from _transparent_conflicts(settings)
    yield from _time_conflicts(settings, written)
    yield from _consul_conflicts(settings)


def surprises(settings: Settings, written: Mapping[str, str]) -> list[str]:
    return [*_service_warnings(settings, written), *_source_warnings(settings, written)]


def _port_conflicts(written: Mapping[str, str]) -> Iterator[str]:
    prefixes = {name.removesuffix(match[2]) for name in written if (match := PORT_VARIABLE.fullmatch(name))}
    if not prefixes or any(PREFIX + field in written for field in PORT_FIELDS):
        prefixes.add(PREFIX)
    for prefix, field in itertools.product(sorted(prefixes), ("LISTEN", "APP_ADDRESS")):
        if prefix + field not in written:
            yield f"{prefix}{field} is required. {example_of(prefix + field)}"
    if {PREFIX, "DRAIN_PORTS__MAIN__"} <= prefixes:
        yield "DRAIN_PORTS__MAIN__* takes the first port's name. Choose another. Example: DRAIN_PORTS__API__*"


def _listeners(settings: Settings) -> dict[str, Address]:
    ports = written_ports(settings).items()
    traffic = {f"{prefix}LISTEN": port.listen for prefix, (_, port) in ports if port.listen}
    return traffic | {"DRAIN_ADMIN_LISTEN": settings.admin_listen}


def _targets(settings: Settings) -> dict[str, Address]:
    ports = written_ports(settings).items()
    targets = {f"{prefix}APP_ADDRESS": port.app_address for prefix, (_, port) in ports if port.app_address}
    if settings.app_check and not settings.app_check.startswith("/"):
        url = urlsplit(settings.app_check)
        default_port = 443 if url.scheme == "https" else 80
        targets["DRAIN_APP_CHECK"] = Address(url.hostname or "", url.port or default_port)
    return targets


def _unused_port(settings: Settings) -> int:
    taken = {address.port for address in (_listeners(settings) | _targets(settings)).values()}
    return next(port for port in itertools.count(8080) if port not in taken)


def _listener_conflicts(settings: Settings) -> Iterator[str]:
    for (first, one), (second, other) in itertools.combinations(_listeners(settings).items(), 2):
        if addresses.collide(one, other):
            example = f"{second}={_unused_port(settings)}"
            yield f"{first} and {second} both use port {one.port}. Move one. Example: {example}"


def loops(settings: Settings, leads_to: Callable[[Address, Address], bool]) -> Iterator[str]:
    """Yield a problem for each of the app's addresses that is really one of the agent's listeners."""
    for name, target in _targets(settings).items():
        for own, listener in _listeners(settings).items():
            if leads_to(target, listener):
                moved = f"Example: {own}={_unused_port(settings)}"
                yield (
                    f"{name} leads to {own}, on port {listener.port}, so the agent would connect to itself. "
                    "It must name the app's own port, which the agent cannot share. "
                    f"{example_of(name) if name == 'DRAIN_APP_CHECK' else moved}"
                )


def _tls_conflicts(settings: Settings) -> Iterator[str]:
    for prefix, (_, port) in written_ports(settings).items():
        cert, key = f"{prefix}TLS_CERT", f"{prefix}TLS_KEY"
        if port.tls_files:
            continue
        if port.tls_cert:
            yield f"{cert} needs {key}, which may name the same file. {example_of(key)}"
        elif needy := [f for f in ("tls_key", "tls_client_ca", "tls_alpn", "app_tls") if getattr(port, f)]:
            yield (
                f"{prefix}{needy[0].upper()} needs {cert}. Without a certificate the agent cannot terminate "
                f"TLS, and passes it on to the app as it is. {example_of(cert)}"
            )


def _transparent_conflicts(settings: Settings) -> Iterator[str]:
    if not settings.transparent:
        return
    steered: dict[int, str] = {}
    for prefix, (_, port) in written_ports(settings).items():
        name, address = f"{prefix}APP_ADDRESS", port.app_address
        if address is None:
            continue
        if address.path or not addresses.is_loopback(address.host):
            yield (
                f"DRAIN_TRANSPARENT needs {name} to be a TCP port on loopback, since only from there do the "
                f"app's answers come back through the agent. {example_of(name)}"
            )
        elif (first := steered.setdefault(address.port, name)) != name:
            yield (
                f"{first} and {name} both use port {address.port}, which DRAIN_TRANSPARENT can redirect to "
                f"one listener only. Keep one, or turn it off. Example: DRAIN_TRANSPARENT=false"
            )


def _time_conflicts(settings: Settings, written: Mapping[str, str]) -> Iterator[str]:
    def shown(name: str, seconds: float) -> str:
        return f"{name} ({seconds:g}s{'' if name in written else ', the default'})"

    timeout, start_timeout, healthy = settings.timeout, settings.start_timeout, settings.min_healthy_time
    if settings.min_delay >= timeout:
        yield (
            f"{shown('DRAIN_MIN_DELAY', settings.min_delay)} must be below "
            f"{shown('DRAIN_TIMEOUT', timeout)}, or no time is left to drain. "
            f"Example: DRAIN_MIN_DELAY={timeout / 4:g}s"
        )
    if start_timeout is not None and start_timeout <= healthy:
        yield (
            f"{shown('DRAIN_START_TIMEOUT', start_timeout)} must be above "
            f"{shown('DRAIN_MIN_HEALTHY_TIME', healthy)}, or the app can never become ready. "
            f"Example: DRAIN_START_TIMEOUT={healthy + 60:g}s"
        )


def _consul_conflicts(settings: Settings) -> Iterator[str]:
    named = any(port.consul_service for _, port in written_ports(settings).values())
    if settings.consul_mode == "register" and not named:
        yield f"DRAIN_CONSUL_MODE=register needs a service to register. {example_of('DRAIN_CONSUL_SERVICE')}"
    if settings.consul_mode == "adopt" and not settings.nomad_alloc_id:
        yield (
            "DRAIN_CONSUL_MODE=adopt needs NOMAD_ALLOC_ID, which Nomad sets in every task. "
            "Elsewhere, name a service and register it. Example: DRAIN_CONSUL_MODE=register"
        )


def _service_warnings(settings: Settings, written: Mapping[str, str]) -> Iterator[str]:
    if (mode := settings.effective_consul_mode) != "register":
        if unused := ", ".join(name for name in written if "_CONSUL_SERVICE" in name):
            yield f"The Consul mode is {mode}, so nothing is registered and these are ignored: {unused}."
        return
    for prefix, (_, port) in written_ports(settings).items():
        if port.consul_service and not re.fullmatch("[A-Za-z0-9-]{1,63}", port.consul_service):
            yield (
                f"{prefix}CONSUL_SERVICE={port.consul_service!r} may not be found through Consul's DNS, "
                "which is made for names of up to 63 ASCII letters, digits and dashes."
            )


def _source_warnings(settings: Settings, written: Mapping[str, str]) -> Iterator[str]:
    if "DRAIN_APP_SOURCE" in written or settings.transparent or settings.send_proxy_protocol:
        return
    exposed = [
        f"{prefix}LISTEN"
        for prefix, (_, port) in written_ports(settings).items()
        if port.listen and not addresses.is_loopback(port.listen.host)
        if port.app_address and addresses.is_loopback(port.app_address.host)
    ]
    if exposed:
        yield (
            f"Other hosts can reach {' and '.join(exposed)}, and the app sees every client as loopback. "
            "If it trusts 127.0.0.1, in an allow list or for X-Forwarded-For, it trusts them all. "
            "Set DRAIN_APP_SOURCE=local, or DRAIN_APP_SOURCE=loopback to keep it so."
        )
