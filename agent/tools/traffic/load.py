"""Runs the clients of all URLs side by side."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from agent.tools.traffic.client import Client
from agent.tools.traffic.http_client import HttpClient
from agent.tools.traffic.result import Result
from agent.tools.traffic.tally import Tally
from agent.tools.traffic.target import Target
from agent.tools.traffic.websocket_client import WebSocketClient


def client_class(target: Target) -> type[Client]:
    """Return the client for a URL. A gRPC URL raises ImportError if the extra is not installed."""
    if target.kind == "grpc":
        from agent.tools.traffic.grpc_client import GrpcClient

        return GrpcClient
    return WebSocketClient if target.kind == "websocket" else HttpClient


async def run_load(tally: Tally, until: Callable[[], Awaitable[object]]) -> Result:
    """Send traffic until `until` returns. The result is taken first, so stopping counts no failure."""
    clients = [
        asyncio.create_task(client_class(each.target)(each).run(index / each.target.options.rate))
        for each in tally.targets
        for index in range(each.target.options.connections)
    ]
    tasks = [asyncio.ensure_future(until()), *clients]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()  # A client ends only by a bug, which must not look like a pass.
        return tally.result()
    finally:
        await stop(*tasks)


async def stop(*tasks: asyncio.Future[Any]) -> None:
    # A cancellation can be lost where it meets a timeout, so it is repeated.
    while pending := [task for task in tasks if task.cancel()]:
        await asyncio.wait(pending, timeout=2)
