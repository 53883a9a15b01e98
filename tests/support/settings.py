"""Settings for tests that call the agent's parts directly."""

from dataclasses import replace

from agent.config.settings import parse_settings

DEFAULTS = parse_settings({"DRAIN_LISTEN": "127.0.0.1:8080", "DRAIN_APP_ADDRESS": "3000"})


def make_settings(**fields):
    """Return the defaults with these typed values, unchecked: `make_settings(idle_grace=0.1, hold=60)`."""
    return replace(DEFAULTS, **fields)
