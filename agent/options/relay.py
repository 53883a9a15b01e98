from agent.config.settings import Settings
from agent.relay.options import RelayOptions, Source


def relay_options(settings: Settings) -> RelayOptions:
    source = Source.LOCAL if settings.app_source == "local" else Source.LOOPBACK
    return RelayOptions(
        idle_grace=settings.idle_grace,
        ws_close_code=settings.ws_close_code,
        ws_reply_wait=settings.ws_reply_wait,
        ends_streams_abruptly=settings.stream_end == "abrupt",
        health_path=settings.health_path.encode() if settings.health_path else None,
        long_poll_paths=tuple(path.encode() for path in settings.long_poll_paths),
        sends_proxy_header=settings.send_proxy_protocol,
        source=Source.CLIENT if settings.transparent else source,
        hold=settings.hold or 0.0,
    )
