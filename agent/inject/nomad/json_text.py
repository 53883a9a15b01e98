"""Finds values in the text of a JSON document, and edits them so that the rest of the text stays the same."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agent.inject.edits import Edit

Key = str | int
_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:]*")


@dataclass
class Node:
    """One value in a document that is known to be valid."""

    document: str
    lead: int  # where its name starts if it is a member of an object, and otherwise the same as `start`
    start: int
    end: int
    value: Any

    @classmethod
    def at(cls, document: str, position: int, *, has_name: bool = False) -> "Node":
        lead = start = _skip(document, position)
        if has_name:
            start = _skip(document, _DECODER.raw_decode(document, lead)[1])
        value, end = _DECODER.raw_decode(document, start)
        return cls(document, lead, start, end, value)

    @property
    def text(self) -> str:
        return self.document[self.start : self.end]

    @cached_property
    def members(self) -> dict[Key, "Node"]:
        found: dict[Key, Node] = {}
        position, is_object = self.start + 1, isinstance(self.value, dict)
        for key in (
            self.value if is_object else range(len(self.value)) if isinstance(self.value, list) else ()
        ):
            found[key] = Node.at(self.document, position, has_name=is_object)
            position = found[key].end
        return found

    def replace(self, key: Key, value: Any) -> Edit:
        member = self.members[key]
        return Edit(member.start, member.end, self._written(value))

    def append(self, key: Key, value: Any) -> Edit:
        """The object or the array must have a member already. So it must for `prepend`."""
        end = next(reversed(self.members.values())).end
        name = f"{json.dumps(key)}: " if isinstance(key, str) else ""
        return Edit(end, end, f",{self._gap}{name}{self._written(value)}")

    def prepend(self, value: Any) -> Edit:
        start = self.members[0].start
        return Edit(start, start, f"{self._written(value)},{self._gap}")

    def remove(self, keys: Collection[Key]) -> list[Edit]:
        """Remove these members, each with one comma."""
        members = list(self.members.items())
        first_kept = next((index for index, (key, _) in enumerate(members) if key not in keys), None)
        if first_kept is None:
            return [Edit(self.start + 1, self.end - 1)]
        edits = [Edit(members[0][1].lead, members[first_kept][1].lead)] if first_kept else []
        for index in range(first_kept + 1, len(members)):
            if members[index][0] in keys:
                edits.append(Edit(members[index - 1][1].end, members[index][1].end))
        return edits

    @cached_property
    def _gap(self) -> str:
        """The line break and the indentation before each member, or a space if they share a line."""
        gap = self.document[self.start + 1 : next(iter(self.members.values())).lead]
        return gap[gap.rfind("\n") :] if "\n" in gap else " "

    def _written(self, value: Any) -> str:
        if self._gap == " ":
            return json.dumps(value, ensure_ascii=False)
        outer = self.document[next(reversed(self.members.values())).end : self.end - 1]
        step = self._gap.removeprefix(outer).lstrip("\n") or "  "
        return json.dumps(value, ensure_ascii=False, indent=step).replace("\n", self._gap)


def _skip(document: str, position: int) -> int:
    found = _BETWEEN.match(document, position)
    return found.end() if found else position
