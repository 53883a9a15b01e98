"""The input as the injectors see it, and the way back to how it was saved.

An injector gets text with no byte order mark, whose every line ends in a line feed, the last one too.
"""

import difflib
import re
import sys
from dataclasses import dataclass

from agent.inject.refusal import RefusalError

MAX_BYTES = 4 * 1024 * 1024
_BYTE_ORDER_MARK = "\ufeff"
# A job file opens with a block or an HCL comment. YAML opens with a key and a colon, a dash or a brace.
_HCL_OPENING = re.compile(r'\s*(//|/\*|[A-Za-z_][\w-]*([ \t]+("[^"\n]*"|[\w-]+))*[ \t]*[{=])')
_KEY_OF_A_JSON_JOB = re.compile(r'"(job|taskgroups)"\s*:', re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    saved: str

    @property
    def text(self) -> str:
        text = self.saved.removeprefix(_BYTE_ORDER_MARK).replace("\r\n", "\n")
        return text if text.endswith("\n") else text + "\n"

    @property
    def is_nomad_job(self) -> bool:
        lines = (line.strip() for line in self.text.split("\n"))
        first = next((line for line in lines if line and not line.startswith("#")), "")
        if first.startswith("{"):
            return bool(_KEY_OF_A_JSON_JOB.search(self.saved)) and '"apiVersion"' not in self.saved
        return bool(_HCL_OPENING.match(first[:1000]))

    def as_saved(self, changed: str) -> bytes:
        """`changed` with the input's byte order mark, line endings and last line."""
        returns = self.saved.count("\r\n")
        if returns == self.saved.count("\n") > 0:
            changed = changed.replace("\n", "\r\n")
        elif returns:
            changed = self._with_mixed_endings(changed)
        if not self.saved.endswith("\n"):
            changed = changed.removesuffix("\n").removesuffix("\r")
        return ((_BYTE_ORDER_MARK if self.saved.startswith(_BYTE_ORDER_MARK) else "") + changed).encode()

    def _with_mixed_endings(self, changed: str) -> str:
        """Each line ends as the line did that it keeps, replaces or follows."""
        old, new = self.text.split("\n")[:-1], changed.split("\n")[:-1]
        endings = ["\r\n" if line.endswith("\r") else "\n" for line in self.saved.split("\n")]
        lines = []
        for _, old_start, old_end, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
            for offset, line in enumerate(new[start:end]):
                lines.append(line + endings[max(0, min(old_start + offset, old_end - 1))])
        return "".join(lines)


def read(path: str) -> Source:
    """Read a file, or standard input for `-`."""
    name = "The input" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            if file.isatty():
                raise RefusalError("No input was given.", "Name a file, or pipe one in.")
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RefusalError(
            f"{name} cannot be read: {error.strerror}.", "Name a file, or pipe one in."
        ) from None
    if len(data) > MAX_BYTES:
        raise RefusalError(
            f"{name} is larger than {MAX_BYTES >> 20} MiB.", "Pass the workloads in smaller parts."
        )
    try:
        source = Source(data.decode())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RefusalError(f"{name} is not UTF-8, at line {line}.", "Save it as UTF-8.") from None
    if "\0" in source.saved:
        raise RefusalError(f"{name} holds NUL bytes, as UTF-16 and binary files do.", "Save it as UTF-8.")
    if "\r" in source.saved and "\n" not in source.saved:
        raise RefusalError(
            f"{name} has lines that end in a bare CR.", "Save it with LF or CRLF line endings."
        )
    if not source.text.strip():
        raise RefusalError(f"{name} is empty.", "If it comes from another command, see why that one failed.")
    return source


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
