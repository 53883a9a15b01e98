"""Drain, resume and restart two instances in turn, under mixed load and Consul faults, and lose nothing."""

import argparse
import contextlib
import os
import random
import statistics
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import cli, machine
from tests.rig import Rig
from tests.support import app, faults, launcher
from tests.support.agent import Agent
from tests.support.consul import Consul
from tests.support.load import GOING_AWAY, Load
from tests.support.net import free_port, wait_until
from tests.support.routers import Traefik, traefik_tags

CLIENTS = {"posts": 8, "channels": 2, "websockets": 20, "streams": 4}
TIMERS = {"TIMEOUT": "15s", "MIN_DELAY": "150ms", "QUIET": "250ms", "STREAM_GRACE": "0", "HOLD": "30s"}
RESTART_EVERY = 5  # This many cycles is an odd number, so that both instances have their turn.
SECONDS_A_CYCLE_AT_MOST = 10
WARM_UP_DRAINS, WINDOW = 10, 10
# Pooled connections and the memory allocator account for this much growth, so it is not a leak.
DESCRIPTOR_ALLOWANCE, MEMORY_ALLOWANCE_KIB = 3, 1024


class Instance:
    """An app behind an agent, which reaches Consul through a faulty proxy of its own."""

    def __init__(self, mode: str, consul: Consul, rig: Rig) -> None:
        self.mode, self.consul = mode, consul
        self.record = rig.folder / f"{mode}.ids"
        self.descriptors: list[int] = []
        self.resident_kib: list[int] = []
        self.ports = {"web": free_port(), "grpc": free_port()}
        app_port, app_grpc_port = free_port(), free_port()
        self._command = app.command(app_port, grpc_port=app_grpc_port, name=mode, record=self.record)
        self.proxy = rig.enter_context(faults.FaultyProxy(consul.port))
        settings = TIMERS | {
            "PORTS__GRPC__LISTEN": f"127.0.0.1:{self.ports['grpc']}",
            "PORTS__GRPC__APP_ADDRESS": str(app_grpc_port),
        }
        if mode == "register":
            tags = [tag for name, port in self.ports.items() for tag in traefik_tags(name, port)]
            settings |= {"CONSUL_SERVICE": "web", "PORTS__GRPC__CONSUL_SERVICE": "grpc"}
            settings["CONSUL_SERVICE_TAGS"] = ",".join(tags)
        else:
            self.register_as_nomad()
        env = self.proxy.env | {"NOMAD_ALLOC_ID": "soak"}
        self.agent = rig.enter_context(
            Agent(rig.folder, app_port, port=self.ports["web"], env=env, **settings)
        )
        self._launcher = launcher.launch(self.agent.wait_phase("starting"), self._command)
        rig.callback(lambda: self._launcher.kill())
        # The adopted services have no health check, so Consul lists them before the app is up.
        self.agent.wait_phase("serving")

    def restart_app(self) -> None:
        self._launcher.signal()
        self._launcher.wait()
        self._launcher = launcher.launch(self.agent, self._command)
        self.agent.wait_phase("serving")

    def register_as_nomad(self) -> None:
        for name, port in self.ports.items():
            self.consul.register(name, f"_nomad-task-soak-{name}", port, Tags=traefik_tags(name))

    def registered(self) -> list[str]:
        return [id_ for id_, each in self.consul.services().items() if each["Port"] in self.ports.values()]

    def offered(self) -> list[str]:
        ports = self.ports.items()
        return [name for name, port in ports for each in self.consul.instances(name) if each["Port"] == port]

    def is_back(self) -> bool:
        seen = [service["offered"] for service in self.agent.status.get("consul", {}).get("services", [])]
        return seen == [True, True] and self.offered() == list(self.ports)

    def is_out(self) -> bool:
        return not (self.registered() if self.mode == "register" else self.offered())

    def forget(self) -> None:
        """Drop the services, as a Consul agent that lost its data does. Nomad registers its own again."""
        for service_id in self.registered():
            self.consul.request("PUT", f"/v1/agent/service/deregister/{service_id}")
        if self.mode == "adopt":
            self.register_as_nomad()

    def sample(self) -> None:
        self.descriptors.append(len(os.listdir(f"/proc/{self.agent.pid}/fd")))
        self.resident_kib.append(machine.resident_kib(self.agent.pid))


def _for(seconds: float, fault: Callable[..., Any], share: float = 1, seed: float = 0) -> Callable[..., Any]:
    """Return a handler that applies `fault` to a `share` of the requests in the next `seconds`."""
    end, dice = time.monotonic() + seconds, random.Random(seed)
    return lambda each: fault(each) if time.monotonic() < end and dice.random() < share else each.forward()


def _stale_pool(instance: Instance, dice: random.Random) -> None:
    instance.proxy.reset_connections()
    instance.proxy.inject(_for(1, faults.reset, 0.3, dice.random()))


