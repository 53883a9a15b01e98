"""Why a connection counts as `unsure` in a drain's report."""

from typing import NamedTuple


class Doubt(NamedTuple):
    """Both fields are fixed texts for the log. Neither may hold anything that a client sent."""

    kind: str  # the kind of connection that was ended on a guess
    fix: str  # the setting that would settle the guess
