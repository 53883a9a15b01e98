"""The monitor against real sockets, with short times."""

import asyncio
import contextlib
import errno
import math
import socket
import subprocess
import sys

import pytest

from agent.base import steering
from agent.config.settings import load_settings
from agent.workload.health import HealthMonitor
from tests.support.net import free_port, until
from tests.support.programs import unavailable

NO_CONTENT = b"HTTP/1.1 204 No Content\r\n\r\n"


class Watch:
    """Stands where the relay and the lifecycle do."""

    def __init__(self):
        self.problems = []
        self.answering = False
        self.timeouts = 0

    def set_app_listens(self, port_name, listens, host):
        return None

    def last_answer_at(self, port_name):
        self.timeouts += 1
        return asyncio.get_running_loop().time() if self.answering else -math.inf

    async def sees(self, words):
        """Waits for a new result with these words, or for a healthy one with None."""
        seen = len(self.problems)
        await until(lambda: any(words in (p or "") if words else not p for p in self.problems[seen:]), words)

    async def waits_for_results(self, count):
        total = len(self.problems) + count
        await until(lambda: len(self.problems) >= total)


@pytest.fixture
async def watch():
    tasks = []

    def watch(address, **settings):
        usual = {
            "LISTEN": 1,
            "APP_ADDRESS": address,
            "APP_CHECK_INTERVAL": "10ms",
            "APP_CHECK_TIMEOUT": "100ms",
        }
        variables = {f"DRAIN_{name}": str(value) for name, value in (usual | settings).items()}
        watch = Watch()
        loaded = load_settings(None, variables)
        watch.monitor = HealthMonitor(loaded, watch, lambda problem, gone: watch.problems.append(problem))
        tasks.append(asyncio.create_task(watch.monitor.run()))
        return watch

    yield watch
    for task in tasks:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
    await asyncio.sleep(0.01)  # cancelled requests close their sockets


@pytest.fixture(params=["tcp", "unix"])
def listener(request, tmp_path_factory):
    """A socket with a short queue that nobody accepts from, and its address."""
    if request.param == "unix":
        path = str(tmp_path_factory.mktemp("app") / "socket")
        sock, address = socket.create_server(path, family=socket.AF_UNIX, backlog=4), f"unix:{path}"
    else:
        sock = socket.create_server(("127.0.0.1", address := free_port()), backlog=4)
    with sock:
        sock.setblocking(False)
        yield sock, address


def empty_queue(sock):
    count = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            sock.accept()[0].close()
            count += 1
    return count


@contextlib.asynccontextmanager
async def answering(sock, answer):
    """Accepts from `sock`. `answer(request)` gives the bytes to send, or None for no answer."""

    async def serve(accepted):
        reader, writer = await asyncio.open_connection(sock=accepted)
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            if data := answer(await reader.readuntil(b"\r\n\r\n")):
                writer.write(data)
            else:
                await reader.read()

    def accept():  # a cancelled `sock_accept` can take a connection and leave it open
        with contextlib.suppress(BlockingIOError):
            sockets.append(sock.accept()[0])
            tasks.append(loop.create_task(serve(sockets[-1])))

    loop, sockets, tasks = asyncio.get_running_loop(), [], []
    loop.add_reader(sock, accept)
    try:
        yield
    finally:
        loop.remove_reader(sock)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(0)  # the transports close theirs
        for accepted in sockets:
            accepted.close()


async def test_port_checks_leave_a_hung_apps_queue_free_and_see_it_die(watch, listener):
    sock, address = listener
    watching = watch(address)
    await watching.waits_for_results(20)
    assert empty_queue(sock) <= 2  # a Unix socket's first check, and one for a stalled machine
    sock.close()
    await watching.sees("connection refused")


async def test_a_hung_app_fails_with_one_request_in_its_queue_and_recovers(watch, listener):
    sock, address = listener
    watching = watch(address, APP_CHECK="/up")
    async with answering(sock, lambda request: NO_CONTENT):
        await watching.sees(None)
    await watching.sees("no answer within 0.1s")
    watching.timeouts = 0
    await until(lambda: watching.timeouts >= 4)
    assert empty_queue(sock) <= 2  # the second is a Unix socket's first check, on a slow machine
    async with answering(sock, lambda request: NO_CONTENT):
        await watching.sees(None)


async def test_a_request_that_the_app_took_and_lost_is_made_again(watch, listener):
    sock, address = listener
    answers = iter([None] * 4)
    async with answering(sock, lambda request: next(answers, NO_CONTENT)):
        await watch(address, APP_CHECK="/up").sees(None)
    assert list(answers) == []


async def test_a_full_queue_fails_only_once_clients_get_no_answers(watch, listener):
    sock, address = listener
    watching = watch(address)
    watching.answering = True
    await watching.sees(None)
    with contextlib.ExitStack() as clients:
        for _ in range(8):
            client = clients.enter_context(socket.socket(sock.family))
            client.setblocking(False)
            client.connect_ex(sock.getsockname())
        watching.monitor.check_soon()
        watching.problems.clear()
        watching.timeouts = 0
        await until(lambda: watching.timeouts >= 5)
        assert set(watching.problems) == {None}
        watching.answering = False
        await watching.sees("too busy")


