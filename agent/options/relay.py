from agent.config.settings import Settings


def relay_options(settings: Settings) -> Settings:
    return settings
