"""How `inject` speaks to the user. Only the result goes to stdout."""

import sys
from collections.abc import Sequence

from agent.base.printable import encodable, printable


class RefusalError(Exception):
    """The input cannot be changed safely.

    `cause` and `fix` are whole sentences. `steps` are further lines of the fix, such as commands to copy.
    """

    def __init__(self, cause: str, fix: str, steps: Sequence[str] = ()) -> None:
        super().__init__("\n".join([f"{cause} {fix}", *steps]))
        self.cause = cause
        self.fix = fix
        self.steps = steps


def say(line: str, prefix: str = "drain-agent: ") -> None:
    print(encodable(f"{prefix}{printable(line)}", sys.stderr), file=sys.stderr)
