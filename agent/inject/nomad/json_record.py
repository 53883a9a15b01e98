"""Writes a changed group into a JSON job's text, with the record from which `uninject` restores it.

JSON has no comments, so the record is a list of entries in the meta of the agent's task. Each entry has a
`path` from the group to a value, and says what happened there:

    {"path": [...]}                          this member is new
    {"path": [...], "was": "\\"http\\""}       this value replaced that text
    {"path": [...], "prepended": 2}          the first two members of this list are new

Where an object or a list was missing, null or empty, `ours` also lists the members that `inject` put in, so
that any which the user adds later are kept. A step into a list is an index and the member's name. The name
counts first, so that the record survives a trip through Nomad's API and the user's own edits.

Users' files hold these records, so a later version must go on reading them.
"""

import json
from collections.abc import Iterator
from typing import Any

from agent.inject.edits import Edit
from agent.inject.nomad.json_text import Key, Node

Entry = dict[str, Any]


def differences(old: Node, new: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Entry, list[Edit]]]:
    """Compare an object or a list with what it has become, which has at least the same members."""
    for key, value in _items(new):
        here = (*path, key if isinstance(key, str) else [key, _name(value)])
        before = old.members.get(key)
        ours = {"ours": _steps(value)} if isinstance(value, dict | list) and isinstance(key, str) else {}
        if not before:
            yield {"path": here, **ours}, [old.append(key, value)]
        elif before.value == value:
            continue
        elif _has_same_members(before.value, value):
            yield from differences(before, value, here)
        elif count := _prepended(before.value, value):
            yield {"path": here, "prepended": count}, [before.prepend(each) for each in value[:count]]
        else:
            entry = {"path": here, "was": before.text, **({} if before.value else ours)}
            yield entry, [old.replace(key, value)]


def undo(group: Node, record: list[Entry]) -> list[Edit]:
    edits = []
    removals: dict[int, tuple[Node, set[Key]]] = {}

    def remove(container: Node, keys: set[Key]) -> None:
        removals.setdefault(container.start, (container, set()))[1].update(keys)

    for entry in record:
        *steps, last = entry["path"]
        parent: Node | None = group
        for step in steps:
            parent = parent and parent.members.get(_key(parent, step))
        is_new = "was" not in entry and "prepended" not in entry
        key = _key(parent, last, is_new) if parent else -1
        if not parent or not (node := parent.members.get(key)):
            continue  # The user has taken it out since.
        ours = {_key(node, step, is_new=True) for step in entry.get("ours", ())}
        if "prepended" in entry:
            remove(node, set(range(entry["prepended"])))
        elif "ours" in entry and node.members.keys() - ours:
            remove(node, ours)
        elif is_new:
            remove(parent, {key})
        else:
            json.loads(entry["was"])  # A damaged record must not make a damaged job.
            edits.append(Edit(node.start, node.end, entry["was"]))
    return edits + [edit for node, keys in removals.values() if node.members for edit in node.remove(keys)]


def _items(value: Any) -> list[tuple[Key, Any]]:
    return list(value.items() if isinstance(value, dict) else enumerate(value))


def _steps(value: Any) -> list[Any]:
    return [key if isinstance(key, str) else [key, _name(member)] for key, member in _items(value)]


def _name(value: Any) -> Any:
    members = value.items() if isinstance(value, dict) else ()
    return next((member for key, member in members if key.lower() in ("name", "label")), None)


def _has_same_members(old: Any, new: Any) -> bool:
    if not old or type(old) is not type(new):
        return False
    if isinstance(old, dict):
        return all(key in new for key in old)
    is_of_objects = isinstance(old, list) and all(isinstance(member, dict) for member in old)
    return is_of_objects and _steps(new)[: len(old)] == _steps(old)


def _prepended(old: Any, new: Any) -> int:
    are_lists = isinstance(old, list) and isinstance(new, list)
    return len(new) - len(old) if are_lists and old and new[-len(old) :] == old else 0


def _key(container: Node, step: Any, is_new: bool = False) -> Key:
    """Return the key of the member that a step names, or -1. What `inject` added has kept its name."""
    if isinstance(step, str):
        return next((key for key in container.members if str(key).lower() == step.lower()), -1)
    index, name = step
    named = [key for key, member in container.members.items() if name and _name(member.value) == name]
    if named and index not in named:
        return named[0]
    return -1 if is_new and name and not named else int(index)
