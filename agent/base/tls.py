"""The certificate files of a port on which the agent terminates TLS."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, NoReturn

from agent.base.certificate import validity, validity_of_any

TlsField = Literal["cert", "key", "client_ca"]
# An app may accept these protocols by ALPN. An app that picks none is assumed to speak HTTP/1.1.
ALPN_CHOICES = ("h2", "http/1.1")


class TlsFileError(Exception):
    def __init__(self, field: TlsField, reason: str) -> None:
        super().__init__(f"{field}: {reason}")
        self.field = field
        self.reason = reason


class Dates(NamedTuple):
    """The period in which one file is valid, in Unix time."""

    field: TlsField
    start: float
    end: float


@dataclass(frozen=True)
class TlsFiles:
    cert: str
    key: str
    client_ca: str | None = None

    def server_context(self) -> ssl.SSLContext:
        """Read the files as they are now, or raise a TlsFileError that names the bad one."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            # Without a callback, OpenSSL would ask for a password on the terminal.
            context.load_cert_chain(self.cert, self.key, password=_refuse_password)
        except OSError as error:
            # OpenSSL does not say which of the two files it means, so the certificate is tried alone.
            _load_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "cert", self.cert)
            raise _blame(error) from None
        if self.client_ca:
            _load_certificates(context, "client_ca", self.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Trusting an intermediate CA is enough.
            # A resumed session skips the check of the client's certificate, and each resumption earns a new
            # ticket. Without tickets, clients show their current certificate every time. TLS 1.2 can still
            # resume by session id for two hours, which Python cannot turn off, so the relay checks those.
            context.options |= ssl.OP_NO_TICKET
            context.num_tickets = 0
        return context

    def dates(self) -> list[Dates]:
        authorities = [_dates("client_ca", self.client_ca, validity_of_any)] if self.client_ca else []
        return [_dates("cert", self.cert, validity), *authorities]


def unverified_context(protocols: tuple[str, ...] = ()) -> ssl.SSLContext:
    """Return a context for connecting to the app, whose certificate names the service and not loopback."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(protocols)
    return context


def _dates(field: TlsField, path: str, read: Callable[[str], tuple[datetime, datetime]]) -> Dates:
    try:
        start, end = read(path)
    except OSError as error:
        raise _unreadable(field, error) from None
    except ValueError:
        raise TlsFileError(field, "the certificate's dates cannot be read") from None
    return Dates(field, start.timestamp(), end.timestamp())


def _refuse_password() -> NoReturn:
    raise TlsFileError("key", "the key is encrypted, and the agent takes no password")


def _load_certificates(context: ssl.SSLContext, field: TlsField, path: str) -> None:
    try:
        context.load_verify_locations(path)
    except ssl.SSLError:
        raise TlsFileError(field, "the file holds no certificate in PEM form, or a damaged one") from None
    except OSError as error:
        raise _unreadable(field, error) from None


def _blame(error: OSError) -> TlsFileError:
    """Explain why a readable certificate could not be loaded together with its key."""
    if not isinstance(error, ssl.SSLError):
        return _unreadable("key", error)
    if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
        return TlsFileError("key", "the key does not belong to the first certificate in the certificate file")
    if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
        return TlsFileError("cert", f"the certificate is too weak for OpenSSL ({error.reason})")
    return TlsFileError("key", "the file holds no private key in PEM form")


def _unreadable(field: TlsField, error: OSError) -> TlsFileError:
    if isinstance(error, FileNotFoundError):
        return TlsFileError(field, "the file does not exist")
    return TlsFileError(field, f"the file cannot be read ({error.strerror})")
