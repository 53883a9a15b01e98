"""The real launcher beside an agent, as Nomad runs it."""

from pathlib import Path

from tests.support.agent import clean_environment
from tests.support.process import Process

CURRENT = Path(__file__).parents[2] / "agent/control/launcher.sh"
RELEASED = Path(__file__).parents[1] / "released/launcher.sh"  # users have pasted it into their jobs


def launch(agent, command, script=CURRENT):
    """Every launcher of one agent writes to the same log."""
    env = clean_environment() | {"DRAIN_CONTROL_DIR": agent.env["DRAIN_CONTROL_DIR"]}
    return Process(["sh", script, *command], agent.folder / "launcher.log", env=env)
