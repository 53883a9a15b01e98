"""A paced, bounded mixed load on the sample app, from aiohttp, grpcio and `websockets` clients.

    with Load(port, posts=32, websockets=300, streams=10, channels=4, grpc_port=other) as load:
        load.wait_on("old")        # every client has heard from that instance
        ...                        # redeploy
        load.wait_on("new")
    assert not load.losses

It runs in threads of its own, so a test may block. Async tests use `async with`, and
`await until(lambda: load.is_on("new"))`.
"""

import asyncio
import contextlib
import json
import logging
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import aiohttp
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from tests.support.net import wait_until

GOING_AWAY, ABNORMAL = 1001, 1006
CALL_TIMEOUT = 20
RECONNECT_PAUSE = 0.1
TOLD_FAILURES = 10
WEBSOCKET_MESSAGE_SECONDS = 2
SLOW_POST_SECONDS = (0.61, 0.97)  # unequal, so that one is under way whenever the other ends

# Only pytest gives it a handler, so the benchmarks' tables stay clean.
log = logging.getLogger(__name__)
log.setLevel(logging.INFO)


@dataclass
class Client:
    kind: str  # post, grpc, websocket or stream
    instances: list = field(default_factory=list)  # calls: each change; the others: each connection
    current: str | None = None  # None while it is failing or reconnecting
    lost_at: float | None = None
    slow_seconds: float | None = None


