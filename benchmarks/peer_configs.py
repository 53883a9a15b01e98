"""How each peer is configured: one worker, no access log, HTTP mode, and its best drain settings.

HTTP mode is the only one in which a peer can drain HTTP. Every listener is on loopback.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support.net import free_port


@dataclass(frozen=True)
class Route:
    app_port: int
    http2: bool = False
    port: int = field(default_factory=free_port)
    tls: Path | None = None  # a key and its certificate in one file. Only HAProxy and the agent are given it.


@dataclass(frozen=True)
class Budget:
    """Seconds from the signal: how long to serve as usual, and when everything must be over."""

    delay: int = 2
    deadline: int = 12

    @property
    def drain(self) -> int:
        return self.deadline - self.delay


def haproxy(routes: Sequence[Route], budget: Budget) -> str:
    listeners = "".join(
        f"""
listen port{route.port}
    bind 127.0.0.1:{route.port} {f"ssl crt {route.tls}" if route.tls else ""}
    server app 127.0.0.1:{route.app_port} {"proto h2" if route.http2 else ""}
"""
        for route in routes
    )
    return f"""
global
    nbthread 1
    maxconn 4096
    grace {budget.delay}s
    hard-stop-after {budget.drain}s
defaults
    mode http
    http-reuse safe
    option idle-close-on-response
    timeout connect 5s
    timeout client 5m
    timeout server 5m
    timeout tunnel 1h
{listeners}"""


def nginx_frame(folder: Path, http: str, main: str = "") -> str:
    """A whole nginx.conf around the contents of an `http` block."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    return f"""
daemon off;
worker_processes 1;
{"user root root;" if os.geteuid() == 0 else ""}
pid {folder}/nginx.pid;
{main}
events {{ worker_connections 8192; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    keepalive_timeout 5m;
    {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
    {http}
}}
"""


def nginx(folder: Path, routes: Sequence[Route], budget: Budget) -> str:
    servers = "".join(
        f"""
    upstream app{route.port} {{
        server 127.0.0.1:{route.app_port};
        keepalive 512;
        keepalive_requests 1000000000;
    }}
    server {{
        listen 127.0.0.1:{route.port} backlog=4096;
        http2 {"on" if route.http2 else "off"};
        location / {{ {"grpc_pass grpc" if route.http2 else "proxy_pass http"}://app{route.port}; }}
    }}"""
        for route in routes
    )
    http = f"""
    keepalive_min_timeout 2s;
    client_max_body_size 0;
    map $http_upgrade $connection_upgrade {{ default upgrade; "" ""; }}
    proxy_http_version 1.1;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $connection_upgrade;
    proxy_buffering off;
    proxy_buffer_size 64k;
    proxy_buffers 4 64k;
    {servers}"""
    return nginx_frame(folder, http, f"worker_shutdown_timeout {budget.drain}s;")


def envoy(routes: Sequence[Route], admin_port: int) -> str:
    return json.dumps(
        {
            "admin": {"address": _envoy_address(admin_port)},
            "static_resources": {
                "listeners": [_envoy_listener(route) for route in routes],
                "clusters": [_envoy_cluster(route) for route in routes],
            },
        }
    )


def _envoy_address(port: int) -> dict[str, Any]:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def _envoy_extension(name: str, **fields: Any) -> dict[str, Any]:
    return {"@type": f"type.googleapis.com/envoy.extensions.{name}", **fields}


def _envoy_listener(route: Route) -> dict[str, Any]:
    everything = {"match": {"prefix": "/"}, "route": {"cluster": f"app{route.port}", "timeout": "0s"}}
    # Envoy's own advice for benchmarks is to turn off request ids and dynamic stats.
    router = _envoy_extension("filters.http.router.v3.Router", dynamic_stats=False)
    manager = _envoy_extension(
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="traffic",
        generate_request_id=False,
        drain_timeout="1s",
        upgrade_configs=[{"upgrade_type": "websocket"}],
        route_config={"virtual_hosts": [{"name": "app", "domains": ["*"], "routes": [everything]}]},
        http_filters=[{"name": "router", "typed_config": router}],
    )
    return {
        "address": _envoy_address(route.port),
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    }


def _envoy_cluster(route: Route) -> dict[str, Any]:
    name = f"app{route.port}"
    options = "upstreams.http.v3.HttpProtocolOptions"
    protocol: dict[str, Any] = {"http2_protocol_options" if route.http2 else "http_protocol_options": {}}
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": _envoy_address(route.app_port)}}]}]
    return {
        "name": name,
        "load_assignment": {"cluster_name": name, "endpoints": endpoints},
        "typed_extension_protocol_options": {
            f"envoy.extensions.{options}": _envoy_extension(options, explicit_http_config=protocol)
        },
    }


def caddy(routes: Sequence[Route], budget: Budget) -> str:
    servers = {
        f"port{route.port}": {
            "listen": [f"127.0.0.1:{route.port}"],
            "protocols": ["h1", "h2c"],
            "automatic_https": {"disable": True},
            "routes": [{"handle": [_caddy_proxy(route)]}],
        }
        for route in routes
    }
    http = {"shutdown_delay": f"{budget.delay}s", "grace_period": f"{budget.drain}s", "servers": servers}
    return json.dumps({"admin": {"disabled": True, "config": {"persist": False}}, "apps": {"http": http}})


def _caddy_proxy(route: Route) -> dict[str, Any]:
    return {
        "handler": "reverse_proxy",
        "upstreams": [{"dial": f"127.0.0.1:{route.app_port}"}],
        "transport": {"protocol": "http", "versions": ["h2c" if route.http2 else "1.1"]},
    }


def traefik(routes: Sequence[Route], budget: Budget, routes_file: Path) -> str:
    life_cycle = {"requestAcceptGraceTimeout": f"{budget.delay}s", "graceTimeOut": f"{budget.drain}s"}
    entry_points = {
        f"port{route.port}": {"address": f"127.0.0.1:{route.port}", "transport": {"lifeCycle": life_cycle}}
        for route in routes
    }
    return json.dumps(
        {
            "global": {"checkNewVersion": False, "sendAnonymousUsage": False},
            "entryPoints": entry_points,
            "providers": {"file": {"filename": str(routes_file)}},
        }
    )


def traefik_routes(routes: Sequence[Route]) -> str:
    routers, services = {}, {}
    for route in routes:
        name = f"port{route.port}"
        url = f"{'h2c' if route.http2 else 'http'}://127.0.0.1:{route.app_port}"
        routers[name] = {"entryPoints": [name], "rule": "PathPrefix(`/`)", "service": name}
        services[name] = {"loadBalancer": {"servers": [{"url": url}]}}
    return json.dumps({"http": {"routers": routers, "services": services}})
