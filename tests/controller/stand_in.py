"""A small API server on loopback, for faults that a real one cannot be given, and for the benchmark."""

import asyncio
import base64
import json
import ssl
import sys
import uuid
from collections import defaultdict

import aiohttp
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.controller import objects
from tests.support.net import free_port, until
from tests.support.process import Process

WEBHOOKS = "mutatingwebhookconfigurations"
BUILT_IN_GROUPS = ("", "apps", "networking.k8s.io", "admissionregistration.k8s.io")


class StandIn:
    """Keeps objects by plural and name. It ignores selectors, and lists in pages as the real one does."""

    def __init__(self):
        self.objects = defaultdict(dict)
        self.calls = []  # (verb, plural, query)
        self.faults = defaultdict(list)  # by (verb, plural): statuses to answer with, or "lose the answer"
        self.is_silent = False  # changes reach no watch
        self._version = self._oldest = 0
        self._history = []
        self._watches = []
        self.port = free_port()
        self.put(
            WEBHOOKS,
            {
                "metadata": objects.metadata("drain-agent", ""),
                "webhooks": [{"name": "a", "clientConfig": {}}],
            },
        )

    async def __aenter__(self):
        application = web.Application(client_max_size=2**22)
        application.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(application, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        return self

    async def __aexit__(self, *_):
        self.end_watches()
        await self._runner.cleanup()

    def put(self, plural, item):
        kind = "MODIFIED" if item["metadata"]["name"] in self.objects[plural] else "ADDED"
        item = self.objects[plural][item["metadata"]["name"]] = self._announce(plural, kind, item)
        return item

    def delete(self, plural, item):
        del self.objects[plural][item["metadata"]["name"]]
        self._announce(plural, "DELETED", item)

    def bookmark(self, plural):
        return self._announce(plural, "BOOKMARK", {"metadata": {}})["metadata"]["resourceVersion"]

    def end_watches(self):
        for _, queue in self._watches:
            queue.put_nowait(None)

    def expire_history(self):
        self._oldest, self._history = self._version, []

    def is_watched(self, plural):
        return any(each == plural for each, _ in self._watches)

    def events(self):
        found = self.objects["events"].values()
        return sorted((each["reason"], each["involvedObject"]["name"], each["message"]) for each in found)

    @property
    def bundle(self):
        return base64.b64decode(
            self.objects[WEBHOOKS]["drain-agent"]["webhooks"][0]["clientConfig"].get("caBundle", "")
        )

    def _announce(self, plural, kind, item):
        self._version += 1
        item = item | {
            "metadata": {"uid": str(uuid.uuid4()), **item["metadata"], "resourceVersion": str(self._version)}
        }
        event = {"type": kind, "object": item}
        self._history.append((self._version, plural, event))
        for watched, queue in self._watches:
            if watched == plural and not self.is_silent:
                queue.put_nowait(event)
        return item

    async def _handle(self, request):
        parts = request.path.split("/")
        group, parts = ("", parts[3:]) if parts[1] == "api" else (parts[2], parts[4:])
        plural, name = [*(parts[2:] if len(parts) > 2 else parts), None][:2]
        verb = request.method.lower()
        if verb == "get" and not name:
            verb = "watch" if "watch" in request.query else "list"
        self.calls.append((verb, plural, dict(request.query)))
        fault = self.faults[verb, plural].pop(0) if self.faults[verb, plural] else None
        if isinstance(fault, int):
            return _status(fault)
        if group not in BUILT_IN_GROUPS:
            return _status(404)
        if verb == "watch":
            return await self._watch(request, plural)
        if verb == "list":
            return self._list(request, plural)
        if verb == "get":
            return (
                web.json_response(self.objects[plural][name])
                if name in self.objects[plural]
                else _status(404)
            )
        response = self._write(verb, plural, name, json.loads(await request.read()))
        if fault:
            request.transport.abort()
        return response

    def _list(self, request, plural):
        items = list(self.objects[plural].values())
        version, _, start = request.query.get("continue", f"{self._version}/0").partition("/")
        end = int(start) + int(request.query["limit"])
        more = {"continue": f"{version}/{end}"} if end < len(items) else {}
        return web.json_response(
            {"metadata": {"resourceVersion": version, **more}, "items": items[int(start) : end]}
        )

    def _write(self, verb, plural, name, body):
        stored = self.objects[plural].get(name or body["metadata"]["name"], {})
        expected = body["metadata"].get("resourceVersion")
        if stored and (verb == "post" or expected not in (None, stored["metadata"]["resourceVersion"])):
            return _status(409)
        return web.json_response(
            self.put(plural, stored | body | {"metadata": stored.get("metadata", body["metadata"])})
        )

    async def _watch(self, request, plural):
        since, queue = int(request.query["resourceVersion"]), asyncio.Queue()
        if since < self._oldest:
            queue.put_nowait(
                {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
            )
        for version, each, event in self._history:
            if each == plural and version > since:
                queue.put_nowait(event)
        self._watches.append((plural, queue))
        response = web.StreamResponse()
        try:
            await response.prepare(request)
            while event := await queue.get():
                await response.write(json.dumps(event).encode() + b"\n")
                if event["type"] == "ERROR":
                    break
        except ConnectionError:
            pass
        finally:
            self._watches.remove((plural, queue))
        return response


def _status(code):
    return web.json_response({"kind": "Status", "code": code, "message": f"status {code}"}, status=code)


class ControllerProcess(Process):
    """The real command, with a kubeconfig that leads to a stand-in."""

    HOST = "drain-agent.system.svc"

    def __init__(self, folder, stand_in, *flags):
        self.stand_in, self.port, self.admin_port = stand_in, free_port(), free_port()
        kubeconfig = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{stand_in.port}"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        command = [
            sys.executable,
            "-m",
            "agent",
            "controller",
            f"--image={objects.IMAGE}",
            "--namespace=system",
        ]
        command += [
            "--host=127.0.0.1",
            f"--webhook-port={self.port}",
            f"--admin-port={self.admin_port}",
            *flags,
        ]
        super().__init__(command, folder / "controller.log", env={"KUBECONFIG": str(folder / "kubeconfig")})

    async def get(self, path):
        try:
            async with aiohttp.request("GET", f"http://127.0.0.1:{self.admin_port}{path}") as response:
                return response.status, await response.text()
        except aiohttp.ClientConnectionError:
            assert self.running, self.output
            return 0, ""

    async def wait_ready(self):
        async def is_ready():
            return (await self.get("/readyz"))[0] == 200

        await until(is_ready, timeout=100)

    def session(self):
        """A client that trusts what the API server would, and checks the Service's name."""
        context = ssl.create_default_context(cadata=self.stand_in.bundle.decode())
        return aiohttp.ClientSession(
            f"https://127.0.0.1:{self.port}", connector=aiohttp.TCPConnector(ssl=context)
        )

    async def post(self, session, **body):
        async with session.post("/mutate", server_hostname=self.HOST, **body) as response:
            return response.status, response.headers, await response.text()


def total(exposition, name, **labels):
    """The sum of a controller metric's samples that have these labels."""
    samples = (sample for family in text_string_to_metric_families(exposition) for sample in family.samples)
    wanted = (each for each in samples if each.name == f"drain_agent_controller_{name}")
    return sum(each.value for each in wanted if labels.items() <= each.labels.items())
