"""Where Consul is and how to talk to it, from the variables that Consul's own CLI reads."""

import os
import re
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from agent.base.address import LOOPBACK, join_host_port, split_host_port
from agent.config import addresses
from agent.config.values import boolean

DEFAULT_PORT = 8500
MAX_TOKEN_LENGTH = 16384
VARIABLES = (
    "CONSUL_HTTP_ADDR",
    "CONSUL_HTTP_TOKEN",
    "CONSUL_HTTP_TOKEN_FILE",
    "CONSUL_HTTP_AUTH",
    "CONSUL_HTTP_SSL",
    "CONSUL_HTTP_SSL_VERIFY",
    "CONSUL_CACERT",
    "CONSUL_CAPATH",
    "CONSUL_CLIENT_CERT",
    "CONSUL_CLIENT_KEY",
    "CONSUL_TLS_SERVER_NAME",
    "CONSUL_NAMESPACE",
    "CONSUL_PARTITION",
)
_ADDRESS_EXAMPLES = "127.0.0.1:8500, https://[::1]:8501 or unix:///run/consul.sock"


@dataclass(frozen=True)
class ConsulEndpoint:
    """Consul's address and credentials. Neither `str` nor `repr` shows a secret."""

    host: str = LOOPBACK
    port: int = DEFAULT_PORT
    path_prefix: str = ""
    socket_path: str | None = None
    tls: bool = False
    verify: bool = True
    ca_file: str | None = None
    ca_path: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    server_name: str | None = None
    token: str | None = field(default=None, repr=False)
    token_file: str | None = None
    basic_auth: str | None = field(default=None, repr=False)
    namespace: str | None = None
    partition: str | None = None

    def __str__(self) -> str:
        return f"unix://{self.socket_path}" if self.socket_path else self.base_url

    @property
    def base_url(self) -> str:
        if self.socket_path:
            return "http://localhost"
        return f"{'https' if self.tls else 'http'}://{join_host_port(self.host, self.port)}{self.path_prefix}"

    def read_token(self) -> str | None:
        """Return the token in the file, or else the one in the variable. Raises OSError or ValueError."""
        if not self.token_file:
            return self.token
        with open(self.token_file, encoding="utf-8-sig", errors="replace") as file:
            return _checked_token(file.read(MAX_TOKEN_LENGTH + 1).strip()) or self.token

    def ssl_context(self) -> ssl.SSLContext:
        """Build a context from the certificate files as they are now. Raises OSError."""
        context = ssl.create_default_context(cafile=self.ca_file, capath=self.ca_path)
        # Python 3.13 would refuse certificates that Consul's CLI accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.ca_path and not self.ca_file:
            # OpenSSL finds only files named by their hash. The CLI takes any name.
            for entry in os.scandir(self.ca_path):
                if entry.is_file():
                    context.load_verify_locations(entry.path)
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if self.client_cert:
            # With no password given, OpenSSL would prompt for one on the terminal.
            context.load_cert_chain(self.client_cert, self.client_key, password="")
        return context


