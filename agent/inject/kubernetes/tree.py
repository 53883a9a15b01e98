"""YAML as a tree whose every node knows its value and its place in the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from agent.inject.refusal import RefusalError

MAX_DEPTH = 100
MAX_VALUES = 2_000_000  # in one document, with each alias counted as what it stands for
RENDER_FIRST = "Render it first, as in: helm template RELEASE CHART | drain-agent inject --image IMAGE"
_COLON = re.compile(r"\s*:")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


@dataclass
class Node:
    value: Any
    start: int
    end: int  # after its last character, so before any comment that follows
    line: int
    column: int
    style: str = ""  # a quote, "|" or ">" for a scalar; "flow" or "block" for a collection; "alias"
    entries: list["Entry"] = field(default_factory=list)
    items: list["Node"] = field(default_factory=list)
    size: int = 1
    depth: int = 0

    def entry(self, name: str) -> "Entry | None":
        """Of two with one name the last counts, as it does for Kubernetes."""
        return next((entry for entry in reversed(self.entries) if entry.name == name), None)


@dataclass(frozen=True)
class Entry:
    name: str
    key: Node
    node: Node
    after_colon: int
    text: str = field(repr=False)  # The whole input.

    @property
    def spelling(self) -> str:
        """The value as it was written after its colon."""
        return self.text[self.after_colon : self.node.end]


def parse(text: str) -> list[Node]:
    """The root of each document."""
    try:
        return list(_Builder(text).documents())
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
        near = "".join(text.split("\n")[max(0, line - 2) : line])
        if "{{" in near:
            raise _template(line) from None
        if mark and text[: mark.index].rstrip().endswith("}") and text.startswith("{", mark.index):
            raise RefusalError(
                f"Line {line} starts another JSON document, as kubectl -o json prints for several objects.",
                "Use -o yaml instead, or put a line with --- between the documents.",
            ) from None
        # The parser's whole message quotes the line, which may hold a secret.
        problem = getattr(error, "problem", None) or "it holds a character that YAML forbids"
        has_odd_space = "\t" in near or "\N{NO-BREAK SPACE}" in near
        fix = "Use plain spaces there, not tabs or no-break spaces." if has_odd_space else "Correct it."
        raise RefusalError(f"Line {line} is not valid YAML: {problem}.", fix) from None


def _template(line: int) -> RefusalError:
    return RefusalError(f"Line {line} is part of a template that has not been rendered.", RENDER_FIRST)


def _too_deep(line: int) -> RefusalError:
    return RefusalError(f"Line {line} is nested more than {MAX_DEPTH} deep.", "Leave that object out.")


class _Builder:
    def __init__(self, text: str) -> None:
        self._text = text
        self._events = YAML(typ="safe", pure=True).parse(text)
        self._anchors: dict[str, Node] = {}

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(next(self._events), 1)

    def _node(self, event: Any, depth: int) -> Node:
        mark = event.start_mark
        node = Node(None, mark.index, event.end_mark.index, mark.line + 1, mark.column)
        if isinstance(event, events.AliasEvent):
            if not (target := self._anchors.get(event.anchor)):
                raise RefusalError(
                    f"The alias on line {node.line} follows no finished anchor.", "Correct it."
                )
            node.value, node.size, node.depth, node.style = target.value, target.size, target.depth, "alias"
        elif isinstance(event, events.ScalarEvent):
            self._scalar(node, event)
        elif depth <= MAX_DEPTH:
            self._collection(node, event, depth)
        if depth + node.depth > MAX_DEPTH:
            raise _too_deep(node.line)
        if event.anchor and node.style != "alias":
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, node: Node, event: Any) -> None:
        node.value, node.style = event.value, event.style or ""
        if node.style in ("|", ">"):
            node.end = self._text.rfind("\n", 0, node.end)
        elif not node.style and not str(event.tag).endswith("str"):
            is_number = re.fullmatch(r"0|[1-9][0-9]{0,17}", event.value)
            node.value = int(event.value) if is_number else _WORDS.get(event.value.lower(), event.value)

    def _collection(self, node: Node, event: Any, depth: int) -> None:
        children = []
        while not isinstance(inner := next(self._events), events.CollectionEndEvent):
            children.append(self._node(inner, depth + 1))
        node.size += sum(child.size for child in children)
        node.depth = 1 + max((child.depth for child in children), default=-1)
        if node.size > MAX_VALUES:
            cause = f"The aliases from line {node.line} on stand for more than {MAX_VALUES:,} values."
            raise RefusalError(cause, "Leave that object out.")
        if isinstance(event, events.MappingStartEvent):
            self._mapping(node, children)
        else:
            node.items, node.value = children, [child.value for child in children]
        node.style = "flow" if event.flow_style else "block"
        node.end = inner.end_mark.index if event.flow_style else children[-1].end

    def _mapping(self, node: Node, children: list[Node]) -> None:
        node.value = {}
        inherited: dict[str, Any] = {}
        for key, child in zip(children[::2], children[1::2], strict=True):
            if isinstance(key.value, dict | list):
                raise _template(key.line)  # YAML reads {{ x }} as a mapping whose key is a mapping
            colon = _COLON.match(self._text, key.end)
            after_colon = colon.end() if colon else key.end
            if child.start == child.end:
                child.start = child.end = after_colon  # the parser puts an empty value at the next token
            # Files that were joined may have a byte order mark in the middle, before a key.
            name = str(key.value).removeprefix("\ufeff")
            node.entries.append(Entry(name, key, child, after_colon, self._text))
            if name != "<<":
                node.value[name] = child.value
                continue
            for merged in child.value if isinstance(child.value, list) else [child.value]:
                inherited = (merged if isinstance(merged, dict) else {}) | inherited
        node.value = inherited | node.value