async def test_bad_answers_are_counted_and_a_path_is_asked_as_written(watch, listener):
    sock, address = listener
    statuses, asked = iter([204, 500, 500, 204, 500, 500, 503]), set()

    def answer(request):
        asked.add(request.partition(b"\r\n")[0])
        return b"HTTP/1.1 %d \r\n\r\n" % next(statuses, 503)

    async with answering(sock, answer):
        watching = watch(address, APP_CHECK="/up/é?deep=1", APP_CHECK_FAILURES=3, APP_CHECK_TIMEOUT=20)
        await watching.sees("answered 503")
    assert not any("answered 500" in str(problem) for problem in watching.problems)
    assert asked == {b"GET /up/%C3%A9?deep=1 HTTP/1.1"}


async def test_a_long_interval_spares_the_app_but_hides_neither_its_death_nor_a_bad_restart(watch):
    port, requests = free_port(), []
    watching = watch(port, APP_CHECK="/up", APP_CHECK_INTERVAL="1h", APP_CHECK_TIMEOUT=20)
    with socket.create_server(("127.0.0.1", port)) as sock:
        sock.setblocking(False)
        async with answering(sock, lambda request: requests.append(request) or NO_CONTENT):
            await watching.sees(None)
            await watching.waits_for_results(2)
    assert len(requests) == 1
    await watching.sees("connection refused")
    watching.problems.clear()
    with socket.create_server(("127.0.0.1", port)) as sock:
        sock.setblocking(False)
        async with answering(sock, lambda request: b"HTTP/1.1 503 \r\n\r\n"):
            await watching.sees("answered 503")
    assert None not in watching.problems


async def test_a_long_interval_does_not_delay_an_app_that_is_warming_up(watch):
    port, answers = free_port(), [NO_CONTENT, b"HTTP/1.1 503 \r\n\r\n"]
    watching = watch(port, APP_CHECK="/up", APP_CHECK_INTERVAL="1h", APP_CHECK_TIMEOUT=20)
    with socket.create_server(("127.0.0.1", port)) as sock:
        sock.setblocking(False)
        async with answering(sock, lambda request: answers.pop()):
            await watching.sees(None)
    assert answers == []


async def test_in_transparent_mode_checks_are_exempt_and_a_lack_of_descriptors_is_no_verdict(
    watch, monkeypatch
):
    marked, shortage = [], []

    def exempt(sock):
        marked.append(sock)
        if shortage:
            raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(steering, "exempt", exempt)
    with socket.create_server(("127.0.0.1", port := free_port())) as sock:
        sock.setblocking(False)
        async with answering(sock, lambda request: NO_CONTENT):
            watching = watch(port, TRANSPARENT="true", APP_CHECK="/up", APP_CHECK_TIMEOUT=20)
            await watching.sees(None)
            assert len(marked) >= 2
            shortage.append(True)
            marked.clear()
            await until(lambda: len(marked) >= 10)
    assert watching.problems[-1] is None


OUT_OF_PORTS = """
import asyncio, socket, subprocess, pathlib, uvloop
from agent.base.ports import Address
from agent.workload import dial, probe

async def outcome(host, port):
    try:
        return await probe.probe_port(Address(host, port), transparent=False)
    except (OSError, dial.Inconclusive) as error:
        return "refused" if isinstance(error, OSError) else "inconclusive"

async def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    pathlib.Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("40000 40003")
    pathlib.Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6").write_text("1")
    app = socket.create_server(("127.0.0.1", 3000))
    print(await outcome("127.0.0.1", 3000), await outcome("localhost", 3001), await outcome("::1", 3000))
    clients = [socket.create_connection(("127.0.0.1", 3000)) for _ in range(4)]
    print(await outcome("127.0.0.1", 3000), await outcome("localhost", 3000))

uvloop.run(main())
"""


def test_running_out_of_ports_is_not_the_apps_death():
    namespace = ["unshare", "--user", "--map-root-user", "--net"]
    if subprocess.run([*namespace, "sh", "-c", "ip link"], capture_output=True).returncode:
        unavailable("this needs `ip`, and leave to make a network namespace")
    output = subprocess.check_output([*namespace, sys.executable, "-c", OUT_OF_PORTS], text=True)
    assert output.split() == ["127.0.0.1", "refused", "refused", "inconclusive", "inconclusive"]


async def test_with_a_hold_the_ports_are_watched_closely(watch, listener, monkeypatch):
    monkeypatch.setattr("agent.workload.health.LONGEST_PORT_INTERVAL", 3600)
    sock, address = listener
    plain, held = (watch(address, APP_CHECK_INTERVAL="1h", HOLD=hold) for hold in ("off", "10s"))
    await until(lambda: plain.problems and held.problems)
    sock.close()
    await held.sees("refused")
    assert plain.problems == [None]
