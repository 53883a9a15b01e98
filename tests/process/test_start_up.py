"""The agent starts lightly, and the tricks that make it so stay hidden from the app."""

from pathlib import Path

from tests.support.net import wait_until
from tests.support.process import children


def test_the_running_agent_has_no_pydantic_and_no_child(serve):
    agent = serve()
    libraries = Path(f"/proc/{agent.pid}/maps").read_text()
    assert ("uvloop" in libraries, "pydantic" in libraries, children(agent.pid)) == (True, False, [])


def test_a_wrapped_app_gets_the_environment_as_it_was_given(serve):
    script = 'echo "app sees $SSL_CERT_FILE,$PYDANTIC_DISABLE_PLUGINS."; exec sleep 60'
    agent = serve(wrap=["sh", "-c", script], env={"SSL_CERT_FILE": "/own.pem"})
    wait_until(lambda: "app sees /own.pem,.\n" in agent.output)
