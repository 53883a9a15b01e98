"""Every DRAIN_ variable, with its parser, default and example. docs/settings.md is the reference."""

import signal
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from agent.base.ports import Address
from agent.base.tls import TlsFiles
from agent.config import addresses, values
from agent.config.environment import PREFIX
from agent.config.source import WrittenVariables
from agent.config.values import choice, or_auto, or_off

MAIN_PORT = "main"
MAX_SHOWN_LENGTH = 80


def _text(parse: Callable[[str], object]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _setting(default: object, example: str, *, secret: bool = False) -> Any:
    return Field(default, examples=[example], repr=not secret)


Duration = Annotated[float, _text(values.duration)]
PositiveDuration = Annotated[float, _text(values.positive_duration)]
AutoDuration = Annotated[float | Literal["auto"] | None, _text(or_auto(or_off(values.duration)))]
Boolean = Annotated[bool, _text(values.boolean)]
File = Annotated[str | None, _text(or_off(values.file_path))]
Name = Annotated[str | None, _text(or_off(values.line))]
Url = Annotated[str | None, _text(or_off(values.http_url))]


class PortVariables(BaseModel):
    """One port as it was written, so perhaps incomplete. The rest of the agent uses `Port`."""

    listen: Annotated[Address | None, _text(addresses.listen_address)] = _setting(None, "8080")
    app_address: Annotated[Address | None, _text(addresses.app_address)] = _setting(None, "127.0.0.1:3000")
    protocol: Annotated[Literal["auto", "tcp"], _text(choice("auto", "tcp"))] = _setting("auto", "tcp")
    consul_service: Name = _setting(None, "web")
    tls_cert: File = _setting(None, "/etc/tls/tls.crt")
    tls_key: File = _setting(None, "/etc/tls/tls.key", secret=True)
    tls_client_ca: File = _setting(None, "/etc/tls/ca.crt")
    tls_alpn: Annotated[
        tuple[str, ...] | None,
        _text(lambda text: None if text.lower() == "auto" else values.alpn_names(text)),
    ] = _setting(None, "h2,http/1.1")
    app_tls: Boolean = _setting(False, "true")

    @property
    def tls_files(self) -> TlsFiles | None:
        return (
            TlsFiles(self.tls_cert, self.tls_key, self.tls_client_ca)
            if self.tls_cert and self.tls_key
            else None
        )


class Variables(BaseSettings, PortVariables):
    """One field for each DRAIN_ variable. `Variables(written=…)` reads them from that mapping."""

    model_config = SettingsConfigDict(frozen=True, defer_build=True)

    ports: dict[str, PortVariables] = {}
    admin_listen: Annotated[Address, _text(addresses.listen_address)] = _setting(Address(port=7711), "7711")
    control_dir: Annotated[str | None, _text(values.directory)] = _setting(None, "/run/drain-agent")

    timeout: PositiveDuration = _setting(20.0, "20s")
    min_delay: Duration = _setting(5.0, "5s")
    quiet: Duration = _setting(1.0, "1s")
    idle_grace: Duration = _setting(2.0, "2s")
    spread: Duration = _setting(5.0, "5s")
    # Unset is not the same as off: a stream that is certain to be resumed is then ended early.
    stream_grace: Annotated[
        float | Literal["auto", "off"] | None,
        _text(lambda text: "off" if text.lower() in values.OFF else or_auto(values.duration)(text)),
    ] = _setting(None, "3s")
    stream_end: Annotated[Literal["auto", "clean", "abrupt"], _text(choice("auto", "clean", "abrupt"))] = (
        _setting("auto", "abrupt")
    )
    long_poll_paths: Annotated[list[str], _text(values.request_paths)] = _setting([], "/poll,/socket.io/")
    handover: AutoDuration = _setting("auto", "3s")
    ws_reply_wait: Annotated[float | Literal["auto"], _text(or_auto(values.duration))] = _setting(
        "auto", "5s"
    )
    ws_handover: Boolean = _setting(False, "true")
    ws_close_code: Annotated[int, _text(values.close_code)] = _setting(1001, "1001")
    health_path: Annotated[str | None, _text(or_off(values.request_path))] = _setting(None, "/healthz")

    app_check: Annotated[str | None, _text(or_off(values.path_or_url))] = _setting(
        None, "/healthz", secret=True
    )
    app_check_interval: PositiveDuration = _setting(0.4, "2s")
    app_check_timeout: PositiveDuration = _setting(2.0, "5s")
    app_check_failures: Annotated[int, _text(values.count)] = _setting(1, "3")
    hold: Annotated[float | None, _text(or_off(values.positive_duration))] = _setting(None, "15s")
    min_healthy_time: Duration = _setting(1.0, "1s")
    start_timeout: Annotated[float | None, _text(or_off(values.positive_duration))] = _setting(None, "2m")
    max_failed_starts: Annotated[int | None, _text(or_off(values.count))] = _setting(None, "3")
    stop_signal: Annotated[signal.Signals, _text(values.stop_signal)] = _setting(signal.SIGTERM, "SIGQUIT")

    consul_mode: Annotated[
        Literal["auto", "register", "adopt", "off"],
        _text(choice("auto", "register", "adopt", "off", **dict.fromkeys(values.OFF, "off"))),
    ] = _setting("auto", "register")
    consul_service_id: Name = _setting(None, "web-1")
    consul_service_address: Annotated[str | None, _text(or_off(addresses.host))] = _setting(None, "10.0.0.5")
    consul_service_tags: Annotated[list[str], _text(values.tags)] = _setting([], "blue,v2")
    consul_service_meta: Annotated[dict[str, str], _text(values.meta)] = _setting({}, "team=shop,version=2")

    send_proxy_protocol: Boolean = _setting(False, "true")
    app_source: Annotated[Literal["loopback", "local"], _text(choice("loopback", "local"))] = _setting(
        "loopback", "local"
    )
    transparent: Boolean = _setting(False, "true")
    max_connections: Annotated[int | None, _text(or_off(values.count, "auto"))] = _setting(None, "10000")
    report_file: Name = _setting(None, "/dev/termination-log")
    pushgateway_url: Url = _setting(None, "http://pushgateway:9091", secret=True)
    pushgateway_app: Name = _setting(None, "web")
    log_format: Annotated[Literal["auto", "json", "text"], _text(choice("auto", "json", "text"))] = _setting(
        "auto", "json"
    )
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        _text(choice("debug", "info", "warning", "error", warn="warning")),
    ] = _setting("info", "debug")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (WrittenVariables(settings_cls, init_settings().get("written", {})),)


