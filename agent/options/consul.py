from agent.config.settings import Settings


def consul_options(settings: Settings) -> Settings:
    return settings
