"""Turns the text of the DRAIN_ variables into typed values, with pydantic-settings.

The library's own sources would read `os.environ` and an env file unchecked. There, Kubernetes' service links
look like settings, and values still have quotes that no shell has taken off. So the model has one source,
which is given variables that have been sorted out already.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, create_model
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from agent.config.names import PORT_VARIABLE
from agent.config.variables import PortVariables, Settings, declaration, example_of, shown_variable


class _GivenVariables(BaseSettings):
    model_config = SettingsConfigDict(case_sensitive=True, defer_build=True)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


@lru_cache(maxsize=256)  # Building a model takes milliseconds, and the controller needs one for every pod.
def _model_of(names: tuple[str, ...]) -> type[BaseSettings]:
    types: dict[str, Any] = {
        name: (Annotated[declaration(name).type, BeforeValidator(declaration(name).metadata["parse"])], ...)
        for name in names
    }
    return create_model("Variables", __base__=_GivenVariables, **types)


def parse_values(written: Mapping[str, str]) -> tuple[Settings, dict[str, str]]:
    """Return the settings that the valid variables give, and a problem for each of the others."""
    try:
        parsed = _model_of(tuple(written)).model_validate(dict(written))
    except ValidationError as error:
        reasons = {str(each["loc"][0]): each["msg"].removeprefix("Value error, ") for each in error.errors()}
        settings, _ = parse_values({name: text for name, text in written.items() if name not in reasons})
        return settings, {
            name: f"{shown_variable(name, written[name])} is not valid: {reason}. {example_of(name)}"
            for name, reason in reasons.items()
        }
    main: dict[str, Any] = {}
    ports: dict[str, dict[str, Any]] = {}
    for name, value in parsed:
        port = PORT_VARIABLE.fullmatch(name)
        (ports.setdefault(port[1].lower(), {}) if port else main)[declaration(name).name] = value
    return Settings(**main, ports={name: PortVariables(**values) for name, values in ports.items()}), {}
