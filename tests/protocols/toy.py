"""A whole protocol in one file. The client says "TOY", and then each of its lines gets one line in answer.

`python toy.py PATH-OF-drain-agent run` runs the agent with this protocol's row in its table.
"""

import runpy
import sys

from agent.protocols.goodbye import Goodbye
from agent.protocols.table import PROTOCOLS, Opening, Row, Upgrade
from agent.protocols.tracker import Tracker

HELLO, BYE = b"TOY\n", b"BYE\n"


class Toy(Tracker):
    protocol = "toy"
    requests_in_flight = 0

    def __init__(self, context):
        self._counts = context.requests

    def from_client(self, data):
        self._counts["toy"] += data.count(b"\n")
        self.requests_in_flight += data.count(b"\n")

    def from_app(self, data):
        self.requests_in_flight -= data.count(b"\n")


class ToyGoodbye(Goodbye):
    def advance(self, now):
        if self.told and not self.tracker.requests_in_flight and not self.out.finished:
            self.out.to_client.append(BYE)
            self.out.finished = True


def says_hello(seen, new_bytes):
    return None if len(seen) < len(HELLO) and HELLO.startswith(seen) else seen.startswith(HELLO)


ROW = Row(
    "toy",
    ToyGoodbye,
    opening=Opening(says_hello, Toy),
    upgrade=Upgrade(b"toy", lambda context, handshake: Toy(context)),
)

if __name__ == "__main__":
    PROTOCOLS[ROW.name] = ROW
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