def read_endpoint(environ: Mapping[str, str]) -> tuple[ConsulEndpoint, list[str]]:
    """Return the endpoint, and every problem with its variables. An empty variable counts as unset."""
    values = {name: value for name in VARIABLES if (value := _unquoted(environ.get(name, "")))}
    problems: list[str] = []

    def switch(name: str, default: bool) -> bool:
        try:
            return boolean(values[name]) if name in values else default
        except ValueError:
            problems.append(f"{name}: {values[name]!r} is neither true nor false. Example: true")
            return default

    tls = switch("CONSUL_HTTP_SSL", False)
    try:
        place = _read_address(values.get("CONSUL_HTTP_ADDR", f"{LOOPBACK}:{DEFAULT_PORT}"), tls)
    except ValueError as error:
        # The value is left out, since it may hold a password.
        problems.append(f"CONSUL_HTTP_ADDR: {error}. Example: {_ADDRESS_EXAMPLES}")
        place = ConsulEndpoint()
    endpoint = replace(
        place,
        verify=switch("CONSUL_HTTP_SSL_VERIFY", True),
        ca_file=values.get("CONSUL_CACERT"),
        ca_path=values.get("CONSUL_CAPATH"),
        client_cert=values.get("CONSUL_CLIENT_CERT"),
        client_key=values.get("CONSUL_CLIENT_KEY"),
        server_name=values.get("CONSUL_TLS_SERVER_NAME"),
        token=values.get("CONSUL_HTTP_TOKEN"),
        token_file=values.get("CONSUL_HTTP_TOKEN_FILE"),
        basic_auth=values.get("CONSUL_HTTP_AUTH"),
        namespace=values.get("CONSUL_NAMESPACE"),
        partition=values.get("CONSUL_PARTITION"),
    )
    return endpoint, [*problems, *_conflicts(endpoint)]


def _unquoted(text: str) -> str:
    """Strip outer quotes. Unlike `unquote`, do so even if the same quote is inside, as in a password."""
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _read_address(text: str, tls: bool) -> ConsulEndpoint:
    scheme, separator, rest = text.partition("://")
    scheme, rest = (scheme.lower(), rest) if separator else ("http", text)
    if scheme == "unix":
        if not rest:
            raise ValueError("the socket's path is missing")
        return ConsulEndpoint(socket_path=rest)
    if scheme not in ("http", "https"):
        raise ValueError("the scheme must be http, https or unix")
    if "@" in rest:
        raise ValueError("a user and password belong in CONSUL_HTTP_AUTH")
    place, slash, path = rest.partition("/")
    if not place or not re.fullmatch("[!-~]*", path) or "?" in path or "#" in path:
        raise ValueError("it is not a host and port")
    tls = tls or scheme == "https"
    name, port = split_host_port(place.lower(), LOOPBACK, default_port=443 if tls else 80)
    return ConsulEndpoint(
        host=addresses.host(name), port=port, path_prefix=(slash + path).rstrip("/"), tls=tls
    )


def _checked_token(token: str) -> str:
    if len(token) > MAX_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise ValueError("a token is one line of ASCII")
    return token


def _conflicts(endpoint: ConsulEndpoint) -> Iterator[str]:
    try:
        _checked_token(endpoint.token or "")
    except ValueError as error:
        yield f"CONSUL_HTTP_TOKEN: {error}. Example: the SecretID from `consul acl token create`"
    if endpoint.tls and bool(endpoint.client_cert) != bool(endpoint.client_key):
        missing = "CONSUL_CLIENT_KEY" if endpoint.client_cert else "CONSUL_CLIENT_CERT"
        yield f"{missing}: a client certificate and its key go together. Example: /secrets/client.pem"


def consul_file_problems(endpoint: ConsulEndpoint) -> Iterator[str]:
    """Yield a problem for each token or certificate file that cannot be used on this machine."""
    try:
        endpoint.read_token()
    except (OSError, ValueError) as error:
        yield f"CONSUL_HTTP_TOKEN_FILE: {error}. Example: /secrets/consul_token"
    if not endpoint.tls or bool(endpoint.client_cert) != bool(endpoint.client_key):
        return
    parts = {
        "CONSUL_CACERT": ConsulEndpoint(ca_file=endpoint.ca_file),
        "CONSUL_CAPATH": ConsulEndpoint(ca_path=endpoint.ca_path),
        "CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY": ConsulEndpoint(
            client_cert=endpoint.client_cert, client_key=endpoint.client_key
        ),
    }
    for name, part in parts.items():
        try:
            if part != ConsulEndpoint():
                part.ssl_context()
        except OSError as error:
            example = "/etc/consul.d/ca" if part.ca_path else "/etc/consul.d/file.pem"
            yield f"{name}: cannot be loaded as PEM ({error.strerror}). Example: {example}"
