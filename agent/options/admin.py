from agent.admin.push import PushOptions
from agent.config.settings import Settings


def push_options(settings: Settings) -> PushOptions | None:
    if not settings.pushgateway_url:
        return None
    services = [port.consul_service for port in settings.all_ports]
    app = next(filter(None, [settings.pushgateway_app, *services, settings.nomad_job]), "unnamed")
    return PushOptions(settings.pushgateway_url, app)
