"""Edits that each leave a comment, from which `undo` restores the original to the character.

    port "drain" {} # added by drain-agent           this attribute or block is new
    port = "drain_http" /* drain-agent: was "http" */    this value replaced another
    args = ["new", /* drain-agent: up to here */ "old"]  what stands before the comment is new
    env { # drain-agent: was {}                       this block stood on one line
    # drain-agent: moved |  check_restart {           this line was here, and a copy is elsewhere

Users' files hold these comments, so a later version must go on reading them.
"""

import bisect
import re
from collections import defaultdict

from agent.inject.edits import Edit, apply
from agent.inject.nomad.hcl import Attribute, Block, File, Span, parse
from agent.inject.refusal import RefusalError

ADDED = "# added by drain-agent"
UP_TO_HERE = "/* drain-agent: up to here */"
_WAS = re.compile(r"/\* drain-agent: was (.*) \*/", re.DOTALL)
_WAS_ONE_LINE = re.compile(r"# drain-agent: was \{(.*)\}\s*")
_MOVED = "# drain-agent: moved |"
_ITS_ATTRIBUTE = "..."
INDENT = "  "


class Editor:
    def __init__(self, file: File) -> None:
        self._text = file.text
        self._edits: list[Edit] = []
        self._additions: dict[Block, list[str]] = defaultdict(list)

    def add(self, parent: Block, lines: list[str]) -> None:
        """Put one attribute or block at the end of `parent`. A task gets a blank line before it."""
        gap = [""] if lines[0].startswith('task "') else []
        self._additions[parent] += [*gap, f"{lines[0]} {ADDED}", *lines[1:]]

    def set(self, block: Block, name: str, value: str) -> None:
        if not (attribute := block.attribute(name)):
            self.add(block, [f"{name} = {value}"])
        elif (old := attribute.value).text != value:
            _refuse_unmarkable(attribute, ends_a_comment="*/" in old.text)
            self._edits.append(Edit(old.start, old.end, f"{value} /* drain-agent: was {old.text} */"))

    def prepend(self, block: Block, name: str, values: list[str]) -> None:
        """Put values at the front of a list."""
        joined = ", ".join(values)
        if not (attribute := block.attribute(name)):
            self.add(block, [f"{name} = [{joined}]"])
        elif re.fullmatch(r"\[(?!\s*for\s).*\]", attribute.value.text, re.DOTALL):
            self._insert(attribute.value.start + 1, f"{joined}, {UP_TO_HERE} ", attribute)
        else:
            self.wrap(attribute, "concat", f"[{joined}]")

    def wrap(self, attribute: Attribute, function: str, first_argument: str) -> None:
        self._insert(attribute.value.start, f"{function}({first_argument}, {UP_TO_HERE} ", attribute)
        self._edits.append(Edit(attribute.end, attribute.end, ")"))

    def comment_out(self, block: Block) -> None:
        start, end = _line_start(self._text, block.start), self._text.index("\n", block.end)
        margin, rest = self._text[start : block.start], self._text[block.end : end].strip()
        if margin.strip() or (rest and not rest.startswith(("#", "//"))):
            raise RefusalError(
                f"Line {block.line}: the {block.kind} block must move, and shares a line with other text.",
                "Give it lines of its own.",
            )
        lines = self._text[start:end].split("\n")
        self._edits.append(Edit(start, end, "\n".join(margin + _MOVED + line for line in lines)))

    def result(self) -> str:
        additions = [edit for block, lines in self._additions.items() for edit in self._append(block, lines)]
        return apply(self._text, self._edits + additions)

    def _insert(self, position: int, text: str, attribute: Attribute) -> None:
        _refuse_unmarkable(attribute, ends_a_comment=False)
        at_line_end = self._text[position] == "\n"
        self._edits.append(Edit(position, position, text.rstrip() if at_line_end else text))

    def _append(self, block: Block, lines: list[str]) -> list[Edit]:
        outer, closing = _indent_at(self._text, block.start), block.inside.end
        last_line = _line_start(self._text, closing)
        is_open = not self._text[last_line:closing].strip()
        inner = _indent_at(self._text, block.items[0].start) if is_open and block.items else ""
        step = inner.removeprefix(outer) or ("\t" if "\t" in outer else INDENT)
        body = "".join(_indented(line, outer + step, step) + "\n" for line in lines)
        if is_open:
            return [Edit(last_line, last_line, body)]
        before, after = block.inside.text, ""
        if block.items:
            before = self._text[block.inside.start : block.items[0].start]
            after = self._text[block.items[0].end : closing]
        if len(block.items) > 1 or "\n" in before + after or _ITS_ATTRIBUTE in before:
            raise RefusalError(
                f"Line {block.line}: this block's closing brace shares its line.",
                "Give it a line of its own.",
            )
        if not block.items:
            return [Edit(block.inside.start, closing, f" # drain-agent: was {{{before}}}\n{body}{outer}")]
        mark = f" # drain-agent: was {{{before}{_ITS_ATTRIBUTE}{after}}}\n{outer}{step}"
        return [
            Edit(block.inside.start, block.items[0].start, mark),
            Edit(block.items[0].end, closing, f"\n{body}{outer}"),
        ]


