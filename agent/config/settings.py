"""Every setting, its default, and the rules between settings. docs/settings.md is the reference."""

import itertools
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from agent.base.ports import Address, Port
from agent.base.tls import TlsFileError, TlsFiles
from agent.base.unquote import unquote
from agent.config import addresses, values
from agent.config.consul_variables import ConsulEndpoint, read_endpoint
from agent.config.env_file import UnreadableError, read_env_file
from agent.config.names import PORT_VARIABLE, PREFIX, is_setting, unknown_variable_warnings
from agent.config.values import choice, or_auto, or_off
from agent.lifecycle.timing import Timing

__all__ = ["Address", "Port", "Settings", "SettingsError", "load_settings"]

MAIN_PORT = "main"
EXIT_MARGIN = 2.0  # seconds after the deadline, for the report, the push and the exit
MAX_SHOWN_LENGTH = 80


class SettingsError(Exception):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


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
    """One field for each DRAIN_ variable."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_nested_delimiter="__", enable_decoding=False, frozen=True
    )

    ports: dict[str, PortVariables] = {}
    admin_listen: Annotated[Address, _text(addresses.listen_address)] = _setting(Address(port=7711), "7711")
    control_dir: Annotated[str | None, _text(values.directory)] = _setting(None, "/run/drain-agent")

    timeout: PositiveDuration = _setting(20.0, "20s")
    min_delay: Duration = _setting(5.0, "5s")
    quiet: Duration = _setting(1.0, "1s")
    idle_grace: Duration = _setting(2.0, "2s")
    spread: Duration = _setting(5.0, "5s")
    stream_grace: AutoDuration = _setting(None, "3s")
    stream_end: Annotated[Literal["clean", "abrupt"], _text(choice("clean", "abrupt"))] = _setting(
        "clean", "abrupt"
    )
    long_poll_paths: Annotated[list[str], _text(values.request_paths)] = _setting([], "/poll,/socket.io/")
    handover: AutoDuration = _setting("auto", "3s")
    ws_reply_wait: Duration = _setting(5.0, "5s")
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
        return (init_settings,)  # `load_settings` cleans the environment before it is read


class Settings(Variables):
    """The variables, and what is known from the surroundings. Made by `load_settings`."""

    nomad_alloc_id: str | None = None
    nomad_job: str | None = None
    consul: Annotated[ConsulEndpoint, Field(repr=False)]
    warnings: list[str] = []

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
            for name, port in _written_ports(self).values()
            if port.listen and port.app_address
        ]

    @property
    def effective_consul_mode(self) -> Literal["register", "adopt", "off"]:
        return _consul_mode(self, self.nomad_alloc_id)

    @property
    def timing(self) -> Timing:
        grace = None if self.stream_grace == "auto" else self.stream_grace
        return Timing(self.timeout, self.min_delay, self.quiet, self.spread, grace)

    @property
    def kill_timeout(self) -> float:
        return self.timeout + EXIT_MARGIN


VARIABLE_NAMES = [PREFIX + field.upper() for field in Variables.model_fields if field != "ports"]


def load_settings(env_file: str | None = None) -> Settings:
    """Read the environment, over `env_file`. Raises a SettingsError with every problem at once."""
    try:
        from_file, problems = ({}, []) if env_file is None else read_env_file(env_file)
    except UnreadableError as error:
        raise SettingsError([str(error)]) from None
    environ = {name: text for name, text in [*from_file.items(), *os.environ.items()] if unquote(text)}
    written: dict[str, str] = {}
    for name, text in sorted(environ.items()):
        if is_setting(name, VARIABLE_NAMES) and written.setdefault(name.upper(), unquote(text)) != unquote(
            text
        ):
            problems.append(f"{name} and {name.upper()} are one setting with two values. Keep one.")

    variables, invalid = _parse(written)
    problems += invalid.values()
    alloc_id = unquote(environ.get("NOMAD_ALLOC_ID", "")) or None
    conflicts = [
        *_port_conflicts(written),
        *_address_conflicts(variables),
        *_tls_conflicts(variables),
        *_transparent_conflicts(variables),
        *_time_conflicts(variables, written),
        *_consul_conflicts(variables, alloc_id),
    ]
    # A value that was refused has fallen back to its default, and a conflict with that is not the user's.
    problems += [problem for problem in conflicts if not any(name in problem for name in invalid)]
    mode = _consul_mode(variables, alloc_id)
    consul, consul_problems = read_endpoint({} if mode == "off" else environ)
    warnings = unknown_variable_warnings(environ, VARIABLE_NAMES)
    if problems or consul_problems:
        raise SettingsError([*problems, *consul_problems, *warnings])  # a misspelt name may be the cause
    return Settings.model_construct(
        **dict(variables),
        nomad_alloc_id=alloc_id,
        # Each run of a periodic or dispatched job has a name of its own.
        nomad_job=environ.get("NOMAD_JOB_PARENT_ID") or environ.get("NOMAD_JOB_NAME"),
        consul=consul,
        warnings=[*warnings, *_service_warnings(variables, written, mode)],
    )


def _parse(written: Mapping[str, str]) -> tuple[Variables, dict[str, str]]:
    """The variables that are valid, and a problem for each that is not."""
    source = EnvSettingsSource(Variables)
    source.env_vars = {name.lower(): text for name, text in written.items()}
    try:
        return Variables(**source()), {}
    except ValidationError as error:
        invalid = {}
        for detail in error.errors():
            name = PREFIX + "__".join(map(str, detail["loc"])).upper()
            reason = detail["msg"].removeprefix("Value error, ")
            invalid[name] = f"{_shown(name, written[name])} is not valid: {reason}. {_example(name)}"
    return _parse({name: text for name, text in written.items() if name not in invalid})[0], invalid


def _field(name: str) -> Any:
    return Variables.model_fields[name.removeprefix(PREFIX).rpartition("__")[2].lower()]


def _example(name: str) -> str:
    return f"Example: {name}={_field(name).examples[0]}"


def _shown(name: str, text: str) -> str:
    may_hold_secret = not _field(name).repr or "@" in text or "?" in text
    return name if may_hold_secret or len(text) > MAX_SHOWN_LENGTH else f"{name}={text!r}"


def _written_ports(variables: Variables) -> dict[str, tuple[str, PortVariables]]:
    """Each port's name and values, under the prefix of its variables. The main port is first."""
    named = sorted(variables.ports.items(), key=lambda item: (item[0] != MAIN_PORT, item[0]))
    ports = {f"{PREFIX}PORTS__{name.upper()}__": (name, port) for name, port in named}
    has_main = variables.listen or variables.app_address or variables.consul_service or not ports
    return {PREFIX: (MAIN_PORT, variables), **ports} if has_main else ports


