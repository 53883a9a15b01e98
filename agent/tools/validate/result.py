"""One line of what `validate` prints."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Result:
    mark: Literal["ok", "?", "warn", "FAIL"]
    subject: str
    detail: str
    fix: str = ""