def undo(file: File) -> str:
    """Return the text without the marked changes. A block can be closed up only after its additions go."""
    text = file.text
    edits = _Undoing(file).within(file.root)
    if not edits:
        return text
    file = parse(apply(text, edits))
    undoing = _Undoing(file)
    blocks = (item for item in file.root.walk() if isinstance(item, Block))
    edits = [edit for block in blocks for edit in undoing.close_up(block)]
    for mark in file.marks:
        if mark.text.startswith(_MOVED):
            edits.append(Edit(_line_start(file.text, mark.start), mark.start + len(_MOVED)))
    return apply(file.text, edits)


class _Undoing:
    def __init__(self, file: File) -> None:
        self._text, self._comments = file.text, file.marks

    def within(self, block: Block) -> list[Edit]:
        edits = []
        for item in block.items:
            if self._is_added(item):
                edits += self._take_back(item)
            else:
                edits += self.within(item) if isinstance(item, Block) else self._restore(item)
        return edits

    def close_up(self, block: Block) -> list[Edit]:
        mark = self._comment_after(block.inside.start)
        if not mark or not (was := _WAS_ONE_LINE.fullmatch(mark.text)):
            return []
        before, has_attribute, after = was[1].partition(_ITS_ATTRIBUTE)
        content = self._text[mark.end : block.inside.end].strip()
        own = [self._text[item.start : item.end] for item in block.items if isinstance(item, Attribute)]
        if content != (own[0] if has_attribute and own else ""):
            return [Edit(block.inside.start, mark.end)]  # The user has added to it since, so it stays open.
        return [Edit(block.inside.start, block.inside.end, before + content + after)]

    def _comments_from(self, position: int, end: int) -> list[Span]:
        first, last = (
            bisect.bisect_left(self._comments, at, key=lambda c: c.start) for at in (position, end)
        )
        return self._comments[first:last]

    def _comment_after(self, position: int) -> Span | None:
        """Return the comment that comes next on the same line, with only blanks before it."""
        found = self._comments_from(position, self._text.find("\n", position))
        return found[0] if found and not self._text[position : found[0].start].strip() else None

    def _is_added(self, item: Block | Attribute) -> bool:
        places = [item.end, item.inside.start] if isinstance(item, Block) else [item.end]
        return any(mark and mark.text.rstrip() == ADDED for mark in map(self._comment_after, places))

    def _take_back(self, item: Block | Attribute) -> list[Edit]:
        """An added network holds only ports. If the user has put more in it, such as a mode, that stays."""
        if isinstance(item, Block) and item.kind == "network":
            ports, mark = item.blocks("port"), self._comment_after(item.inside.start)
            if mark and len(ports) < len(item.items):
                return [Edit(item.inside.start, mark.end), *map(self._remove, ports)]
        return [self._remove(item)]

    def _remove(self, item: Block | Attribute) -> Edit:
        start = _line_start(self._text, item.start)
        if isinstance(item, Block) and item.kind == "task" and self._text.endswith("\n\n", 0, start):
            start -= 1
        return Edit(start, self._text.index("\n", item.end) + 1)

    def _restore(self, attribute: Attribute) -> list[Edit]:
        value = attribute.value
        if (mark := self._comment_after(value.end)) and (was := _WAS.fullmatch(mark.text)):
            return [Edit(value.start, mark.end, was[1])]
        for mark in self._comments_from(value.start, value.end):
            if mark.text == UP_TO_HERE:
                end = mark.end + (self._text[mark.end] == " ")
                if value.text.startswith("["):
                    return [Edit(value.start + 1, end)]
                return [Edit(value.start, end), Edit(value.end - 1, value.end)]
        return []


def _refuse_unmarkable(attribute: Attribute, ends_a_comment: bool) -> None:
    if ends_a_comment or attribute.value.text.startswith("<<"):
        raise RefusalError(
            f"Line {attribute.line}: {attribute.name} must change, and a comment could not keep its value.",
            "Move the value into a `locals` block.",
        )


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _indent_at(text: str, position: int) -> str:
    line = text[_line_start(text, position) : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indented(line: str, margin: str, step: str) -> str:
    """Indent one of our lines in the file's own style."""
    bare = line.lstrip(" ")
    return line and margin + step * ((len(line) - len(bare)) // len(INDENT)) + bare
