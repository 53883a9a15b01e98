"""A job and the changes to it, as values that are the same for HCL and for JSON.

A reader turns a file into a tree of stanzas, which have the names that they have in HCL. The rest of this
package looks only at that tree, and lists changes. The file's writer then makes them, and leaves a record
from which `uninject` restores the file.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

AGENT_TASK = "drain-agent"


@dataclass(frozen=True)
class Expression:
    """A value as it is written in HCL."""

    text: str
    value: Any  # what it is if every variable has its default, or None if only Nomad can work it out
    variables: frozenset[str] = frozenset()  # those that `-var` could change


Value = str | int | bool | Expression | Sequence["Value"]


@dataclass(eq=False)
class Stanza:
    """A block of a job. Durations are text, such as "30s"."""

    kind: str
    label: str = ""
    attributes: Mapping[str, Value] = field(default_factory=dict)
    children: list["Stanza"] = field(default_factory=list)
    source: str = ""  # for searching; the readers fill it in for groups, tasks, services and templates
    origin: Any = None  # where the reader found it, for the writer

    def __contains__(self, name: str) -> bool:
        return name in self.attributes

    def all(self, kind: str) -> list["Stanza"]:
        return [child for child in self.children if child.kind == kind]

    def first(self, *kinds: str) -> "Stanza | None":
        """Return the first child of the first kind, its first child of the second kind, and so on."""
        found = self
        for kind in kinds:
            if not (candidates := found.all(kind)):
                return None
            found = candidates[0]
        return found

    def walk(self) -> Iterator["Stanza"]:
        for child in self.children:
            yield child
            yield from child.walk()

    def value(self, name: str) -> Any:
        """Return None if the attribute is missing, or if only Nomad can work it out."""
        found = self.attributes.get(name)
        return found.value if isinstance(found, Expression) else found

    def text(self, name: str, default: str | None = None) -> str | None:
        """Return a string, number or boolean as text, and `default` if the attribute is missing."""
        return as_text(self.value(name)) if name in self else default

    def variables(self, name: str) -> frozenset[str]:
        found = self.attributes.get(name)
        return found.variables if isinstance(found, Expression) else frozenset()

    def mapping(self, kind: str) -> dict[str, str | None]:
        """Return a map such as `env`, which HCL allows as a block and as an attribute."""
        if child := self.first(kind):
            return {name: child.text(name) for name in child.attributes}
        found = self.value(kind)
        if isinstance(found, list) and found:  # Nomad's JSON holds a driver's block as a list of one map.
            found = found[0]
        return {name: as_text(value) for name, value in found.items()} if isinstance(found, dict) else {}


def as_text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int) else None


@dataclass(frozen=True)
class Add:
    """Put a new stanza, or a copy of one that was read, at the end of `parent`."""

    parent: Stanza
    stanza: Stanza


@dataclass(frozen=True)
class Remove:
    parent: Stanza
    stanza: Stanza


@dataclass(frozen=True)
class Set:
    stanza: Stanza
    name: str
    value: Value


@dataclass(frozen=True)
class Prepend:
    """Put values at the front of a list."""

    stanza: Stanza
    name: str
    values: Sequence[Value]


@dataclass(frozen=True)
class Merge:
    """Add entries to a map such as `env`. An entry that is there already stays as it is."""

    stanza: Stanza
    kind: str
    values: Mapping[str, Value]


Change = Add | Remove | Set | Prepend | Merge


class JobFile(Protocol):
    """A job in one of the two formats."""

    def __init__(self, text: str) -> None: ...

    @property
    def jobs(self) -> list[Stanza]: ...

    @property
    def text(self) -> str: ...

    def changed(self, changes: Sequence[Change]) -> Self: ...

    def restored(self) -> Self:
        """Return the file without what `inject` has changed in it."""
