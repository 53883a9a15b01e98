import pytest

from agent.config.settings import SettingsError, load_settings

REQUIRED = {"LISTEN": "8080", "APP_ADDRESS": "3000"}


@pytest.fixture
def load(tmp_path):
    """`load(TIMEOUT="9s")` sets DRAIN_TIMEOUT beside the required ones, which a `file` must hold itself."""

    def load(file=None, env=None, **settings):
        named = {
            f"DRAIN_{name}": value for name, value in ((REQUIRED if file is None else {}) | settings).items()
        }
        if file is not None:
            (tmp_path / "agent.env").write_bytes(file if isinstance(file, bytes) else file.encode())
        return load_settings(None if file is None else str(tmp_path / "agent.env"), named | (env or {}))

    return load


@pytest.fixture
def problems(load):
    def problems(*arguments, **settings):
        with pytest.raises(SettingsError) as refusal:
            load(*arguments, **settings)
        return refusal.value.problems

    return problems
