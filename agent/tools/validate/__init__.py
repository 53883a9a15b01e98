"""`drain-agent validate`: checks the settings and the surroundings."""

from agent.tools.validate.command import main

__all__ = ["main"]