def _consul_mode(variables: Variables, alloc_id: str | None) -> Literal["register", "adopt", "off"]:
    if variables.consul_mode != "auto":
        return variables.consul_mode
    if any(port.consul_service for _, port in _written_ports(variables).values()):
        return "register"
    return "adopt" if alloc_id else "off"


def _port_conflicts(written: Mapping[str, str]) -> Iterator[str]:
    prefixes = {name.removesuffix(match[2]) for name in written if (match := PORT_VARIABLE.fullmatch(name))}
    if not prefixes or any(PREFIX + field.upper() in written for field in PortVariables.model_fields):
        prefixes.add(PREFIX)
    for prefix, field in itertools.product(sorted(prefixes), ("LISTEN", "APP_ADDRESS")):
        if prefix + field not in written:
            yield f"{prefix}{field} is required. {_example(prefix + field)}"
    if {PREFIX, "DRAIN_PORTS__MAIN__"} <= prefixes:
        yield "DRAIN_PORTS__MAIN__* takes the first port's name. Choose another. Example: DRAIN_PORTS__API__*"


def _address_conflicts(variables: Variables) -> Iterator[str]:
    ports = _written_ports(variables).items()
    listeners = {f"{prefix}LISTEN": port.listen for prefix, (_, port) in ports if port.listen}
    listeners["DRAIN_ADMIN_LISTEN"] = variables.admin_listen
    targets = {f"{prefix}APP_ADDRESS": port.app_address for prefix, (_, port) in ports if port.app_address}
    if variables.app_check and not variables.app_check.startswith("/"):
        url = urlsplit(variables.app_check)
        default_port = 443 if url.scheme == "https" else 80
        targets["DRAIN_APP_CHECK"] = Address(url.hostname or "", url.port or default_port)
    taken = {address.port for address in (*listeners.values(), *targets.values())}
    free = next(port for port in itertools.count(8080) if port not in taken)

    for (first, one), (second, other) in itertools.combinations(listeners.items(), 2):
        if addresses.collide(one, other):
            yield f"{first} and {second} both use port {one.port}. Move one. Example: {second}={free}"
    for (name, target), (own, listener) in itertools.product(targets.items(), listeners.items()):
        if addresses.leads_to(target, listener):
            example = _example(name) if name == "DRAIN_APP_CHECK" else f"Example: {own}={free}"
            yield (
                f"{name} leads to {own}, on port {listener.port}, so the agent would connect to itself. "
                f"It must name the app's own port, which the agent cannot share. {example}"
            )


