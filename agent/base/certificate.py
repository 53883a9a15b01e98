"""When a certificate is valid. The `ssl` module tells this only of CAs and of verified peers."""

import base64
import re
from datetime import UTC, datetime
from pathlib import Path

_PEM = re.compile(rb"-----BEGIN (?:X509 |TRUSTED )?CERTIFICATE-----([^-]*)")
_SEQUENCE, _UTC_TIME = 0x30, 0x17


def validity(path: str) -> tuple[datetime, datetime]:
    """From when and until when the first certificate in a PEM file holds. Raises OSError or ValueError."""
    if not (pem := _PEM.search(Path(path).read_bytes())):
        raise ValueError("the file holds no certificate in PEM form")
    try:
        certificate = _items(base64.b64decode(pem[1]))[0][1]
        signed_part = _items(certificate)[0][1]
        # RFC 5280 section 4.1: the sequences are the algorithm, the issuer and then the validity.
        start, end = _items([content for tag, content in _items(signed_part) if tag == _SEQUENCE][2])
    except IndexError:
        raise ValueError("the certificate is cut short") from None
    return _time(*start), _time(*end)


def _items(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and content of each value in a row of DER values."""
    items = []
    while der:
        tag, length, start = der[0], der[1], 2
        if length > 0x7F:  # the low bits say how many bytes hold the length
            start += length & 0x7F
            length = int.from_bytes(der[2:start])
        items.append((tag, der[start : start + length]))
        der = der[start + length :]
    return items


def _time(tag: int, text: bytes) -> datetime:
    if tag == _UTC_TIME:  # its year has two digits, and runs from 1950 to 2049
        text = (b"19" if text >= b"50" else b"20") + text
    return datetime.fromisoformat(f"{text[:8].decode()}T{text[8:].decode()}").astimezone(UTC)
