"""Reads an env file. Its lines may hold secrets, so a problem gives only a line's number and variable."""

import codecs
import io
import re

from dotenv.parser import Binding, parse_stream

from agent.base.errors import SettingsError

MAX_BYTES = 1 << 20
OUR_PREFIXES = ("DRAIN_", "CONSUL_", "NOMAD_")
NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"
REFERENCE = re.compile(r"\$[{(][A-Za-z_]|(?:^|[\W_])\$[A-Z_]{2}")


def read_env_file(path: str) -> tuple[dict[str, str], list[str]]:
    """Return the file's variables and its problems. Other programs' variables in it are ignored."""
    variables: dict[str, str] = {}
    first_lines: dict[str, int] = {}
    problems = []
    for binding in parse_stream(io.StringIO(_read_text(path), newline=None)):
        source = binding.original.string
        # The parser counts the blank lines before a statement as part of it.
        number = binding.original.line + source[: -len(source.lstrip()) or None].count("\n")
        if problem := _problem(binding):
            problems.append(f"{path}, line {number}: {problem}")
        elif binding.key and binding.value is not None and binding.key.upper().startswith(OUR_PREFIXES):
            first = first_lines.setdefault(binding.key, number)
            if variables.setdefault(binding.key, binding.value) != binding.value:
                problems.append(
                    f"{path}, line {number}: {binding.key} has another value on line {first}. Keep one."
                )
    return variables, problems


def _problem(binding: Binding) -> str | None:
    source = binding.original.string.strip()
    if binding.error or (binding.key and (binding.value is None or not re.fullmatch(NAME, binding.key))):
        ours = re.search(rf"\b(?:{'|'.join(OUR_PREFIXES)})[A-Z_]+", source)
        subject = f"the line with {ours[0]}" if ours else "this line"
        return f"{subject} is not NAME=value, or its quotes do not match. Example: DRAIN_TIMEOUT=20s"
    if not (binding.key and binding.value and binding.key.startswith(OUR_PREFIXES)):
        return None
    if REFERENCE.search(binding.value) and not source.partition("=")[2].lstrip().startswith("'"):
        return (
            f"{binding.key} refers to a variable, but nothing is expanded here. "
            "Write the value out, or put it in single quotes to keep the $."
        )
    return None


def _read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError([f"The env file {path!r} cannot be read: {error.strerror}."]) from None
    # A stray byte in a comment does no harm, and in a value it is refused with the variable's name.
    try:
        text = data.decode(_encoding(data), errors="surrogateescape")
    except UnicodeDecodeError:
        text = "\0"
    if len(data) > MAX_BYTES or "\0" in text:
        raise SettingsError([f"The env file {path!r} is not UTF-8 or UTF-16 text of at most 1 MiB."])
    # Files that were joined with `cat` have a byte order mark in the middle too.
    return text.replace("\ufeff", "")


def _encoding(data: bytes) -> str:
    # Windows PowerShell writes UTF-16.
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
