"""Values as people write them. Each parser raises a ValueError that says why, and never quotes the value."""

import csv
import json
import re
import signal
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from agent.base.signals import STOP_SIGNALS
from agent.base.unquote import unquote
from agent.config.addresses import host

OFF = frozenset({"off", "false", "no", "none", "never", "disabled"})
UNIT_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600),
}
MAX_DURATION_HOURS = 7 * 24
NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
# These are the codes that RFC 6455 section 7.4 and the IANA registry allow in a Close frame.
SENDABLE_CLOSE_CODES = (range(1000, 1004), range(1007, 1015), range(3000, 5000))
MISSPELT_ALPN = r"H2|HTTP/1\.1|(?i:h2c|http/?2(\.0)?|http1(\.1)?)"
# Consul takes 64 pairs, and the agent adds some of its own.
MAX_META_PAIRS, MAX_META_VALUE_BYTES = 60, 512


def or_off(parse: Callable[[str], object], *more_words: str) -> Callable[[str], object]:
    return lambda text: None if text.lower() in OFF.union(more_words) else parse(text)


def or_auto(parse: Callable[[str], object]) -> Callable[[str], object]:
    return lambda text: "auto" if text.lower() == "auto" else parse(text)


def choice(*choices: str, **synonyms: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        word = synonyms.get(text.lower(), text.lower())
        if word not in choices:
            raise ValueError(f"it must be {', '.join(choices[:-1])} or {choices[-1]}")
        return word

    return parse


def boolean(text: str) -> bool:
    if text.lower() in ("true", "yes", "on", "1", "y", "t", "enabled"):
        return True
    if text.lower() in (*OFF, "0", "n", "f"):
        return False
    raise ValueError("it must be true or false")


def duration(text: str) -> float:
    text = text.lower()
    if text.startswith("-"):
        raise ValueError("a duration cannot be negative")
    if re.fullmatch(NUMBER, text):
        text += "s"
    part = rf"({NUMBER}) *([a-z]+) *"
    parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
    units = [UNIT_SECONDS.get(unit, 0) for _, unit in parts]
    if not units or 0 in units or units != sorted(set(units), reverse=True):
        raise ValueError("it must be a number of seconds, or a duration in h, m, s and ms")
    seconds = sum(float(number) * unit for (number, _), unit in zip(parts, units, strict=True))
    if seconds > MAX_DURATION_HOURS * 3600:
        raise ValueError(f"it must be at most {MAX_DURATION_HOURS}h")
    return round(seconds, 6)


def positive_duration(text: str) -> float:
    if not (seconds := duration(text)):
        raise ValueError("it must be longer than zero")
    return seconds


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not int(text):
        raise ValueError("it must be a whole number from 1 to 999999999, or unset")
    return int(text)


def close_code(text: str) -> int:
    if not re.fullmatch("[0-9]{4}", text) or not any(int(text) in codes for codes in SENDABLE_CLOSE_CODES):
        raise ValueError("only the close codes 1000-1003, 1007-1014 and 3000-4999 may be sent")
    return int(text)


def stop_signal(text: str) -> signal.Signals:
    name = text.upper().removeprefix("SIG")
    try:
        found = signal.Signals(int(text)) if text.isdigit() else signal.Signals[f"SIG{name}"]
    except (KeyError, ValueError):
        raise ValueError("it must be the name or number of a signal") from None
    if found not in STOP_SIGNALS:
        raise ValueError(f"{found.name} cannot be used to ask for an orderly stop")
    return found


def line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be one line of printable UTF-8 text")
    return text


def file_path(text: str) -> str:
    if "-----BEGIN" in text:
        raise ValueError("it must be the path of a file, not what the file holds")
    return line(text)


def directory(text: str) -> str:
    if text.lower() in OFF:
        raise ValueError("it cannot be turned off, but unset it has a default")
    return line(text)


def request_path(text: str) -> str:
    if not re.fullmatch("/[!-~]*", text) or "?" in text or "#" in text:
        raise ValueError("it must be a path that starts with /, percent-encoded and without a query")
    return text


def request_paths(text: str) -> list[str]:
    return [] if text.lower() in OFF else [request_path(item) for item in tags(text)]


def alpn_names(text: str) -> tuple[str, ...] | None:
    if text.lower() == "auto":
        return None
    names = tuple(dict.fromkeys(tags(text)))
    if not names or not all(re.fullmatch("[!-~]{1,255}", name) for name in names):
        raise ValueError("it must be protocol names between commas")
    # ALPN names are compared byte for byte, so a near miss would never be chosen.
    if text.lower() in OFF or any(re.fullmatch(MISSPELT_ALPN, name) for name in names):
        raise ValueError("the names of HTTP are h2 and http/1.1, in lower case")
    return names


def path_or_url(text: str) -> str:
    if not text.startswith("/"):
        return http_url(text)
    if text.startswith("//") or not text.isprintable() or " " in text or "#" in text:
        raise ValueError("a path must start with one /, and have special characters percent-encoded")
    return text


def http_url(text: str) -> str:
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        host(url.hostname or "")
        valid = url.scheme in ("http", "https") and url.port != 0 and text.isprintable() and " " not in text
    except ValueError:  # The library's message is dropped, because it may quote a password.
        valid = False
    # Without a scheme, only a port tells a host from a path or a mistyped word.
    if not valid or not ("://" in text or url.port):
        raise ValueError("it must be an http:// or https:// URL, with special characters percent-encoded")
    return url.geturl()


def tags(text: str) -> list[str]:
    if not text.startswith(("[", "{")):
        return _comma_list(text)
    items = _json(text)
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("in JSON it must be a list of strings")
    return [line(item) for item in items]


def meta(text: str) -> dict[str, str]:
    pairs = _json_pairs(text) if text.startswith(("[", "{")) else [_pair(item) for item in _comma_list(text)]
    if len(dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    if len(pairs) > MAX_META_PAIRS:
        raise ValueError(f"it may have at most {MAX_META_PAIRS} keys")
    for key, value in pairs:
        if not re.fullmatch("[A-Za-z0-9_-]{1,128}", key) or key.startswith("consul-"):
            raise ValueError("Consul takes keys of up to 128 letters, digits, _ and -, not starting consul-")
        if len(line(value).encode()) > MAX_META_VALUE_BYTES:
            raise ValueError(f"Consul takes values of up to {MAX_META_VALUE_BYTES} bytes")
    return dict(pairs)


def _comma_list(text: str) -> list[str]:
    items = next(csv.reader([line(text)], skipinitialspace=True))
    for item in items:
        if item.count("(") != item.count(")"):  # A tag such as Traefik's Host(`a`,`b`) has been split in two.
            raise ValueError("an item with a comma in it needs the JSON form")
    return [item for item in map(unquote, items) if item]


def _pair(item: str) -> tuple[str, str]:
    key, equals, value = item.partition("=")
    if not equals:
        raise ValueError("it must be key=value pairs between commas, or a JSON object")
    return key.strip(), unquote(value)


def _json_pairs(text: str) -> list[tuple[str, str]]:
    pairs = _json(text)
    if not isinstance(pairs, tuple) or not all(isinstance(value, str | bool) for _, value in pairs):
        raise ValueError("in JSON it must be an object of strings")
    return [(key, value if isinstance(value, str) else json.dumps(value)) for key, value in pairs]


def _json(text: str) -> Any:
    """Parse JSON, but keep numbers as text, so that 1.10 is not 1.1. An object is a tuple of pairs."""
    try:
        return json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        raise ValueError("it starts like JSON, but is not valid JSON") from None
