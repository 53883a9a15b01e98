"""A real, private Consul on loopback."""

import contextlib
import http.client
import json
import tempfile
import uuid
from pathlib import Path
from urllib.parse import quote, urlencode

import trustme

from agent.base.address import join_host_port
from tests.support.net import fetch, free_port, wait_until
from tests.support.process import Process
from tests.support.programs import require


class Consul:
    """`with Consul(folder) as consul:` runs one in development mode, with Connect and DNS.

    `env` holds the variables that reach it, but for a token. With `acl`, everything is denied by
    default and this object's own calls use `root_token`. `tls` (with client certificates), `unix` and
    `ipv6` each change what `env` points at; `port` always speaks plain HTTP on 127.0.0.1.
    """

    def __init__(self, folder, *, acl=False, tls=False, unix=False, ipv6=False, config=None):
        self.program = require("consul")
        self.port, self.dns_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.folder = Path(folder) / f"consul-{self.port}"
        self.folder.mkdir(parents=True)
        self.node = f"node-{self.port}"
        self.root_token = str(uuid.uuid4()) if acl else None
        self.env = {"CONSUL_HTTP_ADDR": self.address}
        self.process = None
        self._cleanup = contextlib.ExitStack()
        self._config = {
            "node_name": self.node,
            "bind_addr": "127.0.0.1",
            "client_addr": "127.0.0.1",
            "disable_update_check": True,
            "log_level": "warn",
            "connect": {"enabled": True},
            "limits": {"http_max_conns_per_client": 2000},
            "addresses": {"http": "127.0.0.1"},
            "ports": {
                "http": self.port,
                "dns": self.dns_port,
                "server": free_port(),
                "serf_lan": free_port(),
                "serf_wan": -1,
                "grpc": -1,
            },
        }
        if acl:
            tokens = {"master": self.root_token, "agent": self.root_token}
            self._config["primary_datacenter"] = "dc1"
            self._config["acl"] = {"enabled": True, "default_policy": "deny", "tokens": tokens}
        if tls:
            self._serve_tls()
        if unix:
            # A test's folder can be longer than a socket's path may be.
            path = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory())}/consul.sock"
            self._config["addresses"]["http"] += f" unix://{path}"
            self.env["CONSUL_HTTP_ADDR"] = f"unix://{path}"
        if ipv6:
            self._config["addresses"]["http"] += " ::1"
            self.env["CONSUL_HTTP_ADDR"] = join_host_port("::1", self.port)
        self._config |= config or {}

    def _serve_tls(self):
        self.authority = trustme.CA()
        files = {name: str(self.folder / f"{name}.pem") for name in ("ca", "server", "server-key")}
        server = self.authority.issue_cert("server.dc1.consul")
        self.authority.cert_pem.write_to_path(files["ca"])
        server.cert_chain_pems[0].write_to_path(files["server"])
        server.private_key_pem.write_to_path(files["server-key"])
        self._config["ports"]["https"] = free_port()
        self._config |= {
            "ca_file": files["ca"],
            "cert_file": files["server"],
            "key_file": files["server-key"],
            "verify_incoming_https": True,
        }
        self.env = {
            "CONSUL_HTTP_ADDR": f"https://127.0.0.1:{self._config['ports']['https']}",
            "CONSUL_CACERT": files["ca"],
            "CONSUL_CLIENT_CERT": str(self.folder / "client.pem"),
            "CONSUL_CLIENT_KEY": str(self.folder / "client-key.pem"),
            "CONSUL_TLS_SERVER_NAME": "server.dc1.consul",
        }
        self.issue_client_certificate(self.authority)

    def issue_client_certificate(self, authority):
        """Write the files that `env` names."""
        client = authority.issue_cert("client.dc1.consul")
        client.cert_chain_pems[0].write_to_path(self.env["CONSUL_CLIENT_CERT"])
        client.private_key_pem.write_to_path(self.env["CONSUL_CLIENT_KEY"])

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        self._cleanup.close()

    def start(self):
        path = self.folder / "config.json"
        path.write_text(json.dumps(self._config))
        self.process = Process([self.program, "agent", "-dev", "-config-file", path], self.folder / "log")
        wait_until(self._is_up, "Consul to start")
        return self

    def _is_up(self):
        assert self.process.running, f"Consul exited:\n{self.process.output}"
        with contextlib.suppress(OSError, http.client.HTTPException):
            status, body = self.request("GET", "/v1/health/service/consul", passing=1)
            return status == 200 and json.loads(body)

    def stop(self):
        if self.process:
            self.process.kill()

    def restart(self, keep_index=False):
        """Come back on the same ports, having forgotten everything.

        A real cluster's index never goes back, and the agent takes no answer with a lower one for proof.
        """
        index = self._write_a_key() if keep_index else 0
        self.stop()
        self.start()
        while keep_index and self._write_a_key() <= index:
            pass

    def _write_a_key(self):
        """Returns the index of that write."""
        self.put("/v1/kv/index", uuid.uuid4().hex)
        return self.get("/v1/kv/index")[0]["ModifyIndex"]

    def request(self, method, path, body=None, **query):
        """Status and text."""
        headers = {"X-Consul-Token": self.root_token} if self.root_token else {}
        target = f"{quote(path)}?{urlencode(query)}"
        return fetch(self.port, target, method=method, body=body, headers=headers, timeout=20)

    def _call(self, method, path, body, query):
        status, text = self.request(method, path, body, **query)
        assert status == 200, f"{method} {path}: {status} {text}"
        return json.loads(text) if text.strip() else None

    def get(self, path, **query):
        return self._call("GET", path, None, query)

    def put(self, path, body=None, **query):
        return self._call("PUT", path, body, query)

    def instances(self, name, *, connect=False):
        """The service records that routers are offered; with `connect`, those of the mesh's proxies."""
        entries = self.get(f"/v1/health/{'connect' if connect else 'service'}/{name}", passing=1)
        return [entry["Service"] for entry in entries]

    def offered(self, name, *, connect=False):
        """The sorted ids of `instances`."""
        return sorted(service["ID"] for service in self.instances(name, connect=connect))

    def services(self):
        """What is registered, healthy or not, by id."""
        return self.get("/v1/agent/services")

    def checks(self):
        return self.get("/v1/agent/checks")

    def register(self, name, service_id=None, port=0, **fields):
        """`fields` are those of Consul's API, such as `Check` or `Connect`."""
        self.put(
            "/v1/agent/service/register", {"Name": name, "ID": service_id or name, "Port": port} | fields
        )

    def deregister(self, service_id):
        self.put(f"/v1/agent/service/deregister/{service_id}")

    def set_maintenance(self, service_id, enable=True, reason="an operator's"):
        self.put(f"/v1/agent/service/maintenance/{service_id}", enable=str(enable).lower(), reason=reason)

    def maintenance_reason(self, service_id):
        """None if the service is not in maintenance."""
        return self.checks().get(f"_service_maintenance:{service_id}", {}).get("Notes")

    def create_token(self, rules):
        """The secret of a new token with this policy."""
        policy = self.put("/v1/acl/policy", {"Name": uuid.uuid4().hex, "Rules": rules})
        return self.put("/v1/acl/token", {"Policies": [{"ID": policy["ID"]}]})["SecretID"]

    def revoke_token(self, secret):
        for listed in self.get("/v1/acl/tokens"):
            path = f"/v1/acl/token/{listed['AccessorID']}"
            if self.get(path)["SecretID"] == secret:
                self._call("DELETE", path, None, {})

    def register_as_nomad(self, alloc_id, name, *, proxy=False):
        """Register a group service as Nomad does, which wipes its maintenance. Returns the ids."""
        service_id = f"_nomad-task-{alloc_id}-group-app-{name}-http"
        services = [{"Name": name, "ID": service_id, "Port": 8080}]
        if proxy:
            target = {"DestinationServiceName": name, "DestinationServiceID": service_id}
            names = {"Name": f"{name}-sidecar-proxy", "ID": f"{service_id}-sidecar-proxy"}
            services.append(names | {"Kind": "connect-proxy", "Port": 8081, "Proxy": target})
        for service in services:
            self.put("/v1/agent/service/register", service, **{"replace-existing-checks": "true"})
        return [service["ID"] for service in services]
