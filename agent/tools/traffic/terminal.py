"""Progress and summaries, for a terminal or a log."""

import asyncio
import contextlib
import os
import textwrap
from collections.abc import Sequence
from typing import TextIO

from agent.base.printable import encodable
from agent.tools.traffic.result import Failures, Result, TargetResult
from agent.tools.traffic.tally import Tally

WIDTH = 100
REFRESH = 0.25
PLAIN_LINE_EVERY = 5.0
CLEAR_LINE = "\r\x1b[K"
RED, GREEN = 31, 32


def say(stream: TextIO, text: str) -> None:
    """Write text, even if the reader has gone, as `tee` has after Ctrl-C. The result files still follow."""
    try:
        stream.write(encodable(text, stream))
        stream.flush()
    except OSError:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def is_live(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, good: bool, stream: TextIO) -> str:
    if not is_live(stream) or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[1;{GREEN if good else RED}m{text}\x1b[0m"


class Progress:
    """One line that rewrites itself on a terminal, and a plain line now and then elsewhere."""

    def __init__(self, tally: Tally, stream: TextIO) -> None:
        self._tally, self._stream = tally, stream
        self._clear = CLEAR_LINE if is_live(stream) else ""
        self._announced: set[tuple[int, str]] = set()

    def note(self, text: str) -> None:
        say(self._stream, f"{self._clear}{self._tally.elapsed():6.1f}s  {text}\n")

    async def show(self) -> None:
        """Show the progress until this is cancelled."""
        next_line = 1.0
        try:
            while True:
                await asyncio.sleep(REFRESH)
                self._announce_new_causes()
                counts = self._tally.counts
                line = f"{counts.ok:,} ok, {counts.failed:,} failed, {counts.reconnects:,} reconnects"
                if self._clear:
                    line = f"{self._tally.elapsed():6.1f}s  {line}"[: self._columns() - 1]
                    say(self._stream, self._clear + paint(line, not counts.failed, self._stream))
                elif self._tally.elapsed() >= next_line:
                    next_line = self._tally.elapsed() + PLAIN_LINE_EVERY
                    self.note(line)
        finally:
            say(self._stream, self._clear)

    def _announce_new_causes(self) -> None:
        for index, each in enumerate(self._tally.targets):
            for group in each.failures.values():
                if (index, group.cause) not in self._announced:
                    self._announced.add((index, group.cause))
                    self.note(f"{group.title}: {each.target.label}")

    def _columns(self) -> int:
        with contextlib.suppress(OSError):
            return os.get_terminal_size(self._stream.fileno()).columns or WIDTH
        return WIDTH


def summary(result: Result, stream: TextIO) -> str:
    rows = [["", "ok", "failed", "moves", "reconnects", "p50 ms", "p99 ms"]]
    for target in result.targets:
        counts, latency = target.counts, target.latency_ms
        figures = [f"{count:,}" for count in (counts.ok, counts.failed, counts.moves, counts.reconnects)]
        rows.append([target.url, *figures, *(f"{latency[p]:g}" if latency else "-" for p in ("p50", "p99"))])
    parts = [table(rows)]
    parts += [_explanation(target, group) for target in result.targets for group in target.failures]
    parts += [textwrap.fill(text, WIDTH) for text in caveats(result)]
    word = paint("PASSED" if result.passed else "FAILED", result.passed, stream)
    parts.append(f"{word}: {result.verdict} in {result.duration_seconds:.1f} s")
    return "\n" + "\n\n".join(parts) + "\n"


def caveats(result: Result) -> list[str]:
    """Return the facts that weaken a verdict without overturning it."""
    texts = []
    if unanswered := sum(target.unanswered for target in result.targets):
        texts.append(f"Not counted: {unanswered:,} still unanswered after more than 1 s when the run ended.")
    if result.passed and not result.counts.reconnects:
        texts.append("No connection moved: either nothing was redeployed, or a proxy on the way hid it.")
    return texts


def when(group: Failures) -> str:
    first, last = f"{group.first_seconds:.1f} s", f"{group.last_seconds:.1f} s"
    return f"at {first}" if first == last else f"from {first} to {last}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Lay out a table, with the first column aligned to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def _explanation(target: TargetResult, group: Failures) -> str:
    lines = [f"{group.count:,} x {group.title}, {when(group)}, on {target.url}"]
    seen = [("Seen", detail) for detail in group.details]
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent=" " * 10, break_on_hyphens=False)
    for label, text in [*seen, ("Likely", group.likely), ("Fix", group.cure)]:
        lines.append(wrapper.fill(f"  {label}:".ljust(10) + text))
    return "\n".join(lines)
