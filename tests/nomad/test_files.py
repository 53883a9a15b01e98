"""What holds for every shipped or injected job, including those that need a Docker engine to run."""

import pytest

from agent.inject.nomad import inject, uninject
from agent.inject.options import Options
from tests.nomad.cluster import JOBS
from tests.nomad.samples import SAMPLES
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


@pytest.mark.parametrize("name", SAMPLES)
def test_an_injected_sample_is_valid_and_can_be_taken_back_after_nomad_fmt(nomad, name):
    def parsed(text):
        return nomad.api("POST", "/v1/jobs/parse", {"JobHCL": text})

    text, flags = SAMPLES[name]
    injected = inject(text, Options("agent:1", transparent="--transparent" in flags)).text
    assert not nomad.api("POST", "/v1/validate/job", {"Job": parsed(injected)})["ValidationErrors"]
    path = nomad.folder / "sample.nomad.hcl"
    path.write_text(injected)
    nomad.cli("fmt", path)
    assert parsed(uninject(path.read_text()).text) == parsed(text)
