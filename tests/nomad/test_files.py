"""What holds for every shipped or injected job, including those that need a Docker engine to run."""

import json

import pytest

from tests.nomad.cluster import JOBS
from tests.nomad.injecting import Injected, run
from tests.nomad.samples import SAMPLES
from tests.nomad.test_inject_advice import FOR_NOMAD_TO_READ
from tests.support.nomad import SECOND, Nomad, task

pytestmark = pytest.mark.nomad
MAX_KILL_TIMEOUT = 30 * SECOND  # a client's default


@pytest.fixture(scope="module")
def nomad(tmp_path_factory):
    with Nomad(tmp_path_factory.mktemp("files")) as nomad:
        yield nomad


@pytest.mark.parametrize("path", sorted(JOBS.glob("*.nomad.hcl")), ids=lambda path: path.name)
def test_a_job_is_valid_with_its_defaults_and_its_timeouts_fit(nomad, path):
    assert nomad.cli("job", "validate", path).strip() == "Job validation successful"
    nomad.cli("fmt", "-check", path)
    (group,) = nomad.parse(path)["TaskGroups"]
    agent, app = group["Tasks"][-1], task(group, "app")
    needed = (int(agent["Env"]["DRAIN_TIMEOUT"].removesuffix("s")) + 2) * SECOND
    own_shutdown = 10 * SECOND if path.name == "connect.nomad.hcl" else 0
    assert needed <= agent["KillTimeout"] <= MAX_KILL_TIMEOUT
    assert needed + own_shutdown <= app["KillTimeout"] <= MAX_KILL_TIMEOUT
    assert ("DRAIN_STREAM_GRACE" in agent["Env"], agent["Consul"]) == (False, None)
    assert [check["Path"] for check in group["Services"][0]["Checks"]] == ["/readyz"]


@pytest.mark.parametrize("name", ["host", "docker", "connect"])
def test_a_sidecar_job_has_the_agent_lead_and_writes_the_launcher_before_the_app_starts(nomad, name):
    (group,) = nomad.parse(JOBS / f"{name}.nomad.hcl")["TaskGroups"]
    agent, app = task(group, "drain-agent"), task(group, "app")["Config"]
    writer = task(group, "drain-launcher")
    command, path = writer["Config"]["args"]
    assert (command, writer["Lifecycle"]["Hook"], writer["Lifecycle"]["Sidecar"]) == (
        "launcher",
        "prestart",
        False,
    )
    assert path in app.get("entrypoint", app["args"])
    assert agent["Leader"]
    assert agent["Lifecycle"] == {"Hook": "prestart", "Sidecar": True}


@pytest.mark.parametrize("flags", ["", "-short", "-connect", "-short -connect"])
def test_nomads_own_examples_are_valid_once_injected(nomad, flags):
    name = f"example{flags.replace(' ', '')}.nomad.hcl"
    nomad.cli("job", "init", *flags.split(), name)
    path = nomad.injected((nomad.folder / name).read_text())
    assert "Job validation successful" in nomad.cli("job", "validate", path)
    assert all(task(group, "drain-agent")["Leader"] for group in nomad.parse(path)["TaskGroups"])


def parsed(nomad, text):
    path = nomad.folder / "parsed.nomad.hcl"
    path.write_text(text)
    return nomad.parse(path)


def planned(nomad, job):
    """Return the job as a server would store it. Unlike `job validate`, a plan runs the admission hooks."""
    return nomad.api("POST", f"/v1/job/{job['ID']}/plan", {"Job": job, "Diff": True})["Diff"]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_server_accepts_an_injected_sample_and_it_can_be_taken_back_after_nomad_fmt(nomad, name):
    text, flags = SAMPLES[name]
    injected = Injected(text, *flags).text
    assert planned(nomad, parsed(nomad, injected))["Type"] == "Added"
    path = nomad.folder / "sample.nomad.hcl"
    path.write_text(injected)
    nomad.cli("fmt", path)
    assert parsed(nomad, run(path.read_text(), name="uninject")[1]) == parsed(nomad, text)


def essence(value):
    """Return a job without its empty values and the record for `uninject`, and with its ports in order."""
    if isinstance(value, list):
        return sorted(
            map(essence, value), key=lambda each: each.get("Label", "") if isinstance(each, dict) else ""
        )
    if not isinstance(value, dict):
        return value
    members = {key: essence(each) for key, each in value.items() if key != "drain_agent_undo"}
    return {key: each for key, each in members.items() if each}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_in_json_gets_the_same_changes_as_in_hcl(nomad, name):
    text, flags = SAMPLES[name]
    job = json.loads(Injected(json.dumps(parsed(nomad, text), indent=2) + "\n", *flags).text)
    assert planned(nomad, job)["Type"] == "Added"
    assert essence(job) == essence(parsed(nomad, Injected(text, *flags).text))


@pytest.mark.parametrize("name", ["docker", "connect, static and exposed", "static port"])
def test_a_job_that_a_server_has_stored_is_injected_and_restored(nomad, name):
    def stored(text):
        job = json.loads(text)
        job = job.get("Job", job) | {"ID": "stored", "Datacenters": ["nowhere"]}
        nomad.api("POST", "/v1/jobs", {"Job": job})
        return nomad.cli("job", "inspect", "stored")

    def groups(text):
        return essence(json.loads(text)["Job"]["TaskGroups"])

    plain = stored(json.dumps(parsed(nomad, SAMPLES[name][0])))
    injected = stored(Injected(plain).text)
    assert groups(stored(Injected(injected).text)) == groups(injected)
    assert groups(stored(run(injected, name="uninject")[1])) == groups(plain)


@pytest.mark.parametrize("message", FOR_NOMAD_TO_READ)
def test_what_only_nomad_can_work_out_is_injected_once_it_has(nomad, message):
    text = FOR_NOMAD_TO_READ[message]
    printed = run(text)[2]
    assert (message in printed, "`nomad job run -output" in printed) == (True, True)
    job = Injected(json.dumps({"Job": parsed(nomad, text)}) + "\n")
    assert message not in job.notes
    assert planned(nomad, json.loads(job.text)["Job"])["Type"] == "Added"
