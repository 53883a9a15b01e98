"""Declares every setting, once: its type, default, parser and example. The field `quiet` is DRAIN_QUIET.

To add a setting, add a field to `Settings` and a row to the manual's table of settings. Then read the field
where it is needed. This module must not import pydantic, which the running agent never loads.
"""

# ruff: noqa: RUF009  # `_setting` returns a `field`, so no default is shared.
import copy
import signal
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal

from agent.base.ports import Address, Port
from agent.base.tls import TlsFiles
from agent.config import addresses, values
from agent.config.consul_variables import ConsulEndpoint
from agent.config.environment import PREFIX
from agent.config.values import boolean, choice, count, duration, or_auto, or_off, positive_duration

MAIN_PORT = "main"
MAX_SHOWN_LENGTH = 80
EXIT_MARGIN = 2.0  # Seconds after the deadline, for the report, the push and the exit.


def _setting(default: object, parse: Callable[[str], object], example: str, *, secret: bool = False) -> Any:
    metadata = {"parse": parse, "example": example}
    return field(default_factory=lambda: copy.copy(default), repr=not secret, metadata=metadata)


@dataclass(frozen=True)
class PortVariables:
    """The settings of one port as they were written, so perhaps incomplete. The other parts use `Port`."""

    listen: Address | None = _setting(None, addresses.listen_address, "8080")
    app_address: Address | None = _setting(None, addresses.app_address, "127.0.0.1:3000")
    protocol: Literal["auto", "tcp"] = _setting("auto", choice("auto", "tcp"), "tcp")
    consul_service: str | None = _setting(None, or_off(values.line), "web")
    tls_cert: str | None = _setting(None, or_off(values.file_path), "/etc/tls/tls.crt")
    tls_key: str | None = _setting(None, or_off(values.file_path), "/etc/tls/tls.key", secret=True)
    tls_client_ca: str | None = _setting(None, or_off(values.file_path), "/etc/tls/ca.crt")
    tls_alpn: tuple[str, ...] | None = _setting(None, values.alpn_names, "h2,http/1.1")
    app_tls: bool = _setting(False, boolean, "true")

    @property
    def tls_files(self) -> TlsFiles | None:
        if self.tls_cert and self.tls_key:
            return TlsFiles(self.tls_cert, self.tls_key, self.tls_client_ca)
        return None


