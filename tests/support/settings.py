"""Settings for tests that call the agent's parts directly."""

from agent.config.settings import Settings, parse_settings

DEFAULTS = parse_settings({"DRAIN_LISTEN": "127.0.0.1:8080", "DRAIN_APP_ADDRESS": "3000"})


def make_settings(**fields):
    """Return the defaults with these typed values, unchecked: `make_settings(idle_grace=0.1, hold=60)`."""
    assert fields.keys() <= Settings.model_fields.keys(), "no such setting"
    return DEFAULTS.model_copy(update=fields)
