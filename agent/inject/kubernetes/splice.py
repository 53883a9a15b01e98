"""The smallest edits that make a node of YAML read as another value.

What is added takes the style of its surroundings, and taking it out again leaves the text as it was.
An alias is never edited, so the caller must check that the result reads as it should.
"""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from agent.inject.edits import Edit
from agent.inject.kubernetes.tree import Entry, Node

_PLAIN = re.compile(r"[A-Za-z/][\w./-]*(:[\w./@-]+)*", re.ASCII)
_NOT_TEXT = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}  # to Kubernetes' YAML 1.1


def edits(text: str, node: Node, value: Any) -> list[Edit]:
    return list(_Splicer(text, node).change(node, value))


def _scalar(value: Any, style: str = "") -> str:
    if isinstance(value, str) and style != '"' and value.isprintable():
        if style == "'" or '"' in value:
            return "'" + value.replace("'", "''") + "'"
        if _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT:
            return value
    return _flow(value)


def _flow(value: Any) -> str:
    """JSON, which is also YAML, so that input in JSON stays JSON."""
    return json.dumps(value, ensure_ascii=False)


def _is_collection(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


class _Splicer:
    def __init__(self, text: str, root: Node) -> None:
        self._text = text
        self._is_json = root.style == "flow" and root.entries[0].key.style == '"'
        self._dash_indent = next(self._dash_indents(root), 2)

    def change(self, node: Node, value: Any) -> Iterator[Edit]:
        if node.value == value or node.style == "alias":
            return
        if node.entries and isinstance(value, dict):
            yield from self._change_mapping(node, value)
        elif node.items and isinstance(value, list):
            yield from self._change_sequence(node, value)
        else:
            yield Edit(node.start, node.end, _scalar(value, '"' if self._is_json else node.style))

    def _change_mapping(self, node: Node, value: dict[str, Any]) -> Iterator[Edit]:
        removed = set()
        for index, entry in enumerate(node.entries):
            if entry.name in value and entry is node.entry(entry.name):
                yield from self._change_entry(node, entry, value)
            elif entry.name not in value and entry.name != "<<":
                removed.add(index)
        added = {name: inner for name, inner in value.items() if name not in node.value}
        spans = [(entry.key.start, entry.node.end) for entry in node.entries]
        yield from self._remove(node, spans, removed)
        if added and node.style == "flow":
            yield Edit(spans[-1][1], spans[-1][1], ", " + _flow(added)[1:-1])
        elif added:
            yield self._insert_lines(self._line_end(node.end), self._block(added), node.entries[0].key.column)

    def _change_entry(self, parent: Node, entry: Entry, fields: dict[str, Any]) -> Iterator[Edit]:
        old, new = entry.node, fields[entry.name]
        if old.value == new or old.style == "alias":
            return
        spelling = getattr(fields, "respelled", {}).get(entry.name)
        if spelling is not None and self._fits(spelling, parent, entry):
            yield Edit(entry.after_colon, old.end, spelling)
        elif self._has_parts_in_common(old, new):
            yield from self.change(old, new)
        elif parent.style == "flow":
            yield Edit(entry.after_colon, old.end, " " + _flow(new))
        elif old.style == "block" and old.entries and isinstance(new, dict) and new:
            first = old.entries[0].key  # comments above it stay
            yield Edit(first.start, old.end, f"\n{' ' * first.column}".join(self._block(new)))
        else:
            written = f"\n{' ' * entry.key.column}".join(self._block({"": new}))
            yield Edit(entry.after_colon, old.end, written.partition(":")[2])

    def _has_parts_in_common(self, old: Node, new: Any) -> bool:
        if isinstance(new, dict):
            return any(entry.name in new for entry in old.entries)
        if isinstance(new, list):
            return bool(old.items and new)
        return isinstance(old.value, str) and isinstance(new, str) and old.style in ("", "'", '"')

    def _fits(self, spelling: str, parent: Node, entry: Entry) -> bool:
        """Whether a value's old spelling is still valid here. A cluster hands back its own layout."""
        first, *rest = spelling.split("\n")
        if self._is_json:
            try:
                json.loads(spelling)
            except ValueError:
                return False
            return True
        if parent.style == "flow":
            return bool(first.strip() and not rest) or first.lstrip().startswith(("{", "["))
        code = [line for line in rest if line.strip() and not line.lstrip().startswith("#")]
        return all(line.startswith(" " * (entry.key.column + 1)) for line in code)

    def _change_sequence(self, node: Node, value: list[Any]) -> Iterator[Edit]:
        spans = [(item.start if node.style == "flow" else self._dash(item), item.end) for item in node.items]
        removed: set[int] = set()
        for old, new in _differences(node.value, value):
            for index, new_index in zip(old, new, strict=False):
                yield from self.change(node.items[index], value[new_index])
            removed.update(old[len(new) :])
            if added := [value[index] for index in new[len(old) :]]:
                yield self._insert_items(node, spans, old.stop, added)
        yield from self._remove(node, spans, removed)

    def _insert_items(self, node: Node, spans: list[tuple[int, int]], index: int, items: list[Any]) -> Edit:
        first = spans[0][0]
        if node.style == "block":
            position = self._line_end(spans[index - 1][1]) if index else self._line_start(first)
            return self._insert_lines(position, self._block(items), first - self._line_start(first))
        if index:
            return Edit(spans[index - 1][1], spans[index - 1][1], ", " + _flow(items)[1:-1])
        return Edit(first, first, _flow(items)[1:-1] + ", ")

    def _remove(self, node: Node, spans: list[tuple[int, int]], removed: set[int]) -> Iterator[Edit]:
        first_kept = next((index for index in range(len(spans)) if index not in removed), 0)
        shares_line = bool(self._text[self._line_start(spans[0][0]) : spans[0][0]].strip())
        for index in sorted(removed):
            start, end = spans[index]
            if index < first_kept and (node.style == "flow" or shares_line):
                yield Edit(start, spans[index + 1][0])
            elif node.style == "flow":
                yield Edit(spans[index - 1][1], end)
            else:
                yield Edit(self._line_start(start), self._line_end(end))

    def _block(self, value: Any) -> list[str]:
        if not _is_collection(value):
            return [_scalar(value)]
        lines = []
        if isinstance(value, list):
            for item in value:
                first, *rest = self._block(item)
                lines += [f"- {first}", *(f"  {line}" for line in rest)]
            return lines
        for name, inner in value.items():
            if _is_collection(inner):
                indent = " " * (self._dash_indent if isinstance(inner, list) else 2)
                lines += [f"{_scalar(name)}:", *(indent + line for line in self._block(inner))]
            else:
                lines.append(f"{_scalar(name)}: {_scalar(inner)}")
        return lines

    def _insert_lines(self, position: int, lines: list[str], column: int) -> Edit:
        return Edit(position, position, "".join(f"{' ' * column}{line}\n" for line in lines))

    def _dash_indents(self, node: Node) -> Iterator[int]:
        """How far each list's dashes stand to the right of its key."""
        for entry in node.entries:
            if entry.node.items and entry.node.style == "block":
                dash = self._dash(entry.node.items[0])
                yield max(0, dash - self._line_start(dash) - entry.key.column)
            yield from self._dash_indents(entry.node)

    def _dash(self, item: Node) -> int:
        start = self._line_start(item.start)
        while start and not self._text[start : item.start].lstrip(" ").startswith("-"):
            start = self._line_start(start - 1)
        return self._text.find("-", start)

    def _line_start(self, position: int) -> int:
        return self._text.rfind("\n", 0, position) + 1

    def _line_end(self, position: int) -> int:
        return self._text.index("\n", position) + 1


def _differences(old: list[Any], new: list[Any]) -> list[tuple[range, range]]:
    """Each run of items that differs, as its indexes in both lists."""
    if len(old) == len(new):
        return [(range(len(old)), range(len(new)))]
    before, after = ([json.dumps(item, sort_keys=True) for item in each] for each in (old, new))
    matcher = SequenceMatcher(None, before, after)
    return [(range(a, b), range(c, d)) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]
