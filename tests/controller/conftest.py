import asyncio
import contextlib

import pytest
from kubernetes_asyncio import client

from agent.controller.api import Api
from agent.controller.metrics import Metrics
from tests.controller.stand_in import StandIn


@pytest.fixture
async def stand_in():
    async with StandIn() as server:
        yield server


@pytest.fixture
async def cluster(stand_in):
    """The controller's client, connected to the stand-in."""
    configuration = client.Configuration(host=f"http://127.0.0.1:{stand_in.port}")
    configuration.trust_env = False
    async with client.ApiClient(configuration) as api_client:
        yield Api(api_client, Metrics().api_errors)


@pytest.fixture
async def start(cluster):
    """Runs coroutines until the test ends. One that crashed fails the test."""
    tasks = []
    yield lambda coroutine: tasks.append(asyncio.create_task(coroutine))
    for task in tasks:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
