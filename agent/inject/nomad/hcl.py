"""A job file as blocks and attributes that know where they stand in the text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_hcl
from tree_sitter import Language, Node, Parser

from agent.inject.refusal import RefusalError

MAX_CHARACTERS = 1024 * 1024
MAX_DEPTH = 64
MARK = "drain-agent"
_RENDER_FIRST = "Render it first, as with `nomad-pack render` or `levant render`, and pass the result."
_TEMPLATE_ACTION = re.compile(r"(\[\[|\{\{)-? *(\.\w|(var|template|if|range|with) )")


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Attribute:
    name: str
    start: int
    value: Span
    line: int

    @property
    def end(self) -> int:
        return self.value.end

    @property
    def literal(self) -> str | None:
        """The value, if it is a plain string, number or boolean."""
        if re.fullmatch(r"\d{1,18}|true|false", text := self.value.text):
            return text
        plain = re.fullmatch(r'"([^"\\]*)"', text)
        return plain[1] if plain and "${" not in text and "%{" not in text else None


@dataclass(eq=False)
class Block:
    kind: str
    label: str
    start: int
    inside: Span  # between the braces
    line: int
    items: list["Block | Attribute"] = field(default_factory=list)

    @property
    def end(self) -> int:
        return self.inside.end + 1

    def blocks(self, kind: str) -> list["Block"]:
        return [item for item in self.items if isinstance(item, Block) and item.kind == kind]

    def block(self, *kinds: str) -> "Block | None":
        """The first block of the first kind, the first of the second kind within that, and so on."""
        found = self
        for kind in kinds:
            if not (candidates := found.blocks(kind)):
                return None
            found = candidates[0]
        return found

    def attribute(self, name: str) -> Attribute | None:
        return next((item for item in self.items if isinstance(item, Attribute) and item.name == name), None)

    def literal(self, name: str) -> str | None:
        """None if the attribute is missing or computed."""
        attribute = self.attribute(name)
        return attribute.literal if attribute else None

    def required_literal(self, name: str, default: str = "") -> str:
        """For a value that the wiring depends on, where a guess could send traffic to the wrong place."""
        if not (attribute := self.attribute(name)):
            return default
        if attribute.literal is None:
            raise RefusalError(
                f"Line {attribute.line}: {self.kind}'s {name} is computed, and the wiring depends on it.",
                "Write its value out.",
            )
        return attribute.literal

    def walk(self) -> Iterator["Block | Attribute"]:
        for item in self.items:
            yield item
            if isinstance(item, Block):
                yield from item.walk()


@dataclass(frozen=True)
class File:
    text: str
    root: Block
    marks: list[Span]  # the comments that hold MARK, in order

    def expected(self, attribute: Attribute) -> str | None:
        """Its literal value, or the default of the variable or the local that it names."""
        source: Attribute | None = attribute
        scope, _, name = attribute.value.text.partition(".")
        if scope == "var":
            found = [each.attribute("default") for each in self.root.blocks("variable") if each.label == name]
            found += [each.attribute(name) for each in self.root.blocks("variables")]
            source = next(filter(None, found), None)
        elif scope == "local":
            source = next(filter(None, (each.attribute(name) for each in self.root.blocks("locals"))), None)
        return source.literal if source else None


def quoted(value: str) -> str:
    """An HCL string. Only a plain `${name}` stays live, for Nomad to fill in."""
    text = json.dumps(value, ensure_ascii=False).replace("%{", "%%{")
    return re.sub(r"\$\{(?![A-Za-z_][\w.-]*\})", "$${", text)


def parse(text: str) -> File:
    _refuse_excess(text)
    # With one byte for each character, the parser's positions are positions in the text.
    stand_in = re.sub(r"[^\x00-\x7f]", "x", text).encode()
    tree = Parser(Language(tree_sitter_hcl.language())).parse(stand_in)
    if (broken := tree.root_node).has_error:
        while not broken.is_error and (inner := next((n for n in broken.children if n.has_error), None)):
            broken = inner
        raise _unreadable(text, broken)
    root = Block("file", "", 0, Span(0, len(text), text), 1)
    root.items = _items(tree.root_node, text, depth=0)
    # Looking these up is much cheaper than a walk through every expression.
    around = (tree.root_node.descendant_for_byte_range(*at.span()) for at in re.finditer(MARK, text))
    marks = {node.start_byte: _span(node, text) for node in around if node and node.type == "comment"}
    return File(text, root, list(marks.values()))


def refuse_unrendered(block: Block) -> None:
    """Levant's and Nomad Pack's actions are valid HCL when they stand inside quotes."""
    for item in block.items:
        if isinstance(item, Block) and item.kind != "template":
            _refuse_action(item.label, item.line)
            refuse_unrendered(item)
        elif isinstance(item, Attribute) and not item.value.text.startswith("<<"):
            _refuse_action(item.value.text, item.line)


def _refuse_action(text: str, line: int) -> None:
    # Only square brackets count here: Docker's log tags and Traefik's rules have {{ .Name }} of their own.
    if any(action[1] == "[[" for action in _TEMPLATE_ACTION.finditer(text)):
        raise RefusalError(f"Line {line} is part of a template that is not rendered.", _RENDER_FIRST)


def _refuse_excess(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise RefusalError("The job is larger than 1 MiB.", "Load long templates with file().")
    depth = 0
    for bracket in re.finditer(r"[][{}()]", text):
        depth = depth + 1 if bracket[0] in "[{(" else max(depth - 1, 0)
        if depth > MAX_DEPTH:
            raise _too_deep(text.count("\n", 0, bracket.start()) + 1)


def _too_deep(line: int) -> RefusalError:
    return RefusalError(f"Line {line} is nested more than {MAX_DEPTH} deep.", "Simplify the job.")


def _unreadable(text: str, broken: Node) -> RefusalError:
    line_start = text.rfind("\n", 0, broken.start_byte) + 1
    line = text.count("\n", 0, line_start) + 1
    if action := _TEMPLATE_ACTION.search(text, line_start, text.find("\n", broken.end_byte) + 1 or len(text)):
        line = text.count("\n", 0, action.start()) + 1
        cause = f"The job is not valid HCL, and line {line} looks like a template that is not rendered."
        return RefusalError(cause, _RENDER_FIRST)
    return RefusalError(f"The job is not valid HCL from line {line} on.", "`nomad job validate` says why.")


def _span(node: Node, text: str) -> Span:
    return Span(node.start_byte, node.end_byte, text[node.start_byte : node.end_byte])


def _items(parent: Node, text: str, depth: int) -> list[Block | Attribute]:
    items: list[Block | Attribute] = []
    for node in (node for body in parent.children if body.type == "body" for node in body.children):
        parts = [part for part in node.children if part.type != "comment"]
        line = node.start_point[0] + 1
        if node.type == "attribute":
            items.append(Attribute(_span(parts[0], text).text, node.start_byte, _span(parts[-1], text), line))
        elif node.type == "block":
            if depth > MAX_DEPTH:
                raise _too_deep(line)
            opening = next(part for part in parts if part.type == "block_start")
            kind, *labels = (_span(part, text).text.strip('"') for part in parts[: parts.index(opening)])
            first, last = opening.end_byte, parts[-1].start_byte
            block = Block(kind, " ".join(labels), node.start_byte, Span(first, last, text[first:last]), line)
            block.items = _items(node, text, depth + 1)
            items.append(block)
    return items
