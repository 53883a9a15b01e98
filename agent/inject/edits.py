"""Changes to a text by position, so that every other character stays as it was."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Edit:
    """Replaces the characters from `start` up to `end`. With `start == end` it inserts."""

    start: int
    end: int
    text: str = ""


@dataclass(frozen=True)
class Result:
    """The changed text, and sentences for the user on what changed and why."""

    text: str
    notes: list[str] = field(default_factory=list)


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Positions count characters of the original text. Insertions at one position keep their order."""
    pieces, position = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if edit.start < position:
            raise ValueError(f"two edits overlap at character {edit.start}")
        pieces += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join([*pieces, text[position:]])
