from agent.config.settings import Settings
from agent.control.directory import ControlOptions


def control_options(settings: Settings) -> ControlOptions:
    return ControlOptions(settings.control_dir, settings.admin_listen.port, settings.timeout)
