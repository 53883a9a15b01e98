"""`drain-agent traffic` gates a real redeploy."""

import contextlib
import json

import pytest

from agent.tools.traffic.load import run_load
from agent.tools.traffic.router import Router
from agent.tools.traffic.tally import Tally
from agent.tools.traffic.target import Options, Target
from tests.support import app
from tests.support.agent import COMMAND
from tests.support.net import accepts, free_port, until
from tests.support.process import Process
from tests.traffic.servers import grpc_server

CONNECTIONS = 4


@pytest.fixture
def redeploy(tmp_path, start_agent):
    """Replaces an app that dies at once on SIGTERM. Gives traffic's exit status, output and figures."""

    async def start(stack, name, with_agent):
        port = free_port()
        command = app.command(port, name=name, record=tmp_path / name)
        if with_agent:
            agent = await start_agent(port, wrap=command, STREAM_GRACE="100ms").reaches("serving")
            return agent, agent.port
        process = stack.enter_context(Process(command, tmp_path / f"{name}.log"))
        await until(lambda: accepts(port))
        return process, port

    def handled(name):
        return len((tmp_path / name).read_text().splitlines())

    async def run(with_agent):
        async with contextlib.AsyncExitStack() as stack:
            old, old_port = await start(stack, "old", with_agent)
            _, new_port = await start(stack, "new", with_agent)
            router = await stack.enter_async_context(Router(old_port))
            address = f"127.0.0.1:{router.port}"
            # The app records each body, and the stream needs a GET.
            urls = [f"http://{address}/slow?seconds=0.2", f"ws://{address}/ws", f"http://{address}/events"]
            options = ["-c", CONNECTIONS, "-X", "GET", "--body", "id", "--json", tmp_path / "run.json"]
            traffic = stack.enter_context(Process([COMMAND, "traffic", *urls, *options], tmp_path / "output"))
            await until(lambda: handled("old") >= 3 * CONNECTIONS)
            router.backend_port = new_port
            old.signal()
            await until(lambda: not old.running)
            before = handled("new")
            await until(lambda: handled("new") >= before + 3 * CONNECTIONS)
            traffic.signal()
            await until(lambda: not traffic.running)
        print(traffic.output)
        return traffic.wait(), traffic.output, json.loads((tmp_path / "run.json").read_text())

    return run


async def test_a_redeploy_without_the_agent_fails_with_the_right_causes(redeploy):
    exit_status, output, figures = await redeploy(with_agent=False)
    assert (exit_status, figures["passed"]) == (1, False)
    causes = [[group["cause"] for group in target["failures"]] for target in figures["targets"]]
    assert causes == [["reset_reused"], ["websocket_cut"], ["stream_cut"]]
    assert "reset on a reused connection" in output
    assert "in front of the app with `drain-agent inject`" in output


async def test_a_redeploy_with_the_agent_passes_and_every_client_moves_once(redeploy):
    exit_status, output, figures = await redeploy(with_agent=True)
    assert (exit_status, figures["passed"]) == (0, True)
    assert [target["counts"]["moves"] for target in figures["targets"]] == [CONNECTIONS] * 3
    assert [target["kind"] for target in figures["targets"]] == ["http", "websocket", "event-stream"]
    assert "PASSED: nothing failed" in output


async def test_grpc_calls_move_off_a_draining_agent_with_no_failure(start_agent):
    async with grpc_server() as address:
        agent = await start_agent(address).reaches("serving")
        async with Router(agent.port) as router:
            tally = Tally([Target(f"grpc://127.0.0.1:{router.port}", Options(connections=1, rate=1))])

            async def drain():
                await until(lambda: tally.counts.ok)
                router.backend_port = int(address.split(":")[1])
                agent.signal()
                await agent.exits()
                await until(lambda: tally.counts.moves or tally.counts.failed)

            result = await run_load(tally, drain)
    assert (result.passed, result.counts.moves) == (True, 1)
    assert agent.report["connections"]["http2"] == {"graceful": 1, "forced": 0}
