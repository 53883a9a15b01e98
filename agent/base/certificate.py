"""Reads a certificate's dates. The `ssl` module gives them only for CAs and for verified peers."""

import base64
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

# As in OpenSSL, a marker counts only at the start of a line, so a certificate may be commented out.
_PEM = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?-----BEGIN (?:X509 |TRUSTED )?CERTIFICATE-----([^-]*)")
_SEQUENCE, _UTC_TIME = 0x30, 0x17


class _Certificate(NamedTuple):
    issuer: bytes
    subject: bytes
    start: datetime
    end: datetime


def validity(path: str) -> tuple[datetime, datetime]:
    """Return when the first certificate in a PEM file is valid, or raise OSError or ValueError.

    It is valid only while its issuer is, if the file has that too. The rest of the chain does not count: it
    often ends with an expired cross-signature, which clients skip.
    """
    own, *chain = _read(path)
    start, end = _span([each for each in chain if each.subject == own.issuer] or [own])
    return max(own.start, start), min(own.end, end)


def validity_of_any(path: str) -> tuple[datetime, datetime]:
    """Return the period from the earliest start to the latest end in a file of CAs."""
    return _span(_read(path))


def _span(certificates: list[_Certificate]) -> tuple[datetime, datetime]:
    return min(each.start for each in certificates), max(each.end for each in certificates)


def _read(path: str) -> list[_Certificate]:
    if not (pems := _PEM.findall(Path(path).read_bytes())):
        raise ValueError("the file holds no certificate in PEM form")
    return [_parse(base64.b64decode(pem)) for pem in pems]


def _parse(der: bytes) -> _Certificate:
    try:
        signed_part = _items(_items(der)[0][1])[0][1]
        # RFC 5280 section 4.1: the first sequence is the algorithm.
        issuer, dates, subject = [content for tag, content in _items(signed_part) if tag == _SEQUENCE][1:4]
        start, end = _items(dates)
    except (IndexError, ValueError):
        raise ValueError("the certificate is cut short") from None
    return _Certificate(issuer, subject, _time(*start), _time(*end))


def _items(der: bytes) -> list[tuple[int, bytes]]:
    """Return the tag and content of each value in a run of DER values."""
    items = []
    while der:
        tag, length, start = der[0], der[1], 2
        if length > 0x7F:  # The low bits say how many bytes hold the length.
            start += length & 0x7F
            length = int.from_bytes(der[2:start])
        items.append((tag, der[start : start + length]))
        der = der[start + length :]
    return items


def _time(tag: int, text: bytes) -> datetime:
    if tag == _UTC_TIME:  # Its year has two digits, and runs from 1950 to 2049.
        text = (b"19" if text >= b"50" else b"20") + text
    return datetime.fromisoformat(f"{text[:8].decode()}T{text[8:].decode()}").astimezone(UTC)
