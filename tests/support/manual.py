"""Reads parts of the manual, for the tests that compare it with the code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def section(heading, page="reference.md"):
    """Return the text under a heading, with its subsections."""
    text = (ROOT / "docs" / page).read_text()
    start = re.search(rf"^(#+) {re.escape(heading)}\n", text, re.MULTILINE)
    assert start, f"{page} has no heading {heading!r}"
    return re.split(rf"^#{{1,{len(start[1])}}} ", text[start.end() :], flags=re.MULTILINE)[0]


def names_in(heading, page="reference.md"):
    """Return the names in the first column of a section's own table, sorted."""
    own_text = section(heading, page).partition("\n#")[0]
    cells = re.findall(r"^\| (`.*?) \|", own_text, re.MULTILINE)
    return sorted(re.findall(r"`([^` ]+)[^`]*`", " ".join(cells)))


def metrics_in(heading):
    """Return the metrics that a section of the reference names, each with its labels."""
    found = re.findall(r"`(drain_agent_\w+)(?:\{(.*?)\})?`", section(heading))
    return {name: set(re.findall(r"\w+", labels)) for name, labels in found}
