"""Each drain gets one Event and one count, however the replicas see it."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import generate_latest

from agent.controller import drains, reports
from agent.controller.events import EventWriter
from agent.controller.metrics import OUTCOMES, Metrics
from agent.controller.pods import ReplicaSets
from agent.controller.roster import KEY, Roster
from tests.controller.objects import deleting, ended, new_pod, replica_set, report, running
from tests.controller.stand_in import total
from tests.support.net import until

POD = running(new_pod(initContainers=[{"name": "drain-agent"}]), "web-1")
UID = POD["metadata"]["uid"]


class Replica(drains.Drains):
    def __init__(self, cluster, name):
        self.metrics, self.replica_sets = Metrics(), ReplicaSets()
        self.replica_sets.changed(replica_set())
        super().__init__(EventWriter(cluster, name), self.metrics, self.replica_sets)
        self.roster = Roster(cluster, "system", "drain-agent", self)

    def see(self, *states, then_gone=True):
        for state in states:
            self.changed(state)
        if then_gone:
            self.gone(UID, states[-1])

    @property
    def exposition(self):
        return generate_latest(self.metrics.registry).decode()


@pytest.fixture
def replicas(cluster, monkeypatch):
    monkeypatch.setattr(drains, "MISSED_DELAY", 0)
    return [Replica(cluster, name) for name in "ab"]


async def counted(*replicas):
    """The outcomes that the replicas count together, once they have nothing left to write."""
    await until(lambda: not any(replica.debts() for replica in replicas))
    exposition = "".join(replica.exposition for replica in replicas)
    counts = {
        each: total(exposition, "drains_total", namespace="shop", workload="web", outcome=each)
        for each in OUTCOMES
    }
    return {outcome: count for outcome, count in counts.items() if count}


async def test_two_replicas_write_one_event_and_count_once(stand_in, replicas):
    last = ended(deleting(POD), report(unsure=2))
    for replica in replicas:
        replica.see(POD, deleting(POD), last, last)
    assert await counted(*replicas) == {"clean": 1}
    message = "Pod web-1 drained in 6.0 s. Connections: 3 closed gracefully, 2 ended on a guess (unsure)."
    assert stand_in.events() == [("Drained", "web", message)]
    exposition = "".join(replica.exposition for replica in replicas)
    assert total(exposition, "unsure_connections_total") == 2
    assert total(exposition, "drain_duration_seconds_sum") == 6.04
    assert len(stand_in.calls) == 2


async def test_a_forced_drain_is_a_warning_that_names_what_was_cut(stand_in, replicas):
    replicas[0].see(POD, ended(deleting(POD), report(forced=4, waited_for="a\ncall" * 300)))
    assert await counted(*replicas) == {"forced": 1}
    [event] = stand_in.objects["events"].values()
    assert (event["reason"], event["type"]) == ("DrainForced", "Warning")
    assert "4 cut (websocket 4). It waited for a\\ncall" in event["message"]
    assert len(event["message"]) < 300


@pytest.mark.parametrize(
    ("graceful", "bypassed", "event_type"), [(0, 4, "Warning"), (3, 1, "Normal"), (0, 0, "Normal")]
)
async def test_a_drain_that_all_clients_bypassed_is_a_warning(
    stand_in, replicas, graceful, bypassed, event_type
):
    replicas[0].see(POD, ended(deleting(POD), report(graceful, bypassed_connections=bypassed)))
    assert await counted(*replicas) == {"clean": 1}
    [event] = stand_in.objects["events"].values()
    assert (event["reason"], event["type"]) == ("Drained", event_type)
    assert ("targetPort" in event["message"]) == (event_type == "Warning")
    assert total(replicas[0].exposition, "bypassed_drains_total") == (event_type == "Warning")


async def test_a_report_that_only_the_deletion_carries_is_read(stand_in, replicas):
    replicas[0].changed(POD)
    replicas[0].replica_sets.gone(replica_set()["metadata"]["uid"], None)
    replicas[0].gone(UID, ended(deleting(POD), report()))
    assert await counted(*replicas) == {"clean": 1}
    assert stand_in.objects["events"].popitem()[1]["involvedObject"]["kind"] == "Deployment"


@pytest.mark.parametrize("fault", [503, 429, "lose the answer"])
async def test_a_failed_write_is_repeated_and_counted_once(stand_in, replicas, fault):
    stand_in.faults["post", "events"] = [fault]
    replicas[0].see(POD, ended(deleting(POD), report()))
    await until(lambda: stand_in.calls)
    replicas[1].see(POD, ended(deleting(POD), report()))
    assert await counted(*replicas) == {"clean": 1}
    assert len(stand_in.events()) == 1


@pytest.mark.parametrize(
    ("last_state", "words"),
    [
        (None, "removed before its report was read"),
        (deleting(POD), "removed before its report was read"),
        (ended(deleting(POD), "", exit_code=137), "exited with status 137 and left no report"),
    ],
    ids=["while the watch was lost", "by force", "killed"],
)
async def test_a_pod_that_goes_without_a_report_is_missed_and_not_clean(
    stand_in, replicas, last_state, words
):
    for replica in replicas:
        replica.changed(POD)
        replica.gone(UID, last_state)
    assert await counted(*replicas) == {"missed": 1}
    [(reason, _, message)] = stand_in.events()
    assert reason == "ReportMissed"
    assert words in message


async def test_a_replica_that_saw_the_report_wins_over_one_that_did_not(stand_in, replicas, monkeypatch):
    monkeypatch.setattr(drains, "MISSED_DELAY", 1)
    replicas[0].changed(POD)
    replicas[0].gone(UID, None)
    replicas[1].see(POD, ended(deleting(POD), report()))
    assert await counted(*replicas) == {"clean": 1}


@pytest.mark.parametrize(
    "states",
    [
        [POD],
        [
            deleting(
                POD
                | {"status": {"initContainerStatuses": [{"name": "drain-agent", "state": {"waiting": {}}}]}}
            )
        ],
        [deleting(running(new_pod(), "web-1"))],
        [ended(deleting(POD), report(), finished=datetime.now(UTC) - timedelta(hours=2))],
    ],
    ids=["its label was removed", "its agent never started", "it has no agent", "its Event has expired"],
)
async def test_a_pod_that_leaves_with_no_new_drain_gets_no_event(stand_in, replicas, states):
    replicas[0].see(*states)
    assert await counted(*replicas) == {}
    assert stand_in.calls == []


async def test_an_agent_that_restarts_reports_each_drain_and_no_crash(replicas):
    def restarted(pod, container):
        last = pod["status"]["initContainerStatuses"][0]["state"]
        status = {
            "name": "drain-agent",
            "containerID": container,
            "state": {"running": {}},
            "lastState": last,
        }
        return POD | {"status": {"initContainerStatuses": [status]}}

    crashed = ended(POD, "", exit_code=137)
    second = restarted(crashed, "second")
    third = restarted(ended(second, report(forced=1)), "third")
    replicas[0].see(POD, crashed, second, third, ended(deleting(third), report()))
    assert await counted(*replicas) == {"clean": 1, "forced": 1}


async def test_a_new_replica_counts_what_went_while_none_ran_but_not_what_was_reported(stand_in, replicas):
    old, new = replicas
    unseen, living = (running(POD, name) for name in ("web-2", "web-3"))
    for pod in (POD, unseen, living):
        old.changed(pod)
    await old.roster.save()
    old.see(ended(deleting(POD), report()))
    await until(stand_in.events)
    debts = await new.roster.load()
    new.changed(living)
    new.inherit(debts)
    await until(lambda: [debt.pod_name for debt in new.debts()] == ["web-3"])
    assert [(reason, message.split()[1]) for reason, _, message in stand_in.events()] == [
        ("Drained", "web-1"),
        ("ReportMissed", "web-2"),
    ]
    assert (
        total(new.exposition, "drains_total") == total(new.exposition, "drains_total", outcome="missed") == 1
    )


async def test_a_damaged_roster_is_empty(stand_in, replicas):
    stand_in.put("configmaps", {"metadata": {"name": "drain-agent"}, "binaryData": {KEY: "Zm9v"}})
    assert await replicas[0].roster.load() == []


@pytest.mark.parametrize(
    "message",
    [
        "x" * 100_000,
        report()[:-20],
        "[" * 4000,
        "null",
        '<script>alert(1)</script>\x1b[2J\n{{ $labels }}"',
        report(outcome='clean",workload="other'),
        report(problems=["<b>bold</b>"]),
        report(unsure=-1),
        report(unsure=10**400),
        report(unsure="2"),
        report(duration_seconds=float("nan")),
        report(connections={"a\nb": {"forced": 1}}),
    ],
    ids=lambda message: message[-24:].strip().encode("unicode_escape").decode(),
)
async def test_a_bad_report_is_missed_and_stays_short_plain_text(stand_in, replicas, message):
    replicas[0].see(POD, ended(deleting(POD), message))
    assert await counted(*replicas) == {"missed": 1}
    [(_, _, shown)] = stand_in.events()
    assert shown.isprintable()
    assert len(shown) < 300
    assert total(replicas[0].exposition, "drains_total") == 1


def test_reports_of_older_and_newer_agents_are_read():
    older = {key: value for key, value in json.loads(report()).items() if key != "unsure"}
    assert reports.parse(json.dumps(older)).unsure == 0
    newer = reports.parse(report(pod="<other>", later_field={"a": 1}))
    assert "other" not in reports.describe("web-1", newer)


async def test_counters_start_at_zero_and_go_an_hour_after_the_last_pod(replicas):
    replica = replicas[0]
    zero = 'drains_total{namespace="shop",outcome="forced",workload="web"} 0.0'
    replica.changed(POD)
    replica.metrics.forget_all_but(replica.workloads(), time.monotonic() + 7200)
    assert zero in replica.exposition
    replica.see(ended(deleting(POD), report()))
    await counted(replica)
    replica.metrics.forget_all_but(replica.workloads(), time.monotonic() + 3000)
    assert zero in replica.exposition
    replica.metrics.forget_all_but(replica.workloads(), time.monotonic() + 7200)
    assert "shop" not in replica.exposition
