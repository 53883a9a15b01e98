"""How much the agent adds to a rollout on Kubernetes, and how long `inject` takes.

Two Deployments of the sample app replace their pods one at a time, in turn, under keep-alive and WebSocket
load. One has the agent as `inject` adds it, and the other a preStop sleep of 5 s. A rollout lasts from
`kubectl rollout restart` until `kubectl rollout status` returns. It needs the cluster and the images of the
Kubernetes tests.
"""

import argparse
import io
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import cli
from tests.inject import manifests
from tests.kubernetes.cluster import Namespace
from tests.kubernetes.services import Service, inject, web, written

REPLICAS = 3
MOST_ADDED_SECONDS = 1.5  # This is for each replica.
MOST_SECONDS_FOR_ONE = 1.0
FEW, MANY = 100, 500
MOST_GROWTH = 1.5  # This bounds the time for each of MANY workloads, as a multiple of that for each of FEW.


@dataclass
class Contender:
    service: Service
    seconds: list[float] = field(default_factory=list)
    lost: int = 0

    def roll_out(self) -> None:
        def timed() -> None:
            start = time.monotonic()
            self.service.namespace.kubectl("rollout", "restart", self.service.workload)
            self.service.namespace.wait_rolled_out()
            self.seconds.append(time.monotonic() - start)

        if losses := self.service.under_load(timed):
            self.lost += sum(losses.values())
            self.service.change_address()


def manifest(**fields: object) -> str:
    deployment, service = manifests.read(written(web(**fields), replicas=REPLICAS))
    deployment["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    return str(manifests.written(deployment, service))


def measure_rollouts(rounds: int) -> dict[str, bool]:
    texts = {
        "A preStop sleep of 5 s": manifest(lifecycle={"preStop": {"sleep": {"seconds": 5}}}),
        "The agent": inject(manifest()),
    }
    # A namespace prints its events when it is deleted, and those are not results.
    with redirect_stdout(io.StringIO()), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contenders = {name: Contender(Service(stack.enter_context(Namespace(folder)))) for name in texts}
        for name, contender in contenders.items():
            contender.service.apply(texts[name])
        for number in range(1, rounds + 1):
            for name, contender in contenders.items():
                contender.roll_out()
                cli.progress(f"round {number}: {name}: {contender.seconds[-1]:.1f} s")
    sleep, agent = contenders.values()
    added = (statistics.median(agent.seconds) - statistics.median(sleep.seconds)) / REPLICAS
    rows = [
        (
            name,
            f"{statistics.median(each.seconds):.1f}",
            f"{min(each.seconds):.1f} to {max(each.seconds):.1f}",
            each.lost,
        )
        for name, each in contenders.items()
    ]
    print(
        cli.table([f"{REPLICAS} replicas, {rounds} rounds", "Median (s)", "Range (s)", "Lost"], rows),
        end="\n\n",
    )
    return {
        f"the agent adds at most {MOST_ADDED_SECONDS} s a replica ({added:.2f} s)": added
        <= MOST_ADDED_SECONDS,
        "the agent loses nothing": agent.lost == 0,
        "the sleep loses something, so the load can show a loss": sleep.lost > 0,
    }


def time_inject(workloads: int) -> float:
    """Return the best of three times for the whole command, on one file."""
    names = [f"web-{number}" for number in range(workloads)]
    pairs = [(manifests.workload(name=name), manifests.service(8080, name=name, app=name)) for name in names]
    text, seconds = manifests.written(*(each for pair in pairs for each in pair)), []
    for _ in range(3):
        start = time.monotonic()
        inject(text)
        seconds.append(time.monotonic() - start)
    return min(seconds)


def measure_inject() -> dict[str, bool]:
    seconds = {count: time_inject(count) for count in (1, FEW, MANY)}
    print(
        cli.table(["Workloads in one file", "inject (s)"], [(n, f"{s:.2f}") for n, s in seconds.items()]),
        end="\n\n",
    )
    growth = ((seconds[MANY] - seconds[1]) / MANY) / ((seconds[FEW] - seconds[1]) / FEW)
    return {
        f"inject takes under {MOST_SECONDS_FOR_ONE:g} s for one workload": seconds[1] < MOST_SECONDS_FOR_ONE,
        f"its time grows in proportion ({growth:.2f} times as long for each)": growth <= MOST_GROWTH,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=cli.count, default=5)
    cli.add_choices(parser, "--only", ["inject", "rollout"])
    given = parser.parse_args()
    if "rollout" in given.only and not os.environ.get("KUBECONFIG"):
        parser.error("set KUBECONFIG to a cluster that this may deploy to, or pass --only inject")
    checks = measure_inject() if "inject" in given.only else {}
    return cli.verdict(checks | (measure_rollouts(given.rounds) if "rollout" in given.only else {}))


if __name__ == "__main__":
    sys.exit(main())
