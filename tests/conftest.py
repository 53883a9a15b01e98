import contextlib

import pytest

from tests.support.agent import Agent
from tests.support.process import Process
from tests.support.raw import RawApp


@pytest.fixture
def start_agent(tmp_path):
    """Starts real agents, with `Agent`'s arguments. Their logs show when a test fails."""
    with contextlib.ExitStack() as stack:

        def start(app_address, **options):
            agent = Agent(tmp_path, app_address, **options)
            stack.callback(lambda: print(agent.output))
            return stack.enter_context(agent)

        yield start


@pytest.fixture
def start_raw_app():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(RawApp(**options)))


@pytest.fixture
def raw_app(start_raw_app):
    return start_raw_app()


@pytest.fixture
def serve(start_agent, raw_app):
    """Starts an agent in front of `raw_app`, and waits until it serves."""
    return lambda **options: start_agent(raw_app.port, **options).wait_phase("serving")


@pytest.fixture
def start_process(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda command, **options: stack.enter_context(
            Process(command, tmp_path / "others.log", **options)
        )
