"""Measures the controller's admission time and memory, with a large cluster fed by a stand-in API server.

While pods are admitted at a fixed rate, the metrics are scraped and running pods drain and are replaced.
Each admission is timed from the moment it was due, so a stall counts against every request that it delays.
"""

import argparse
import asyncio
import gc
import json
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import aiohttp

from agent.controller.injector import Injector
from agent.controller.surroundings import Surroundings
from benchmarks import cli, machine
from tests.controller import objects
from tests.controller.stand_in import ControllerProcess, StandIn, total
from tests.support.net import until

MOST_MILLISECONDS, MOST_MIB = 20, 200
NAMESPACES = 20
SCRAPE_SECONDS, DRAINS_A_SECOND = 15, 5
QUIET_ADMISSIONS = 200
# A real pod's status and managed fields are larger than its spec.
BOOKKEEPING = [{"manager": "kubelet", "fieldsV1": {f"f:field{number}": {".": {}} for number in range(150)}}]


def app_of(number: int) -> tuple[str, str]:
    return f"app{number}", f"team{number % NAMESPACES}"


def populate(stand_in: StandIn, pods: int, services: int) -> None:
    injector = Injector(objects.IMAGE, "system", Surroundings())
    for number in range(services):
        app, namespace = app_of(number)
        stand_in.put("services", objects.service("http", app, namespace))
        stand_in.put("replicasets", objects.replica_set(app, namespace))
        pod = injector.inject(objects.new_pod(app, namespace))
        pod["metadata"]["managedFields"] = BOOKKEEPING
        for replica in range(number, pods, services):
            stand_in.put("pods", objects.running(pod, f"{app}-{replica}"))


async def admit(controller: ControllerProcess, count: int, rate: int, services: int) -> list[float]:
    """Return the milliseconds that each admission took."""
    bodies = [json.dumps(objects.review(objects.new_pod(*app_of(each % services)))) for each in range(count)]

    async def one(session: aiohttp.ClientSession, body: str, due: float) -> float:
        try:
            _, _, text = await controller.post(session, data=body)
        except aiohttp.ClientError as error:
            raise machine.BenchmarkError(f"the webhook did not answer: {error}") from None
        if "patch" not in json.loads(text)["response"]:
            raise machine.BenchmarkError(f"a pod was not given the agent: {text}")
        return 1000 * (time.perf_counter() - due)

    async with controller.session() as session:
        began, calls = time.perf_counter(), []
        for number, body in enumerate(bodies):
            due = began + number / rate
            await asyncio.sleep(due - time.perf_counter())
            calls.append(asyncio.create_task(one(session, body, min(due, time.perf_counter()))))
        return await asyncio.gather(*calls)


async def scrape(controller: ControllerProcess) -> None:
    while True:
        await asyncio.sleep(SCRAPE_SECONDS / 2)
        await controller.get("/metrics")
        await asyncio.sleep(SCRAPE_SECONDS / 2)


async def replace_pods(stand_in: StandIn, count: int) -> None:
    for pod in list(stand_in.objects["pods"].values())[:count]:
        stand_in.put("pods", objects.running(pod, pod["metadata"]["name"] + "-new"))
        stand_in.put("pods", objects.deleting(pod))
        stand_in.delete("pods", objects.ended(objects.deleting(pod), objects.report()))
        await asyncio.sleep(1 / DRAINS_A_SECOND)


async def measure(folder: Path, options: argparse.Namespace) -> int:
    drains = min(options.pods, int(options.seconds * DRAINS_A_SECOND))
    async with StandIn() as stand_in:
        populate(stand_in, options.pods, options.services)
        gc.freeze()  # a collection in this process would be taken for the controller's delay
        began = time.perf_counter()
        with ControllerProcess(folder, stand_in) as controller:
            await controller.wait_ready()
            start_seconds = time.perf_counter() - began
            await until(lambda: stand_in.objects["configmaps"], "the roster to be saved")

            calls_before = len(stand_in.calls)
            await admit(controller, QUIET_ADMISSIONS, options.rate, options.services)
            calls = Counter(call[:2] for call in stand_in.calls[calls_before:])

            cpu_before = machine.cpu_seconds(controller.pid)
            scraping = asyncio.create_task(scrape(controller))
            times, _ = await asyncio.gather(
                admit(controller, int(options.rate * options.seconds), options.rate, options.services),
                replace_pods(stand_in, drains),
            )
            scraping.cancel()
            cpu = 100 * (machine.cpu_seconds(controller.pid) - cpu_before) / options.seconds
            await until(lambda: len(stand_in.events()) >= drains, "an Event for each drain")
            counted = total((await controller.get("/metrics"))[1], "drains_total", outcome="clean")
            mib = machine.peak_resident_kib(controller.pid) / 1024

    p99 = statistics.quantiles(times, n=100)[-1]
    print(f"{options.pods} pods, {options.services} Services, {options.rate} admissions a second", end="")
    print(f" for {options.seconds:g} s, on {machine.describe()}\n")
    row = [f"{each:.1f}" for each in (statistics.median(times), p99, max(times), cpu, mib, start_seconds)]
    print(
        cli.table(
            [
                "Median, ms",
                "99th percentile, ms",
                "Slowest, ms",
                "CPU, % of a core",
                "Peak memory, MiB",
                "Start, s",
            ],
            [row],
        )
    )
    return cli.verdict(
        {
            f"the 99th percentile is under {MOST_MILLISECONDS} ms": p99 < MOST_MILLISECONDS,
            f"memory stays under {MOST_MIB} MiB": mib < MOST_MIB,
            f"{QUIET_ADMISSIONS} admissions made no API call (seen: {dict(calls)})": not calls,
            f"{drains} drains have one Event and one count each": counted == len(stand_in.events()) == drains,
        }
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="make controller-bench", description=__doc__)
    parser.add_argument("--pods", type=cli.count, default=5000)
    parser.add_argument("--services", type=cli.count, default=2000)
    parser.add_argument("--rate", type=cli.count, default=50, help="admissions a second")
    parser.add_argument("--seconds", type=cli.seconds, default=30)
    options = parser.parse_args()
    return cli.run(lambda folder: measure(folder, options))


if __name__ == "__main__":
    sys.exit(main())
