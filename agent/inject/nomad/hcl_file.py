"""The reader and the writer for jobs in HCL."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

from agent.inject.nomad import hcl, marks
from agent.inject.nomad.hcl_values import Scope, written, written_map
from agent.inject.nomad.job import Add, Change, Merge, Prepend, Remove, Set, Stanza


class HclFile:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _syntax(self) -> hcl.File:
        return hcl.parse(self.text)

    @cached_property
    def jobs(self) -> list[Stanza]:
        hcl.refuse_unrendered(self._syntax.root)
        scope = Scope(self._syntax.root)
        return [_read(block, scope) for block in self._syntax.root.blocks("job")]

    def changed(self, changes: Sequence[Change]) -> Self:
        editor = marks.Editor(self._syntax)
        for change in changes:
            match change:
                case Add(parent, stanza):
                    editor.add(parent.origin, _lines(stanza))
                case Remove(_, stanza):
                    editor.comment_out(stanza.origin)
                case Set(stanza, name, value):
                    editor.set(stanza.origin, name, written(value))
                case Prepend(stanza, name, values):
                    editor.prepend(stanza.origin, name, [written(value) for value in values])
                case Merge():
                    _merge(editor, change)
        return type(self)(editor.result()) if changes else self

    def restored(self) -> Self:
        text = marks.undo(self._syntax)
        return self if text == self.text else type(self)(text)


def _read(block: hcl.Block, scope: Scope) -> Stanza:
    attributes = {
        item.name: scope.evaluate(item.value.text) for item in block.items if isinstance(item, hcl.Attribute)
    }
    children = [_read(item, scope) for item in block.items if isinstance(item, hcl.Block)]
    return Stanza(block.kind, block.label, attributes, children, block.inside.text, block)


def _merge(editor: marks.Editor, merge: Merge) -> None:
    if attribute := merge.stanza.origin.attribute(merge.kind):
        editor.wrap(attribute, "merge", written_map(merge.values))
    elif block := merge.stanza.first(merge.kind):
        for name, value in merge.values.items():
            if name not in block:
                editor.set(block.origin, name, written(value))
    else:
        editor.add(merge.stanza.origin, _lines(Stanza(merge.kind, "", merge.values)))


def _lines(stanza: Stanza) -> list[str]:
    """Lay a block out as `nomad fmt` does."""
    head = f"{stanza.kind} {written(stanza.label)}" if stanza.label else stanza.kind
    width = max(map(len, stanza.attributes), default=0)
    lines = [f"{name:{width}} = {written(value)}" for name, value in stanza.attributes.items()]
    if len(lines) == 1 and not stanza.children and "\n" not in lines[0]:
        return [f"{head} {{ {lines[0]} }}"]
    lines += [line for child in stanza.children for line in _lines(child)]
    return [f"{head} {{", *(marks.INDENT + line for line in lines), "}"] if lines else [f"{head} {{}}"]
