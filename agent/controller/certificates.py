"""Makes the webhook's certificate, and decides which authorities the API server should trust."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY, CERTIFICATE, KEY = (
    "ca.crt",
    "tls.crt",
    "tls.key",
)  # the keys in the Secret, as cert-manager has them
_CLOCK_SKEW = timedelta(hours=1)
_MOST_OLD_AUTHORITIES = 4


def issue(host: str, now: datetime, lifetime: timedelta) -> dict[str, bytes]:
    """Return a new authority, and a certificate and key for `host`. The authority's key is not kept."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = _name(f"drain-agent authority {x509.random_serial_number() % 2**32:08x}")

    def start(subject: x509.Name, public_key: ec.EllipticCurvePublicKey) -> x509.CertificateBuilder:
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            issuer, subject, public_key, serial, now - _CLOCK_SKEW, now + lifetime
        )
        return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), False)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    authority = (
        start(issuer, authority_key.public_key())
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
        .add_extension(signs_certificates, True)
    )
    certificate = (
        start(_name("drain-agent controller"), key.public_key())
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), False)
    )
    return {
        AUTHORITY: _pem(authority.sign(authority_key, hashes.SHA256())),
        CERTIFICATE: _pem(certificate.sign(authority_key, hashes.SHA256())),
        KEY: key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }


def expiry(pem: bytes) -> datetime:
    return x509.load_pem_x509_certificate(pem).not_valid_after_utc


def is_due(pem: bytes, now: datetime) -> bool:
    """Return True if less than a third of the certificate's life is left."""
    certificate = x509.load_pem_x509_certificate(pem)
    lifetime = certificate.not_valid_after_utc - certificate.not_valid_before_utc - _CLOCK_SKEW
    return certificate.not_valid_after_utc - now <= max(lifetime / 3, timedelta())


def bundle(current: bytes, published: bytes, now: datetime) -> bytes:
    """Return the current authorities, followed by the published ones that have not expired."""
    wanted = _authorities(current)
    old = [each for each in _authorities(published) if each not in wanted and each.not_valid_after_utc > now]
    return b"".join(map(_pem, [*wanted, *old[:_MOST_OLD_AUTHORITIES]]))


def _authorities(pem: bytes) -> Sequence[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:  # nothing is published yet, or only a placeholder
        return []


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)
