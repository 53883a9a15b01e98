"""Jobs in the JSON of Nomad's API. test_files.py shows that the result is the same as for HCL."""

import json

import pytest

from agent.inject.nomad import uninject
from tests.nomad.injecting import Injected, run

SECOND = 10**9
CHECK = {"Type": "http", "Path": "/health", "Interval": 10 * SECOND, "Timeout": SECOND // 2, "Header": None}
APP = {
    "Name": "app",
    "Driver": "docker",
    "Env": None,
    "KillTimeout": 20 * SECOND,
    "Lifecycle": None,
    "Config": {"image": "café:1", "entrypoint": ["/shop"]},
}
GROUP = {
    "Name": "web",
    "Count": 2,
    "Networks": [
        {"Mode": "bridge", "DynamicPorts": [], "ReservedPorts": [{"Label": "http", "Value": 80, "To": 0}]}
    ],
    "Services": [{"Name": "shop", "PortLabel": "http", "Meta": {}, "Checks": [CHECK]}],
    "Tasks": [APP],
}
JOB = {"ID": "shop", "TaskGroups": [GROUP]}
AS_SAVED = {
    "wrapped": json.dumps({"Job": JOB}, indent=4),
    "bare, on one line": json.dumps(JOB, separators=(",", ":"), ensure_ascii=False),
    "tabs": json.dumps({"Job": JOB, "PreserveCounts": True}, indent="\t", sort_keys=True),
    "in lower case": json.dumps({"Job": JOB}, indent=2).lower(),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_job_comes_back_as_json_and_is_restored_to_the_byte(name):
    text = AS_SAVED[name] + "\n"
    job = Injected(text)
    assert uninject(job.text).text == text
    assert (job.service.text("port"), job.ports["drain_http"]) == (
        "drain_http",
        {"static": "80", "to": "7710"},
    )
    assert (job.env["DRAIN_TIMEOUT"], job.env["DRAIN_APP_CHECK_TIMEOUT"]) == ("25s", "0.5s")


def test_times_are_nanoseconds_and_a_port_that_gave_up_its_number_is_dynamic():
    (group,) = json.loads(Injected(AS_SAVED["wrapped"] + "\n").text)["Job"]["TaskGroups"]
    assert [task["KillTimeout"] for task in group["Tasks"][::2]] == [30 * SECOND, 27 * SECOND]
    (network,) = group["Networks"]
    assert [port["Label"] for port in network["ReservedPorts"]] == ["drain_http"]
    assert [port["Label"] for port in network["DynamicPorts"]] == ["drain", "http"]


def test_the_users_later_edits_and_another_layout_survive_uninject():
    def edited(job):
        (group,) = job["Job"]["TaskGroups"]
        app = group["Tasks"][0]
        app["Env"] = (app["Env"] or {}) | {"A": "1"}
        app["Config"]["entrypoint"].append("-v")
        group["Tasks"].insert(0, {"Name": "first"})
        return job

    injected = json.loads(Injected(AS_SAVED["wrapped"] + "\n").text)
    restored = uninject(json.dumps(edited(injected), sort_keys=True)).text
    assert json.loads(restored) == edited(json.loads(AS_SAVED["wrapped"]))


def wrong_types(value):
    """Yield the value with each of its parts replaced, one at a time."""
    yield from (None, "x", -1, 1e400, [], [1], {"x": 1})
    if isinstance(value, dict):
        yield from (value | {key: wrong} for key in value for wrong in wrong_types(value[key]))
    elif isinstance(value, list) and value:
        yield from ([wrong] for wrong in wrong_types(value[0]))


def test_a_value_of_the_wrong_type_anywhere_is_refused_or_else_restored():
    for job in wrong_types(JOB):
        text = json.dumps({"Job": job}) + "\n"
        status, result, messages = run(text)
        assert (status == 2 and messages) or run(result, name="uninject")[1] == text
