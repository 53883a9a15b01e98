"""Text from users and servers, made fit for a terminal."""

from typing import TextIO


def printable(text: str) -> str:
    """Escape the control characters, which a terminal would obey instead of showing them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def encodable(text: str, stream: TextIO) -> str:
    """Escape the characters that the stream's encoding lacks."""
    encoding = stream.encoding or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding)