@dataclass(frozen=True)
class Settings(PortVariables):
    """All of the settings. The inherited fields describe the main port, and times are in seconds."""

    admin_listen: Address = _setting(Address(port=7711), addresses.listen_address, "7711")
    control_dir: str | None = _setting(None, values.directory, "/run/drain-agent")

    timeout: float = _setting(20.0, positive_duration, "20s")
    min_delay: float = _setting(5.0, duration, "5s")
    quiet: float = _setting(1.0, duration, "1s")
    idle_grace: float = _setting(2.0, duration, "2s")
    spread: float = _setting(5.0, duration, "5s")
    # Unset is not the same as off: a stream that an EventSource will resume is then ended early.
    stream_grace: float | Literal["auto", "off"] | None = _setting(
        None, lambda text: "off" if text.lower() in values.OFF else or_auto(duration)(text), "3s"
    )
    stream_end: Literal["auto", "clean", "abrupt"] = _setting(
        "auto", choice("auto", "clean", "abrupt"), "abrupt"
    )
    long_poll_paths: list[str] = _setting([], values.request_paths, "/poll,/socket.io/")
    handover: float | Literal["auto"] | None = _setting("auto", or_auto(or_off(duration)), "3s")
    ws_reply_wait: float | Literal["auto"] = _setting("auto", or_auto(duration), "5s")
    ws_handover: bool = _setting(False, boolean, "true")
    ws_close_code: int = _setting(1001, values.close_code, "1001")
    health_path: str | None = _setting(None, or_off(values.request_path), "/healthz")

    app_check: str | None = _setting(None, or_off(values.path_or_url), "/healthz", secret=True)
    app_check_interval: float = _setting(0.4, positive_duration, "2s")
    app_check_timeout: float = _setting(2.0, positive_duration, "5s")
    app_check_failures: int = _setting(1, count, "3")
    hold: float | None = _setting(None, or_off(positive_duration), "15s")
    min_healthy_time: float = _setting(1.0, duration, "1s")
    start_timeout: float | None = _setting(None, or_off(positive_duration), "2m")
    max_failed_starts: int | None = _setting(None, or_off(count), "3")
    stop_signal: signal.Signals = _setting(signal.SIGTERM, values.stop_signal, "SIGQUIT")

    consul_mode: Literal["auto", "register", "adopt", "off"] = _setting(
        "auto", choice("auto", "register", "adopt", "off", **dict.fromkeys(values.OFF, "off")), "register"
    )
    consul_service_id: str | None = _setting(None, or_off(values.line), "web-1")
    consul_service_address: str | None = _setting(None, or_off(addresses.host), "10.0.0.5")
    consul_service_tags: list[str] = _setting([], values.tags, "blue,v2")
    consul_service_meta: dict[str, str] = _setting({}, values.meta, "team=shop,version=2")

    send_proxy_protocol: bool = _setting(False, boolean, "true")
    app_source: Literal["loopback", "local"] = _setting("loopback", choice("loopback", "local"), "local")
    transparent: bool = _setting(False, boolean, "true")
    max_connections: int | None = _setting(None, or_off(count, "auto"), "10000")
    report_file: str | None = _setting(None, or_off(values.line), "/dev/termination-log")
    pushgateway_url: str | None = _setting(
        None, or_off(values.http_url), "http://pushgateway:9091", secret=True
    )
    pushgateway_app: str | None = _setting(None, or_off(values.line), "web")
    log_format: Literal["auto", "json", "text"] = _setting("auto", choice("auto", "json", "text"), "json")
    log_level: str = _setting("info", choice("debug", "info", "warning", "error", warn="warning"), "debug")

    # No single variable gives the fields below. `load_settings` fills them in.
    ports: dict[str, PortVariables] = field(default_factory=dict)
    nomad_alloc_id: str | None = None
    nomad_job: str | None = None
    consul: ConsulEndpoint = field(default_factory=ConsulEndpoint, repr=False)
    warnings: list[str] = field(default_factory=list)

    @property
    def all_ports(self) -> list[Port]:
        return [
            Port(
                name,
                port.listen,
                port.app_address,
                port.protocol,
                port.consul_service,
                port.tls_files,
                port.tls_alpn,
                port.app_tls,
            )
            for name, port in written_ports(self).values()
            if port.listen and port.app_address
        ]

    @property
    def effective_consul_mode(self) -> Literal["register", "adopt", "off"]:
        if self.consul_mode != "auto":
            return self.consul_mode
        if any(port.consul_service for _, port in written_ports(self).values()):
            return "register"
        return "adopt" if self.nomad_alloc_id else "off"

    @property
    def stream_grace_time(self) -> float | None:
        """Return DRAIN_STREAM_GRACE if it is a time, which says that the readers of all streams come back."""
        return None if isinstance(self.stream_grace, str) else self.stream_grace

    @property
    def kill_timeout(self) -> float:
        return self.timeout + EXIT_MARGIN


FIELDS = {PREFIX + each.name.upper(): each for each in fields(Settings) if each.metadata}
VARIABLE_NAMES = list(FIELDS)
PORT_FIELDS = tuple(each.name.upper() for each in fields(PortVariables))


def declaration(name: str) -> Field[Any]:
    """Return the field that declares this variable, which may belong to a named port."""
    return FIELDS[PREFIX + name.removeprefix(PREFIX).rpartition("__")[2]]


def example_of(name: str) -> str:
    return f"Example: {name}={declaration(name).metadata['example']}"


def shown_variable(name: str, text: str) -> str:
    may_hold_secret = not declaration(name).repr or "@" in text or "?" in text
    return name if may_hold_secret or len(text) > MAX_SHOWN_LENGTH else f"{name}={text!r}"


def port_variable(port_name: str, field: str) -> str:
    return PREFIX + field if port_name == MAIN_PORT else f"{PREFIX}PORTS__{port_name.upper()}__{field}"


def written_ports(settings: Settings) -> dict[str, tuple[str, PortVariables]]:
    """Return each port's name and values, keyed by the prefix of its variables. The main port is first."""
    named = sorted(settings.ports.items(), key=lambda item: (item[0] != MAIN_PORT, item[0]))
    ports = {f"{PREFIX}PORTS__{name.upper()}__": (name, port) for name, port in named}
    has_main = settings.listen or settings.app_address or settings.consul_service or not ports
    return {PREFIX: (MAIN_PORT, settings), **ports} if has_main else ports
