"""docs/nomad.md says what the Connect tests run. These tests need no Nomad."""

import re
from pathlib import Path

from tests.connect import guide
from tests.nomad.injecting import Injected
from tests.nomad.samples import inspection


def test_the_guides_commands_are_those_that_the_connect_tests_run():
    used = set(re.findall(r"guide\.([A-Z_]+)", Path(__file__).with_name("test_mesh.py").read_text()))
    written = re.sub(r"\\\n +", "", "".join(guide.blocks("sh"))).splitlines()
    assert set(written) == {getattr(guide, name) for name in used - {"AGENT_IMAGE"}}


def test_the_guides_job_draws_the_notes_that_the_guide_names():
    (job,) = guide.blocks("hcl")
    notes = Injected(job, "--inspect", inspection(Cmd=["shop"])).notes.splitlines()
    expected = ['"admin" is not drained', "ends after 28s", "has no shell"]
    assert all(words in note for words, note in zip(expected, notes, strict=True))
