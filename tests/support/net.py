"""Loopback ports, single HTTP calls, and waiting on conditions."""

import asyncio
import contextlib
import http.client
import inspect
import itertools
import json
import os
import socket
import time

# Below the kernel's ephemeral range and Nomad's dynamic one, so no client takes a port before its server.
FIRST_PORT, PORT_COUNT = 10000, 10000
_offsets = itertools.count(os.getpid() * 211)
_claims = []


def free_port():
    """A port that no other test process is given for as long as this one lives."""
    for offset in itertools.islice(_offsets, PORT_COUNT):
        port = FIRST_PORT + offset % PORT_COUNT
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.99", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim.detach())
        return port
    raise RuntimeError("no free port")


def release_ports():
    """Give back every port of this process, which must have stopped whatever listened on them."""
    while _claims:
        os.close(_claims.pop())


def accepts(port, host="127.0.0.1"):
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True


def fetch(port, path, *, host="127.0.0.1", method="GET", body=None, headers=None, timeout=10):
    """Status and text of one request, on a connection of its own. A body is sent as JSON."""
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=timeout)) as connection:
        connection.request(method, path, None if body is None else json.dumps(body), headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def wait_until(condition, what="", timeout=30):
    """Poll until `condition()` is truthy, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or _source(condition)}"
        time.sleep(0.02)
    return value


async def until(condition, what="", timeout=30):
    """`wait_until` for async tests. The condition may be async too."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"timed out waiting for {what or _source(condition)}"
        await asyncio.sleep(0.02)


def _source(condition):
    return inspect.getsource(condition).strip() if inspect.isfunction(condition) else repr(condition)