class Load:
    """Each POST client and gRPC channel pauses `pause` seconds between calls. All stop after `limit`.

    Quick callers fall into step, and are then all idle at once. `always_in_flight` adds two slow POST
    clients that never pause, for a test that needs a request inside the app at the moment it stops.
    """

    def __init__(
        self,
        port,
        *,
        host="127.0.0.1",
        posts=8,
        channels=0,
        websockets=0,
        streams=0,
        always_in_flight=False,
        grpc_port=None,
        pause=0.2,
        limit=180,
    ):
        self._address, self._grpc_address = f"{host}:{port}", f"{host}:{grpc_port or port}"
        self._pause, self._limit = pause, limit
        counts = {"post": posts, "grpc": channels, "websocket": websockets, "stream": streams}
        self.clients = [Client(kind) for kind, count in counts.items() for _ in range(count)]
        if always_in_flight:
            self.clients += [Client("post", slow_seconds=seconds) for seconds in SLOW_POST_SECONDS]
        self.answered = {"post": [], "grpc": []}  # the unique ids
        self.failures = []  # (kind, what happened): failed calls, and failures to connect
        self.closes = []  # (time.monotonic(), code) for WebSockets; 1006 without a whole handshake
        self.stream_ends = Counter()  # whole; torn: a proper end inside an event; cut: no proper end
        self.reconnect_seconds = []  # from the end of a WebSocket or stream to the first word on the next
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="load", daemon=True)
        self._crash = None

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    async def __aenter__(self):
        return self.__enter__()

    async def __aexit__(self, *_):
        await asyncio.to_thread(self.stop)

    def stop(self):
        """Finish the calls in flight and hang up. The load's own hanging up is not tallied."""
        self._stopping.set()
        self._thread.join()
        if crash := self._crash:
            self._crash = None
            raise crash

    @property
    def instances(self):
        """Where the clients are now. None stands for those that are nowhere."""
        return {client.current for client in self.clients}

    @property
    def instances_seen(self):
        return {instance for client in self.clients for instance in client.instances}

    def is_on(self, *prefixes):
        """Whether every client is on an instance whose name starts with one of these, or on any."""
        return all(name is not None and name.startswith(prefixes or "") for name in self.instances)

    def is_off(self, *names):
        """Whether every client is on some instance, and none on these."""
        return self.instances.isdisjoint({None, *names})

    def wait_on(self, *prefixes, timeout=60):
        self._wait(lambda: self.is_on(*prefixes), f"on {prefixes or 'an instance'}", timeout)

    def wait_off(self, *names, timeout=60):
        self._wait(lambda: self.is_off(*names), f"off {names}", timeout)

    def _wait(self, condition, where, timeout):
        try:
            wait_until(condition, "the load", timeout)
        except AssertionError:
            places = Counter((client.kind, client.current) for client in self.clients)
            raise AssertionError(f"not every client is {where}: {dict(places)}; {self.losses}") from None

    @property
    def close_codes(self):
        return Counter(code for _, code in self.closes)

    def moves(self, kind):
        """How many clients of this kind moved how often: {1: 300} if 300 moved once each."""
        return Counter(len(client.instances) - 1 for client in self.clients if client.kind == kind)

    def failed(self, kind):
        return sum(failed_kind == kind for failed_kind, _ in self.failures)

    @property
    def losses(self):
        """Everything that a user would have noticed, counted by description. Empty if nothing."""
        losses = Counter(f"{kind}: {what}" for kind, what in self.failures)
        losses.update(f"websocket: closed with {code}" for _, code in self.closes if code != GOING_AWAY)
        losses.update({f"stream: {end}": count for end, count in self.stream_ends.items() if end != "whole"})
        return dict(losses)

    def _run(self):
        try:
            asyncio.run(self._run_clients())
        except BaseException as error:
            self._crash = error

    async def _run_clients(self):
        deadline = time.monotonic() + self._limit
        threads, callers, listeners = [], [], []
        for index, client in enumerate(self.clients):
            if client.kind == "grpc":
                threads.append(threading.Thread(target=self._call_grpc, args=[client], daemon=True))
                threads[-1].start()
            else:
                run = {"post": self._post, "websocket": self._websocket, "stream": self._stream}[client.kind]
                task = asyncio.create_task(self._after(index * 0.004, run, client))
                (callers if client.kind == "post" else listeners).append(task)
        while not self._stopping.is_set() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        self._stopping.set()
        for task in listeners:
            task.cancel()
        results = await asyncio.gather(*callers, *listeners, return_exceptions=True)
        for thread in threads:
            thread.join()
        for result in results:
            if isinstance(result, Exception):
                raise result

    async def _after(self, seconds, run, client):
        await asyncio.sleep(seconds)
        await run(client)

    def _answered(self, client, unique_id, body):
        reply = json.loads(body)
        if reply["id"] != unique_id:
            raise ValueError("the answer to another request")
        self.answered[client.kind].append(unique_id)
        if client.instances[-1:] != [reply["instance"]]:
            client.instances.append(reply["instance"])
        client.current = reply["instance"]

    def _failed(self, client, what, error=""):
        if len(self.failures) < TOLD_FAILURES:  # pytest shows these beside a failed test
            log.info(f"{datetime.now(UTC):%T.%f} {client.kind} after {client.instances[-1:]}: {what} {error}")
        self.failures.append((client.kind, what))
        client.current = None

    def _connected(self, client, instance):
        if client.lost_at is not None:
            self.reconnect_seconds.append(time.monotonic() - client.lost_at)
        client.instances.append(instance)
        client.current, client.lost_at = instance, None

    def _disconnected(self, client):
        client.current, client.lost_at = None, time.monotonic()

    async def _post(self, client):
        """One keep-alive connection. aiohttp never retries a POST."""
        path = f"/slow?seconds={client.slow_seconds}" if client.slow_seconds else "/work"
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=CALL_TIMEOUT)) as session:
            while not self._stopping.is_set():
                unique_id = uuid.uuid4().hex
                try:
                    async with session.post(f"http://{self._address}{path}", data=unique_id) as response:
                        body = await response.read()
                    if response.status == 200:
                        self._answered(client, unique_id, body)
                    else:
                        self._failed(client, f"status {response.status}")
                except (aiohttp.ClientError, OSError, ValueError) as error:
                    self._failed(client, type(error).__name__, error)
                await asyncio.sleep(0 if client.slow_seconds and client.current else self._pause)

    def _call_grpc(self, client):
        import grpc

        # Without a pool of its own, every channel would share one connection.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(self._grpc_address, options) as channel:
            work = channel.unary_unary("/sample.App/Work")
            while not self._stopping.is_set():
                unique_id = uuid.uuid4().hex
                try:
                    self._answered(client, unique_id, work(unique_id.encode(), timeout=CALL_TIMEOUT))
                except grpc.RpcError as error:
                    self._failed(client, error.code().name)
                except ValueError as error:
                    self._failed(client, type(error).__name__, error)
                self._stopping.wait(self._pause)

    async def _websocket(self, client):
        url = f"ws://{self._address}/ws"
        while not self._stopping.is_set():
            try:
                async with connect(
                    url, proxy=None, compression=None, open_timeout=CALL_TIMEOUT, close_timeout=2
                ) as socket:
                    await self._chat(client, socket)
            except ConnectionClosed as closed:
                self.closes.append(
                    (time.monotonic(), closed.rcvd.code if closed.rcvd and closed.sent else ABNORMAL)
                )
                self._disconnected(client)
            except (WebSocketException, OSError, EOFError) as error:
                self._failed(client, type(error).__name__, error)
            await asyncio.sleep(RECONNECT_PAUSE)

    async def _chat(self, client, socket):
        self._connected(client, await socket.recv())
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WEBSOCKET_MESSAGE_SECONDS):
                    await socket.wait_closed()
            message = uuid.uuid4().hex
            await socket.send(message)
            if await socket.recv() != message:
                self._failed(client, "a wrong echo")

    async def _stream(self, client):
        timeout = aiohttp.ClientTimeout(sock_read=CALL_TIMEOUT, connect=CALL_TIMEOUT)
        while not self._stopping.is_set():
            try:
                async with (
                    aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session,
                    session.get(f"http://{self._address}/events") as response,
                ):
                    end = await self._read_events(client, response)
                    self.stream_ends[end] += 1
                    self._disconnected(client)
            except (aiohttp.ClientError, OSError) as error:
                self._failed(client, type(error).__name__, error)
            await asyncio.sleep(RECONNECT_PAUSE)

    async def _read_events(self, client, response):
        pending = b""
        try:
            async for data in response.content.iter_any():
                *events, pending = (pending + data).split(b"\n\n")
                for event in events:
                    fields = json.loads(event.removeprefix(b"data: "))
                    if fields["number"] == 0:
                        self._connected(client, fields["instance"])
        except (aiohttp.ClientError, OSError):
            return "cut"
        except ValueError:
            return "torn"
        return "torn" if pending else "whole"
