"""Spaces and quotes around a value. The hook commands use this, so it imports nothing."""


def unquote(text: str) -> str:
    """Strip spaces and quotes as a shell would. `docker run --env-file` and many templates leave them."""
    text = text.strip()
    quote, inner = text[:1], text[1:-1].strip()
    if len(text) < 2 or quote not in "'\"" or text[-1] != quote:
        return text
    # The outer quotes of `"a","b"` are no pair, but those of `"["a","b"]"` are.
    return inner if quote not in inner or inner.startswith(("[", "{")) else text
