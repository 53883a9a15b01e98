"""Counts what one redeploy lost, from the lines that its client and its servers printed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

INSTANCES = ("old", "new")


@dataclass(frozen=True)
class Losses:
    # Why each piece of work failed, by its id.
    failed: dict[str, str]
    # The ids of the work that ran more than once.
    repeated: frozenset[str]
    # How many workers never heard from the new instance.
    stranded: int

    @property
    def counts(self) -> dict[str, int]:
        return {"failed": len(self.failed), "repeated": len(self.repeated), "stranded": self.stranded}

    def __bool__(self) -> bool:
        return any(self.counts.values())

    def __str__(self) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in self.counts.items() if count) or "0"


def workers_on(instance: str, client_output: str) -> set[str]:
    return {_worker(piece) for word, piece, rest in _lines(client_output) if (word, rest) == ("ok", instance)}


def failures(client_output: str) -> dict[str, str]:
    """Return why each piece failed. An answer that names no instance was cut short, so it counts too."""
    return {
        piece: rest if word == "failed" else f"the answer was {rest!r}"
        for word, piece, rest in _lines(client_output)
        if word == "failed" or (word == "ok" and rest not in INSTANCES)
    }


def count(workers: int, client_output: str, server_output: str) -> Losses:
    runs = Counter(re.findall(r"^ran (\S+)$", server_output, re.MULTILINE))
    failed = failures(client_output)
    moved = set()
    for word, piece, rest in _lines(client_output):
        if (word, rest) == ("ok", "new"):
            moved.add(_worker(piece))
        # What a worker sent after its move may still have been on its way when the run ended.
        elif word == "sent" and piece not in runs and _worker(piece) not in moved:
            failed[piece] = "it was sent, and no server got it"
    repeated = frozenset(piece for piece, times in runs.items() if times > 1)
    return Losses(failed, repeated, workers - len(moved))


def _lines(output: str) -> Iterator[tuple[str, str, str]]:
    for word, piece, rest in re.findall(r"^(ok|failed|sent) (\d+-\S+)(.*)\n", output, re.MULTILINE):
        yield word, piece, rest.strip()


def _worker(piece: str) -> str:
    return piece.partition("-")[0]
