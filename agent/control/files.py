"""The control directory's layout. The launcher depends on it; docs/architecture.md describes it.

The hook commands use this, so it imports only `os`.
"""

import os

COMMANDS = "commands"  # a FIFO that the agent reads: "describe", or "drain" or "resume" and who asks
DRAINING = "draining"  # a FIFO that the agent holds open until it is drained, so that readers then get EOF
HANDOVER = "handover"  # a FIFO that launchers read: a line tells one to stop its app now
HOLD = "hold"  # not empty from a launcher's drain until it starts the app again
OPERATOR = "operator"  # "drained" from an operator's drain until a resume or a stop signal, else blank
STATE = "state"  # the phase, and "final" if so
TIMEOUT = "timeout"  # DRAIN_TIMEOUT in whole seconds
WAITING = "waiting"  # the oldest connections as JSON, made anew on each "describe"


def nomad_directory() -> str | None:
    allocation = os.environ.get("NOMAD_ALLOC_DIR")
    return os.path.join(allocation, "drain-agent") if allocation else None


def private_directory(admin_port: int) -> str:
    """Not under TMPDIR, which may differ between the agent and its hooks."""
    parent = "/tmp" if os.access("/tmp", os.W_OK) else "/dev/shm"
    return f"{parent}/drain-agent-{admin_port}"
