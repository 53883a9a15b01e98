"""Reads the simple HCL expressions that jobs are made of, and writes values as HCL.

It follows `var.` and `local.` to their defaults. It calls no function: for those there is Nomad's own
`nomad job run -output`, whose JSON `inject` reads.
"""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from agent.inject.nomad.hcl import Attribute, Block
from agent.inject.nomad.job import Expression, Value, as_text

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_NAME = r"[A-Za-z_][\w.-]*+"
_TOKEN = re.compile(rf"(?:#|//).*|/\*(?s:.*?)\*/|[\s,=:]+|({_STRING}|-?\d+|{_NAME}|.)")
_INTERPOLATION = re.compile(rf"\$\$\{{|%%\{{|\$\{{ *({_NAME}) *\}}|[$%]\{{")
_MAX_LENGTH = 4096  # Locals that double each other must not fill the memory.
_MAX_REFERENCES = 16


class _UnknownError(Exception):
    """Only Nomad can work this expression out."""


class Scope:
    """The variables and the locals of one file."""

    def __init__(self, root: Block) -> None:
        self._texts: dict[str, str] = {}
        self._known: dict[str, Expression] = {}
        self._depth = 0
        for block in (item for item in root.items if isinstance(item, Block)):
            for item in (item for item in block.items if isinstance(item, Attribute)):
                if block.kind == "variable" and item.name == "default":
                    self._texts[f"var.{block.label}"] = item.value.text
                elif prefix := {"variables": "var", "locals": "local"}.get(block.kind):
                    self._texts[f"{prefix}.{item.name}"] = item.value.text

    def evaluate(self, text: str) -> Expression:
        used: set[str] = set()
        try:
            return Expression(text, self._value(text, used), frozenset(used))
        except _UnknownError:
            return Expression(text, None, frozenset(used))

    def _value(self, text: str, used: set[str]) -> Any:
        if text[0] not in "[{":
            return self._scalar(text, used)
        tokens = [token for token in _TOKEN.findall(text[1:-1]) if token]
        if text[0] + text[-1] == "[]" and tokens[:1] != ["for"]:
            return [self._scalar(token, used) for token in tokens]
        if text[0] + text[-1] != "{}" or len(tokens) % 2:
            raise _UnknownError
        pairs = zip(tokens[::2], tokens[1::2], strict=True)
        return {name.strip('"'): self._scalar(value, used) for name, value in pairs}

    def _scalar(self, text: str, used: set[str]) -> Any:
        if re.fullmatch(r"-?\d{1,18}|true|false", text):
            return text == "true" if text.isalpha() else int(text)
        if re.fullmatch(_NAME, text) and text != "null":
            return self._reference(text, used)
        if not re.fullmatch(_STRING, text):
            raise _UnknownError
        try:
            template = json.loads(text, strict=False)
        except ValueError:
            raise _UnknownError from None
        return _INTERPOLATION.sub(lambda found: self._interpolated(found, used), template)

    def _interpolated(self, found: re.Match[str], used: set[str]) -> str:
        if found[0] in ("$${", "%%{"):
            return found[0][1:]
        text = as_text(self._reference(found[1], used)) if found[1] else None
        if text is None or len(text) > _MAX_LENGTH:
            raise _UnknownError
        return text

    def _reference(self, name: str, used: set[str]) -> Any:
        if not name.startswith(("var.", "local.")):
            return f"${{{name}}}"  # Nomad fills this in on the node.
        if name not in self._known and name in self._texts and self._depth < _MAX_REFERENCES:
            self._known[name] = Expression("", None)  # This ends a cycle.
            self._depth += 1
            self._known[name] = self.evaluate(self._texts[name])
            self._depth -= 1
        found = self._known.get(name)
        if not found or found.value is None:
            raise _UnknownError
        used |= found.variables | ({name} if name.startswith("var.") else set())
        return found.value


def written(value: Value) -> str:
    if isinstance(value, Expression):
        return value.text
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, int):
        return json.dumps(value)
    return f"[{', '.join(map(written, value))}]"


def written_map(values: Mapping[str, Value]) -> str:
    return "{ " + ", ".join(f"{name} = {written(value)}" for name, value in values.items()) + " }"


def _quoted(value: str) -> str:
    """Return an HCL string. Only a plain `${name}` stays live, for Nomad to fill in."""
    text = json.dumps(value, ensure_ascii=False).replace("%{", "%%{")
    return re.sub(rf"(?<=\$)\$\{{|\$\{{(?!{_NAME}\}})", "$${", text)


def as_template(value: Value) -> str | None:
    """Return a value as --set would give it, with its variables left in. Return None if it is computed."""
    if not isinstance(value, Expression):
        return as_text(value)
    if re.fullmatch(_NAME, value.text) and "." in value.text:
        return f"${{{value.text}}}"
    text = as_text(value.value)
    if re.fullmatch(_STRING, value.text):
        with contextlib.suppress(ValueError):
            template: str = json.loads(value.text).replace("$${", "${").replace("%%{", "%{")
            return template if _quoted(template) == value.text else text
    return text
