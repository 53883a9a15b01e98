from agent.config.settings import Settings


def health_options(settings: Settings) -> Settings:
    return settings
