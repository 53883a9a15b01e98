"""Parses HCL into blocks and attributes that know their positions in the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_hcl
from tree_sitter import Language, Node, Parser

from agent.inject.refusal import RefusalError

MAX_CHARACTERS = 2 * 1024 * 1024
MAX_DEPTH = 64
MARK = "drain-agent"
_RENDER_FIRST = (
    "Render it first, as with `nomad-pack render`, `levant render` or Terraform, and pass the result."
)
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

    def attribute(self, name: str) -> Attribute | None:
        return next((item for item in self.items if isinstance(item, Attribute) and item.name == name), None)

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


def parse(text: str) -> File:
    if len(text) > MAX_CHARACTERS:
        raise RefusalError("The job is larger than 2 MiB.", "Load long templates with file().")
    refuse_deep_nesting(text)
    # With one byte for each character, the parser's positions are positions in the text.
    # The escapes go too, since the parser misreads one that follows another $ or %.
    stand_in = re.sub(r"[^\x00-\x7f]", "x", text).replace("$${", "xxx").replace("%%{", "xxx").encode()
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
    """Refuse Levant's and Nomad Pack's actions, which are valid HCL when they stand inside quotes."""
    for item in block.items:
        if isinstance(item, Block) and item.kind != "template":
            _refuse_action(item.label, item.line)
            if "${" in item.label:  # HCL has no variables in a label, so Terraform was meant to fill it in.
                raise _unrendered(item.line)
            refuse_unrendered(item)
        elif isinstance(item, Attribute) and not item.value.text.startswith("<<"):
            _refuse_action(item.value.text, item.line)


def _refuse_action(text: str, line: int) -> None:
    # Only square brackets count here: Docker's log tags and Traefik's rules have {{ .Name }} of their own.
    if any(action[1] == "[[" for action in _TEMPLATE_ACTION.finditer(text)):
        raise _unrendered(line)


def _unrendered(line: int) -> RefusalError:
    return RefusalError(f"Line {line} is part of a template that is not rendered.", _RENDER_FIRST)


def refuse_deep_nesting(text: str) -> None:
    depth = 0
    for bracket in re.finditer(r"[][{}()]", text):
        depth = depth + 1 if bracket[0] in "[{(" else max(depth - 1, 0)
        if depth > MAX_DEPTH:
            raise _too_deep(text.count("\n", 0, bracket.start()) + 1)


def _too_deep(line: int) -> RefusalError:
    return RefusalError(
        f"Line {line} is nested more than {MAX_DEPTH} deep.", "Load deeply nested data with file()."
    )


def _unreadable(text: str, broken: Node) -> RefusalError:
    line_start = text.rfind("\n", 0, broken.start_byte) + 1
    line = text.count("\n", 0, line_start) + 1
    if action := _TEMPLATE_ACTION.search(text, line_start, text.find("\n", broken.end_byte) + 1 or len(text)):
        line = text.count("\n", 0, action.start()) + 1
        cause = f"The job is not valid HCL, and line {line} looks like a template that is not rendered."
        return RefusalError(cause, _RENDER_FIRST)
    return RefusalError(
        f"The job is not valid HCL from line {line} on.",
        "Correct what `nomad job validate` reports, or else inject what `nomad job run -output` prints.",
    )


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