def _tls_conflicts(variables: Variables) -> Iterator[str]:
    for prefix, (_, port) in _written_ports(variables).items():
        cert, key = f"{prefix}TLS_CERT", f"{prefix}TLS_KEY"
        if files := port.tls_files:
            try:
                files.server_context()
            except TlsFileError as error:
                name = f"{prefix}TLS_{error.field.upper()}"
                shown = _shown(name, getattr(files, error.field))
                yield f"{shown} cannot be used: {error.reason}. {_example(name)}"
        elif port.tls_cert:
            yield f"{cert} needs {key}, which may name the same file. {_example(key)}"
        elif needy := [f for f in ("tls_key", "tls_client_ca", "tls_alpn", "app_tls") if getattr(port, f)]:
            yield (
                f"{prefix}{needy[0].upper()} needs {cert}. Without a certificate the agent does not end TLS, "
                f"and passes it on to the app as it is. {_example(cert)}"
            )


def _transparent_conflicts(variables: Variables) -> Iterator[str]:
    if not variables.transparent:
        return
    steered: dict[int, str] = {}
    for prefix, (_, port) in _written_ports(variables).items():
        name, address = f"{prefix}APP_ADDRESS", port.app_address
        if address is None:
            continue
        if address.path or not addresses.is_loopback(address.host):
            yield (
                f"DRAIN_TRANSPARENT needs {name} to be a TCP port on loopback, since only from there do the "
                f"app's answers come back through the agent. {_example(name)}"
            )
        elif (first := steered.setdefault(address.port, name)) != name:
            yield (
                f"{first} and {name} both use port {address.port}, which DRAIN_TRANSPARENT can steer to "
                f"one listener only. Keep one, or turn it off. Example: DRAIN_TRANSPARENT=false"
            )


def _time_conflicts(variables: Variables, written: Mapping[str, str]) -> Iterator[str]:
    def shown(name: str, seconds: float) -> str:
        return f"{name} ({seconds:g}s{'' if name in written else ', the default'})"

    timeout, start_timeout, healthy = variables.timeout, variables.start_timeout, variables.min_healthy_time
    if variables.min_delay >= timeout:
        yield (
            f"{shown('DRAIN_MIN_DELAY', variables.min_delay)} must be below "
            f"{shown('DRAIN_TIMEOUT', timeout)}, or no time is left to drain. "
            f"Example: DRAIN_MIN_DELAY={timeout / 4:g}s"
        )
    if start_timeout is not None and start_timeout <= healthy:
        yield (
            f"{shown('DRAIN_START_TIMEOUT', start_timeout)} must be above "
            f"{shown('DRAIN_MIN_HEALTHY_TIME', healthy)}, or the app can never become ready. "
            f"Example: DRAIN_START_TIMEOUT={healthy + 60:g}s"
        )


def _consul_conflicts(variables: Variables, alloc_id: str | None) -> Iterator[str]:
    named = any(port.consul_service for _, port in _written_ports(variables).values())
    if variables.consul_mode == "register" and not named:
        yield f"DRAIN_CONSUL_MODE=register needs a service to register. {_example('DRAIN_CONSUL_SERVICE')}"
    if variables.consul_mode == "adopt" and not alloc_id:
        yield (
            "DRAIN_CONSUL_MODE=adopt needs NOMAD_ALLOC_ID, which Nomad sets in every task. "
            "Elsewhere, name a service and register it. Example: DRAIN_CONSUL_MODE=register"
        )


def _service_warnings(variables: Variables, written: Mapping[str, str], mode: str) -> Iterator[str]:
    if mode != "register":
        if unused := ", ".join(name for name in written if "_CONSUL_SERVICE" in name):
            yield f"The Consul mode is {mode}, so nothing is registered and these are ignored: {unused}."
        return
    for prefix, (_, port) in _written_ports(variables).items():
        if port.consul_service and not re.fullmatch("[A-Za-z0-9-]{1,63}", port.consul_service):
            yield (
                f"{prefix}CONSUL_SERVICE={port.consul_service!r} may not be found through Consul's DNS, "
                "which is made for names of up to 63 ASCII letters, digits and dashes."
            )
