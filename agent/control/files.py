"""Names the control directory's files. Launchers of earlier releases depend on them, so they only grow.

The hook commands use this module, so it imports only `os`.
"""

import os

COMMANDS = "commands"  # The agent reads this FIFO: "describe", or "drain" or "resume" and who asks.
DRAINING = "draining"  # The agent keeps this FIFO open until it is drained, and readers then get EOF.
HANDOVER = "handover"  # Launchers read this FIFO. A line tells one of them to stop its app now.
HOLD = "hold"  # It is not empty from a launcher's drain until that launcher starts the app again.
OPERATOR = "operator"  # It says "drained" from an operator's drain until a resume or a stop signal.
STATE = "state"  # It holds the phase, and "final" once the agent has had a stop signal.
TIMEOUT = "timeout"  # It holds DRAIN_TIMEOUT in whole seconds.
WAITING = "waiting"  # It holds the oldest connections as JSON, and is made anew on each "describe".


def nomad_directory() -> str | None:
    allocation = os.environ.get("NOMAD_ALLOC_DIR")
    return os.path.join(allocation, "drain-agent") if allocation else None


def private_directory(admin_port: int) -> str:
    """Return the default directory. It ignores TMPDIR, which may differ between the agent and its hooks."""
    parent = "/tmp" if os.access("/tmp", os.W_OK) else "/dev/shm"
    return f"{parent}/drain-agent-{admin_port}"