FAULTS: dict[str, Callable[[Instance, random.Random], object]] = {
    "none": lambda *_: None,
    "resets": _stale_pool,
    "429 or 500": lambda instance, dice: instance.proxy.inject(
        _for(1, faults.answer(dice.choice([429, 500]), "No cluster leader"), 0.4, dice.random())
    ),
    "lost replies": lambda instance, dice: instance.proxy.inject(
        faults.applied_then(dice.choice([faults.answer(504), faults.reset])), "^PUT", dice.randint(1, 4)
    ),
    "dropped writes": lambda instance, dice: instance.proxy.inject(
        faults.answer(200), "^PUT", dice.randint(1, 3)
    ),
    "slow": lambda instance, dice: instance.proxy.inject(
        _for(1, faults.delayed(dice.uniform(0.05, 0.4)), 0.5, dice.random())
    ),
    "outage": lambda instance, dice: instance.proxy.inject(
        _for(dice.choice([0.2, 0.5]), dice.choice([faults.reset, faults.answer(403)]))
    ),
    "forgetting": lambda instance, _: instance.forget(),
    "long outage": lambda instance, dice: instance.proxy.inject(
        _for(3, faults.answer(500, "No cluster leader")), dice.choice(["", "health/"])
    ),
    "hang": lambda instance, dice: instance.proxy.inject(
        faults.hang, dice.choice(["^PUT", "health/", "agent/services"]), 1
    ),
}
RARE = ("long outage", "hang")  # Each outlasts the wait for Consul, and so takes seconds.
WEIGHTS = [1 if name in RARE else 5 for name in FAULTS]


class Soak:
    def __init__(self, instances: Sequence[Instance], router: Traefik, load: Load, seed: int) -> None:
        self.instances, self.router, self.load = instances, router, load
        self.violations: list[str] = []
        self.injected: Counter[str] = Counter()
        self.withdrawals: Counter[str] = Counter()
        self.held_restarts = 0
        self._dice = random.Random(seed)

    def cycle(self, number: int) -> None:
        instance = self.instances[number % len(self.instances)]
        load = self.load
        load.wait_on(timeout=30)
        held = Counter(client.kind for client in load.clients if client.current == instance.mode)
        closes, ends, losses = load.close_codes[GOING_AWAY], load.stream_ends["whole"], Counter(load.losses)

        with self._fault(instance) as fault:
            instance.agent.cli("drain").check_returncode()
            offered = instance.offered()
            report = instance.agent.report
            wait_until(instance.is_out, f"{instance.mode} to be out of Consul", 15)
        load.wait_off(instance.mode, timeout=30)
        self.withdrawals[report["withdrawal"]] += 1
        seen = {
            "websocket": load.close_codes[GOING_AWAY] - closes,
            "http1": held["post"] + load.stream_ends["whole"] - ends,
            "http2": held["grpc"],
        }
        for problem in disagreements(report, seen, Counter(load.losses) - losses, offered):
            self.violations.append(f"cycle {number}, {instance.mode}, {fault}: {problem}")
        instance.sample()

        with self._fault(instance):
            instance.agent.cli("resume").check_returncode()
            wait_until(instance.is_back, f"{instance.mode} to be offered again")
        wait_for_both(self.instances, self.router)

    def held_restart(self, number: int) -> None:
        """Restart one app under DRAIN_HOLD. The other instance is drained, so every client must wait."""
        instance, other = self.instances[number % 2], self.instances[1 - number % 2]
        other.agent.cli("drain").check_returncode()
        self.load.wait_on(instance.mode, timeout=30)
        losses, served = Counter(self.load.losses), instance.agent.metric("held_connections_total")
        instance.restart_app()
        self.load.wait_on(instance.mode, timeout=30)
        self.held_restarts += 1
        report, lost = instance.agent.report, Counter(self.load.losses) - losses
        if lost or (report["outcome"], report["withdrawal"]) != ("clean", "none"):
            self.violations.append(
                f"restart {number}: the clients lost {dict(lost)}; the report says {report}"
            )
        if instance.agent.metric("held_connections_total") == served:
            self.violations.append(f"restart {number}: no connection was held")
        other.agent.cli("resume").check_returncode()
        wait_for_both(self.instances, self.router)

    @contextlib.contextmanager
    def _fault(self, instance: Instance) -> Iterator[str]:
        (name,) = self._dice.choices(list(FAULTS), WEIGHTS)
        self.injected[name] += 1
        strike = threading.Timer(self._dice.uniform(0, 0.15), FAULTS[name], [instance, self._dice])
        strike.start()
        try:
            yield name
        finally:
            strike.join()
            instance.proxy.heal()


def wait_for_both(instances: Sequence[Instance], router: Traefik) -> None:
    wait_until(lambda: all(instance.is_back() for instance in instances), "both to be offered")
    for name in router.ports:
        router.wait_targets(name, *(instance.ports[name] for instance in instances))


