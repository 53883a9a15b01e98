"""A pod's network with real servers in it, and clients outside."""

import contextlib
import http.client
import os
import socket
import sys
from pathlib import Path
from unittest import mock

from agent.tools.intercept import command as intercept
from tests.support.agent import Agent, clean_environment
from tests.support.net import accepts, wait_until
from tests.support.process import Process
from tests.support.programs import require
from tests.transparent.networks import CLIENT, POD, Network

NGINX, UVICORN, PLAIN = 8080, 8081, 8082
NGINX_CONFIG = """
daemon off;
user root;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    limit_req_zone $binary_remote_addr zone=each:1m rate=1r/m;
    server {
        listen 8080;
        listen [::]:8080;
        http2 on;
        location / { return 200 $remote_addr; }
        location /private { allow 127.0.0.1; allow ::1; deny all; empty_gif; }
        location /limited { limit_req zone=each; limit_req_status 429; empty_gif; }
    }
}
"""


def listener_of(app_port):
    return app_port + 1000


def port_settings(main, *others):
    settings = {"LISTEN": listener_of(main), "APP_ADDRESS": main}
    for port in others:
        settings |= {f"PORTS__P{port}__LISTEN": listener_of(port), f"PORTS__P{port}__APP_ADDRESS": port}
    return settings


def next_caller(app):
    """The next connection to a `Pod.listen` socket that sends something. The agent's checks do not."""
    app.settimeout(20)
    while True:
        served, _ = app.accept()
        served.settimeout(20)
        with contextlib.suppress(ConnectionError):
            if served.recv(100):
                return served
        served.close()


class Pod(contextlib.ExitStack):
    """Inside its `with`, the test itself is in the pod's network, and `connect` calls from outside."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.network = self.enter_context(contextlib.closing(Network()))
        self.outside = self.enter_context(contextlib.closing(Network()))
        self.network.link_to(self.outside)
        self.enter_context(self.network.entered())

    def intercept(self, *arguments, **settings):
        named = {f"DRAIN_{name}": str(value) for name, value in ({"TRANSPARENT": "true"} | settings).items()}
        with self.network.entered(), mock.patch.dict(os.environ, clean_environment() | named, clear=True):
            return intercept.main(list(arguments))

    def start_agent(self, *app_ports, **options):
        agent = Agent(self.folder, app_ports[0], **port_settings(*app_ports) | options)
        self.callback(lambda: print(agent.output))
        return self.enter_context(agent)

    def start_transparent(self, *app_ports, **options):
        assert self.intercept(**port_settings(*app_ports)) == 0
        return self.start_agent(*app_ports, TRANSPARENT="true", **options)

    def start_nginx(self):
        (config := self.folder / "nginx.conf").write_text(NGINX_CONFIG)
        return self._start([require("nginx"), "-p", self.folder, "-e", "stderr", "-c", config], NGINX)

    def start_uvicorn(self):
        both_families = self.listen(UVICORN)
        options = ["--fd", both_families.fileno(), "--lifespan", "off", "--app-dir", Path(__file__).parent]
        trusted = ["--forwarded-allow-ips", "127.0.0.1,::ffff:127.0.0.1"]  # its default, on such a socket
        command = [sys.executable, "-m", "uvicorn", "who_called:app", *options, *trusted]
        return self._start(command, UVICORN, pass_fds=[both_families.fileno()])

    def listen(self, port):
        """An app that the test plays by hand."""
        server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024)
        return self.enter_context(server)

    def connect(self, port, version=4, client=CLIENT):
        with self.outside.entered():
            return socket.create_connection((POD[version], port), 20, (client[version], 0))

    def get(self, port, path="/", *, version=4, client=CLIENT, headers=None):
        """Status and body of one request from outside."""
        with contextlib.closing(http.client.HTTPConnection("pod")) as connection:
            connection.sock = self.connect(port, version, client)
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode("latin-1")

    def _start(self, command, port, **options):
        process = self.enter_context(Process(command, self.folder / f"{port}.log", **options))
        wait_until(lambda: accepts(port) or not process.running)
        assert process.running, process.output
        return process
