"""The credentials in a URL, as HTTP sends them."""

import base64
from urllib.parse import unquote_to_bytes


def basic_authorization(user: str | None, password: str | None) -> str:
    """Return the Authorization header's value, from a user and password that are still percent-encoded."""
    pair = unquote_to_bytes(f"{user or ''}:{password or ''}")
    return f"Basic {base64.b64encode(pair).decode()}"