VARIABLE_NAMES = [PREFIX + field.upper() for field in Variables.model_fields if field != "ports"]


def _field(name: str) -> Any:
    return Variables.model_fields[name.removeprefix(PREFIX).rpartition("__")[2].lower()]


def example_of(name: str) -> str:
    return f"Example: {name}={_field(name).examples[0]}"


def shown_variable(name: str, text: str) -> str:
    may_hold_secret = not _field(name).repr or "@" in text or "?" in text
    return name if may_hold_secret or len(text) > MAX_SHOWN_LENGTH else f"{name}={text!r}"


def port_variable(port_name: str, field: str) -> str:
    return PREFIX + field if port_name == MAIN_PORT else f"{PREFIX}PORTS__{port_name.upper()}__{field}"


def written_ports(variables: Variables) -> dict[str, tuple[str, PortVariables]]:
    """Each port's name and values, under the prefix of its variables. The main port is first."""
    named = sorted(variables.ports.items(), key=lambda item: (item[0] != MAIN_PORT, item[0]))
    ports = {f"{PREFIX}PORTS__{name.upper()}__": (name, port) for name, port in named}
    has_main = variables.listen or variables.app_address or variables.consul_service or not ports
    return {PREFIX: (MAIN_PORT, variables), **ports} if has_main else ports


def consul_mode_of(variables: Variables, alloc_id: str | None) -> Literal["register", "adopt", "off"]:
    if variables.consul_mode != "auto":
        return variables.consul_mode
    if any(port.consul_service for _, port in written_ports(variables).values()):
        return "register"
    return "adopt" if alloc_id else "off"
