"""A dict that refuses a value of the wrong shape. If it was read from YAML, the refusal names the line."""

import json
from typing import Any

from agent.inject.kubernetes.tree import RENDER_FIRST, Node
from agent.inject.refusal import RefusalError


class Fields(dict[str, Any]):
    def __init__(self, node: Node | None = None, line: int = 0) -> None:
        super().__init__()
        self.node = node
        self.line = node.line if node else line
        self.respelled: dict[
            str, str
        ] = {}  # The text to write after the colon, for values that were restored.

    def mapping(self, name: str) -> "Fields":
        """Return the mapping of that name. If there is none, return an empty one that belongs to nothing."""
        value = self.get(name)
        if value is None:
            return Fields(line=self.line)
        if not isinstance(value, Fields):
            raise self.misshapen(name, "a mapping")
        return value

    def mappings(self, name: str) -> list["Fields"]:
        value = self.get(name) or []
        if not isinstance(value, list) or not all(isinstance(item, Fields) for item in value):
            raise self.misshapen(name, "a list of mappings")
        return value

    def text(self, name: str) -> str:
        value = self.get(name)
        if isinstance(value, dict | list) or "{{" in str(value):
            raise self.misshapen(name, "plain text")
        return "" if value is None else str(value)

    def texts(self, name: str) -> list[str]:
        value = self.get(name) or []
        if not isinstance(value, list):
            raise self.misshapen(name, "a list")
        return [str(item).lower() if isinstance(item, bool) else str(item) for item in value]

    def spelling(self, name: str) -> str:
        """Return YAML for the value, to follow a colon. It is the user's own text wherever there is any."""
        entry = self.node.entry(name) if self.node else None
        return self.respelled.get(name, entry.spelling if entry else f" {json.dumps(self[name])}")

    def number(self, name: str, default: int | None = None) -> int:
        value = default if self.get(name) is None else self[name]
        if type(value) is not int:
            raise self.misshapen(name, "a whole number, with no quotes")
        return value

    def misshapen(self, name: str, shape: str) -> RefusalError:
        entry = self.node.entry(name) if self.node else None
        line = entry.key.line if entry else self.line
        where = f"{name}, near line {line}," if line else name
        if any(mark in str(self.get(name)) for mark in ("{{", "${")):
            return RefusalError(f"{where} is part of a template that has not been rendered.", RENDER_FIRST)
        return RefusalError(f"{where} must be {shape}.", "Correct it.")


def copy(value: Any, node: Node | None = None, line: int = 0) -> Any:
    """Return a deep copy whose dicts are Fields. What YAML aliases share becomes separate in it."""
    line = node.line if node else line
    if isinstance(value, dict):
        fields = Fields(node, line)
        nodes = {entry.name: entry.node for entry in node.entries} if node else {}
        fields.update({name: copy(inner, nodes.get(name), line) for name, inner in value.items()})
        return fields
    if isinstance(value, list):
        items = node.items if node else []
        return [copy(inner, items[index] if items else None, line) for index, inner in enumerate(value)]
    return value


def plain(value: Any) -> Any:
    """Return a deep copy whose dicts are ordinary ones."""
    if isinstance(value, dict):
        return {name: plain(inner) for name, inner in value.items()}
    return [plain(inner) for inner in value] if isinstance(value, list) else value
