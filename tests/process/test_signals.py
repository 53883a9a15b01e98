import signal
import sys

from tests.support.net import wait_until

ECHO_SIGNALS = """
import signal
awaited = {signal.SIGTTIN, signal.SIGTTOU}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("listening for signals", flush=True)
while True:
    print("app got", signal.Signals(signal.sigwait(awaited)).name, flush=True)
"""


def test_the_signals_that_add_and_remove_gunicorns_workers_are_passed_on(serve):
    agent = serve(wrap=[sys.executable, "-c", ECHO_SIGNALS])
    wait_until(lambda: "listening for signals\n" in agent.output)
    for number in (signal.SIGTTIN, signal.SIGTTOU):
        agent.signal(number)
        wait_until(lambda number=number: f"app got {number.name}" in agent.output)
    assert agent.ready
