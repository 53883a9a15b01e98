"""How the injectors speak to the user. Only the result goes to stdout."""

import sys

from agent.base.printable import encodable, printable


class RefusalError(Exception):
    """The input cannot be changed safely. `cause` and `cure` are whole sentences."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"{cause} {cure}")
        self.cause = cause
        self.cure = cure


def say(line: str) -> None:
    print(encodable(f"drain-agent: {printable(line)}", sys.stderr), file=sys.stderr)
