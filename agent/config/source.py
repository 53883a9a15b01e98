"""Hands the DRAIN_ variables to pydantic-settings.

Its own sources would read `os.environ` and an env file unchecked. There, Kubernetes' service links look like
settings, and values still have the quotes that no shell has taken off.
"""

from collections.abc import Mapping
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from agent.config.environment import PREFIX
from agent.config.names import PORT_VARIABLE


class WrittenVariables(PydanticBaseSettingsSource):
    def __init__(self, settings_cls: type[BaseSettings], written: Mapping[str, str]) -> None:
        super().__init__(settings_cls)
        self._written = written

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        value = self._ports() if field_name == "ports" else self._written.get(PREFIX + field_name.upper())
        return value, field_name, False

    def __call__(self) -> dict[str, Any]:
        found = (self.get_field_value(field, name) for name, field in self.settings_cls.model_fields.items())
        return {name: value for value, name, _ in found if value}

    def _ports(self) -> dict[str, dict[str, str]]:
        ports: dict[str, dict[str, str]] = {}
        for name, text in self._written.items():
            if match := PORT_VARIABLE.fullmatch(name):
                ports.setdefault(match[1].lower(), {})[match[2].lower()] = text
        return ports
