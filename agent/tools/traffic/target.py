"""Describes what to send and where, and hides the secrets in it when it is shown."""

import re
import ssl
from dataclasses import dataclass
from functools import cached_property

from yarl import URL

from agent.base.basic_auth import basic_authorization
from agent.base.printable import printable

# Each scheme gives the kind of traffic, and whether it uses TLS.
SCHEMES = {
    "http": ("http", False),
    "https": ("http", True),
    "sse": ("event-stream", False),
    "sses": ("event-stream", True),
    "ws": ("websocket", False),
    "wss": ("websocket", True),
    "grpc": ("grpc", False),
    "grpcs": ("grpc", True),
}
HIDDEN = "***"
LONGEST_DETAIL = 200
# A shorter secret is hidden only where it stands as a word, or "1" would eat into every number.
SHORTEST_EMBEDDED_SECRET = 6


@dataclass(frozen=True)
class Options:
    connections: int = 10
    rate: float = 100  # This many are sent a second, over all of one URL's connections.
    timeout: float = 10
    method: str = "GET"
    body: bytes | None = None
    headers: tuple[tuple[str, str], ...] = ()
    message: str | None = None
    expected: frozenset[int] = frozenset()
    authorities: str | None = None  # This is the text of a PEM file.
    insecure: bool = False


class Target:
    def __init__(self, text: str, options: Options) -> None:
        """Parse a URL. A ValueError never quotes it, since secrets cannot be found in a broken URL."""
        self.options = options
        self._given = _parse(text)
        self.kind, self.secure = SCHEMES[self._given.scheme]
        self.url = self._given.with_user(None).with_scheme("https" if self.secure else "http")
        self.headers = list(options.headers)
        if self._given.raw_user or self._given.raw_password:
            if self.has_header("authorization"):
                raise ValueError("it holds credentials, and so does an Authorization header: give only one")
            authorization = basic_authorization(self._given.raw_user, self._given.raw_password)
            self.headers.append(("Authorization", authorization))

    def has_header(self, name: str) -> bool:
        return any(given.lower() == name for given, _ in self.headers)

    @cached_property
    def label(self) -> str:
        """Return the URL without its user, password and query values."""
        url = self._given
        query = "&".join(
            f"{pair.partition('=')[0]}={HIDDEN}" if pair.partition("=")[2].strip("=") else HIDDEN
            for pair in url.raw_query_string.split("&")
            if pair
        )
        address = url.raw_authority.rpartition("@")[2]
        return printable(f"{url.scheme}://{address}{url.raw_path}{'?' if query else ''}{query}")

    @cached_property
    def tls(self) -> ssl.SSLContext | bool:
        if self.options.insecure or not self.secure:
            return False
        context = ssl.create_default_context(cadata=self.options.authorities)
        context.set_alpn_protocols(["http/1.1"])
        return context

    def quote(self, text: str) -> str:
        """Make a server's text fit to show. A server may echo what it was sent, secrets included."""
        if self._secrets:
            text = self._secrets.sub(HIDDEN, text)
        return printable(text[:LONGEST_DETAIL]) + ("..." if len(text) > LONGEST_DETAIL else "")

    @cached_property
    def _secrets(self) -> re.Pattern[str] | None:
        url = self._given
        secrets = {url.user, url.raw_user, url.password, url.raw_password}
        secrets |= {value or name for name, value in url.query.items()}
        secrets |= {pair.partition("=")[2] or pair for pair in url.raw_query_string.split("&")}
        for _, value in self.headers:
            # The token of "Bearer TOKEN", or one cookie of several, may come back alone.
            secrets |= {value, *(part for part in re.split(r'[\s;,="]+', value) if len(part) > 3)}
        patterns = [
            re.escape(secret)
            if len(secret) >= SHORTEST_EMBEDDED_SECRET
            else rf"(?<!\w){re.escape(secret)}(?!\w)"
            for secret in sorted(filter(None, secrets), key=len, reverse=True)
        ]
        return re.compile("|".join(patterns)) if patterns else None


def _parse(text: str) -> URL:
    if text.partition("://")[0].lower() not in SCHEMES or "://" not in text:
        raise ValueError(f"it must start with one of {', '.join(f'{scheme}://' for scheme in SCHEMES)}")
    try:
        url = URL(text)
        host, port = url.raw_host or "", url.explicit_port
        host.encode("idna")
    except ValueError:
        raise ValueError("its host or port cannot be read (percent-encode / ? # in a password)") from None
    if not re.fullmatch(r"[\w.:%-]+", host) or port == 0:
        raise ValueError("it needs a host, and any port must be from 1 to 65535")
    return url
