import asyncio
import contextlib
import logging
import os
from unittest import mock

import pytest

from agent.config.settings import load_settings
from agent.consul import create_discovery
from agent.consul.options import consul_options
from tests.support.agent import clean_environment
from tests.support.consul import Consul
from tests.support.faults import FaultyProxy
from tests.support.net import until


@pytest.fixture
def start_consul(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Consul(tmp_path, **options))


@pytest.fixture(scope="module")
def shared_consul(tmp_path_factory):
    with Consul(tmp_path_factory.mktemp("consul")) as consul:
        yield consul


@pytest.fixture
def consul(shared_consul):
    """An empty Consul, which the test may stop. Emptying one is much quicker than starting one."""
    if not shared_consul.process.running:
        shared_consul.start()
    for service_id in shared_consul.services():
        shared_consul.deregister(service_id)
    for node in shared_consul.get("/v1/catalog/nodes"):
        if node["Node"] != shared_consul.node:
            shared_consul.put("/v1/catalog/deregister", {"Node": node["Node"]})
    return shared_consul


@pytest.fixture
def proxy(consul):
    with FaultyProxy(consul.port) as proxy:
        yield proxy


@pytest.fixture
def options_for():
    """The options for whole variable names in `env`, and DRAIN_ ones by keyword. Nothing listens."""

    def load(env, **settings):
        settings = {"LISTEN": "127.0.0.1:8080", "APP_ADDRESS": "3000"} | settings
        named = {f"DRAIN_{name}": str(value) for name, value in settings.items()}
        with mock.patch.dict(os.environ, clean_environment() | named | env, clear=True):
            return consul_options(load_settings())

    return load


@pytest.fixture
async def discover(options_for, caplog):
    """Starts the agent's discovery alone, in this process. Ask for it after `consul` and `proxy`."""
    caplog.set_level(logging.INFO, "agent")
    started = []

    def start(env, *, ready=True, **settings):
        discovery = create_discovery(options_for(env, **settings))
        started.append(discovery)
        discovery.start()
        discovery.set_ready(ready)
        return discovery

    yield start
    await asyncio.gather(*(discovery.close(0) for discovery in started))
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.fixture
def offered():
    """Waits until a discovery has seen this many of its services offered."""

    def count(discovery):
        return sum(service["offered"] for service in discovery.status()["services"])

    return lambda discovery, services=1: until(lambda: count(discovery) == services, "an offer")


@pytest.fixture
def withdraw():
    """Withdraws, and waits as the lifecycle does: looking only when it is told of a change."""

    async def run(discovery):
        changed = asyncio.Event()
        discovery.withdraw(changed.set)
        async with asyncio.timeout(30):
            while discovery.withdrawal == "pending":
                await changed.wait()
                changed.clear()
        return discovery.withdrawal

    return run


@pytest.fixture
def warnings(caplog):
    return lambda: [record.message for record in caplog.records if record.levelno >= logging.WARNING]