def disagreements(
    report: dict[str, Any], seen: dict[str, int], losses: Counter[str], offered: list[str]
) -> Iterator[str]:
    """Yield each way in which a drain's report differs from what the clients and Consul saw.

    The WebSocket counts must be equal. The agent may count more HTTP connections, because the clients'
    count leaves out those that were opened during the drain.
    """
    if losses or report["outcome"] != "clean":
        yield f"the clients lost {dict(losses)}, and the report says {report}"
    for protocol, count in seen.items():
        reported = report["connections"].get(protocol, {}).get("graceful", 0)
        if reported < count or (protocol == "websocket" and reported > count):
            yield f"the clients saw {count} {protocol} connections leave, and the report says {reported}"
    if offered and report["withdrawal"] == "confirmed":
        yield f"the report says confirmed, but Consul offers {offered}"


def unanswered_or_repeated(instances: Sequence[Instance], load: Load) -> Iterator[str]:
    handled = Counter(id_ for instance in instances for id_ in instance.record.read_text().split())
    answered = Counter(id_ for ids in load.answered.values() for id_ in ids)
    if handled != answered:
        yield f"{(handled - answered).total()} requests reached an app twice, or were not answered"
    if load.losses:
        yield f"in all, the clients lost {load.losses}"


def first_and_last(samples: Sequence[int]) -> tuple[float, float]:
    warm = samples[min(WARM_UP_DRAINS, len(samples) // 2) :] or [0]
    return statistics.median(warm[:WINDOW]), statistics.median(warm[-WINDOW:])


def leaks(instance: Instance) -> Iterator[str]:
    for what, samples, allowance in (
        ("descriptors", instance.descriptors, DESCRIPTOR_ALLOWANCE),
        ("resident KiB", instance.resident_kib, MEMORY_ALLOWANCE_KIB),
    ):
        first, last = first_and_last(samples)
        if last > first + allowance:
            yield f"{instance.mode}: {what} grew from {first:g} to {last:g}"


def stop(instance: Instance) -> Iterator[str]:
    instance.agent.signal()
    if status := instance.agent.wait():
        yield f"{instance.mode}: the agent exited with {status}"
    if not instance.is_out():
        yield f"{instance.mode}: {instance.registered()} left behind in Consul"
    yield from (f"{instance.mode}: logged {line}" for line in instance.agent.logs if line["level"] == "error")


def summary(soak: Soak, seconds: float) -> str:
    def listed(counts: Counter[str]) -> str:
        return ", ".join(f"{count} {name}" for name, count in counts.most_common())

    load = soak.load
    rows = [
        ("Cycles", f"{soak.withdrawals.total()} in {seconds:.0f} s"),
        ("Held restarts", soak.held_restarts),
        ("Faults", listed(soak.injected)),
        ("Withdrawals", listed(soak.withdrawals)),
        ("Answered", f"{len(load.answered['post']):,} POSTs, {len(load.answered['grpc']):,} gRPC calls"),
        ("Moved", f"{len(load.closes):,} WebSockets, {load.stream_ends.total():,} event streams"),
        ("Failed or cut", sum(load.losses.values())),
    ]
    for instance in soak.instances:
        files, kib = first_and_last(instance.descriptors), first_and_last(instance.resident_kib)
        memory = f"{kib[0] / 1024:.1f} → {kib[1] / 1024:.1f} MiB"
        rows.append((f"Agent in {instance.mode} mode", f"{files[0]:g} → {files[1]:g} descriptors, {memory}"))
    return cli.table(["Figure", "Result"], [*rows, ("Violations", len(soak.violations))])


def run(folder: Path, cycles: int, seed: int) -> int:
    limit = 60 + cycles * SECONDS_A_CYCLE_AT_MOST
    with Rig(folder) as rig:
        consul, router = rig.start_consul_and_traefik(["web", "grpc"])
        instances = [Instance(mode, consul, rig) for mode in ("register", "adopt")]
        wait_for_both(instances, router)
        load = Load(router.ports["web"], grpc_port=router.ports["grpc"], pause=0.05, limit=limit, **CLIENTS)
        soak, began = Soak(instances, router, load, seed), time.monotonic()
        with load:
            for number in range(cycles):
                try:
                    soak.cycle(number)
                    if number % RESTART_EVERY == 0:
                        soak.held_restart(number)
                except (AssertionError, subprocess.SubprocessError) as error:
                    soak.violations.append(f"cycle {number} did not finish: {error}")
                    cli.progress("".join(instance.agent.output[-3000:] for instance in instances))
                    break
                if (number + 1) % 10 == 0:
                    cli.progress(f"{number + 1} cycles, {len(soak.violations)} violations")
        seconds = time.monotonic() - began
        soak.violations += unanswered_or_repeated(instances, load)
        for instance in instances:
            soak.violations += [*leaks(instance), *stop(instance)]
    print(f"{machine.describe()}. Seed {seed}.\n\n{summary(soak, seconds)}")
    for violation in soak.violations:
        print(f"- {violation}")
    return 1 if soak.violations else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--cycles", type=cli.count, default=200, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults; default: %(default)s")
    options = parser.parse_args()
    try:
        for name in ("consul", "traefik"):
            machine.program(name)
    except machine.BenchmarkError as error:
        parser.exit(1, f"error: {error}\n")
    with tempfile.TemporaryDirectory(prefix="drain-agent-soak-") as folder:
        return run(Path(folder), options.cycles, options.seed)


if __name__ == "__main__":
    raise SystemExit(main())
