"""Two Envoys as Consul Connect arranges them: the caller's and the app's, with mutual TLS between them."""

import json
from pathlib import Path
from typing import Any

from benchmarks.machine import program
from tests.rig.fronts import Certificates
from tests.support.net import free_port
from tests.support.process import Process

Config = dict[str, Any]


class Mesh:
    """One process stands for the sidecars of both instances. The caller's learns of the move from a file."""

    def __init__(self, folder: Path, certificates: Certificates, *, http: bool, http2: bool) -> None:
        self.port = free_port()
        self.sidecar_ports = {"old": free_port(), "new": free_port()}
        self._folder, self._certificates, self._http, self._http2 = folder, certificates, http, http2
        self._endpoints = folder / "endpoints.json"

    def start_sidecars(self, old_port: int, new_port: int) -> Process:
        tls = self._tls("Downstream", require_client_certificate=True)
        listeners = [self._listener(port, name, **tls) for name, port in self.sidecar_ports.items()]
        apps = {"old": old_port, "new": new_port}
        clusters = [self._cluster(name, load_assignment=_assignment(name, apps[name])) for name in apps]
        return self._start("sidecars", listeners, clusters)

    def start_caller(self) -> Process:
        self._send_to("old")
        source = {"eds_config": {"path_config_source": {"path": str(self._endpoints)}}}
        cluster = self._cluster("app", type="EDS", eds_cluster_config=source, **self._tls("Upstream"))
        return self._start("caller", [self._listener(self.port, "app")], [cluster])

    async def move(self) -> None:
        self._send_to("new")

    def _send_to(self, instance: str) -> None:
        assignment = _assignment("app", self.sidecar_ports[instance])
        resource = _typed("config.endpoint.v3.ClusterLoadAssignment", **assignment)
        # Envoy notices a file only when it is moved into place.
        draft = self._endpoints.with_suffix(".draft")
        draft.write_text(json.dumps({"resources": [resource]}))
        draft.replace(self._endpoints)

    def _start(self, name: str, listeners: list[Config], clusters: list[Config]) -> Process:
        config = self._folder / f"envoy-{name}.json"
        resources = {"listeners": listeners, "clusters": clusters}
        config.write_text(json.dumps({"node": {"id": name, "cluster": name}, "static_resources": resources}))
        options = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "error"]
        return Process([program("envoy"), "-c", config, *options], config.with_suffix(".log"))

    def _listener(self, port: int, cluster: str, **chain: Any) -> Config:
        proxy = _typed("extensions.filters.network.tcp_proxy.v3.TcpProxy", stat_prefix="tcp", cluster=cluster)
        if self._http:
            route = {"match": {"prefix": "/"}, "route": {"cluster": cluster, "timeout": "0s"}}
            router = _typed("extensions.filters.http.router.v3.Router")
            proxy = _typed(
                "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
                stat_prefix="http",
                upgrade_configs=[{"upgrade_type": "websocket"}],
                route_config={"virtual_hosts": [{"name": "app", "domains": ["*"], "routes": [route]}]},
                http_filters=[{"name": "router", "typed_config": router}],
            )
        filters = [{"name": "proxy", "typed_config": proxy}]
        return {"address": _address(port), "filter_chains": [{"filters": filters, **chain}]}

    def _cluster(self, name: str, **fields: Any) -> Config:
        if self._http and self._http2:
            kind = "extensions.upstreams.http.v3.HttpProtocolOptions"
            options = _typed(kind, explicit_http_config={"http2_protocol_options": {}})
            fields["typed_extension_protocol_options"] = {f"envoy.{kind}": options}
        return {"name": name, **fields}

    def _tls(self, side: str, **fields: Any) -> Config:
        files = self._certificates
        pair = {
            "certificate_chain": {"filename": str(files.cert)},
            "private_key": {"filename": str(files.key)},
        }
        common = {
            "tls_certificates": [pair],
            "validation_context": {"trusted_ca": {"filename": str(files.ca)}},
        }
        kind = f"extensions.transport_sockets.tls.v3.{side}TlsContext"
        context = _typed(kind, common_tls_context=common, **fields)
        return {"transport_socket": {"name": "tls", "typed_config": context}}


def _typed(kind: str, **fields: Any) -> Config:
    return {"@type": f"type.googleapis.com/envoy.{kind}", **fields}


def _address(port: int) -> Config:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def _assignment(cluster: str, port: int) -> Config:
    return {
        "cluster_name": cluster,
        "endpoints": [{"lb_endpoints": [{"endpoint": {"address": _address(port)}}]}],
    }
