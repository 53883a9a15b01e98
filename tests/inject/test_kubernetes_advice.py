"""Each refusal and note names its cause, and doing what it says works."""

import copy
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.inject.inputs import ACCEPTED, NOTED, REFUSED
from tests.inject.manifests import IMAGE, Injected, container, read, refusal, service, workload, written


def followed(case, message):
    """Yield the result of each way to follow the message."""
    assert case.followers
    for follow in case.followers:
        objects, options = copy.deepcopy((case.objects, case.options))
        follow(objects, options, message)
        yield Injected(*objects, **options)


@pytest.mark.parametrize("name", ACCEPTED)
def test_an_input_with_nothing_wrong_gets_only_the_note_on_the_new_port(name):
    case = ACCEPTED[name]
    result = Injected(*case.objects, **case.options)
    assert result.objects[1:] == case.objects[1:]
    _, note = result.notes.splitlines()
    assert "names port 8080, add 7710" in note


@pytest.mark.parametrize("name", REFUSED)
def test_following_a_refusal_gives_the_agent(name):
    case = REFUSED[name]
    message = refusal(*case.objects, **case.options)
    assert case.says in message
    assert all(result.agent["image"] == IMAGE for result in followed(case, message))


@pytest.mark.parametrize("name", NOTED)
def test_following_a_note_ends_it(name):
    case = NOTED[name]
    (note,) = (
        line for line in Injected(*case.objects, **case.options).notes.splitlines() if case.says in line
    )
    assert all(case.says not in result.notes for result in followed(case, note))


@pytest.mark.parametrize("is_piped", [False, True], ids=["file", "pipe"])
def test_each_command_that_is_printed_for_an_unnamed_port_works(tmp_path, is_piped):
    text = written(workload(container(port_name=None)), service(8080))
    (tmp_path / "my web.yaml").write_text(text)
    secret = {"CONSUL_HTTP_TOKEN": "not-for-printing"}
    env = os.environ | secret | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def shell(command):
        return subprocess.run(
            command, shell=True, input=text, env=env, cwd=tmp_path, capture_output=True, text=True
        )

    flags = ["--image", IMAGE, "--set=DRAIN_QUIET=2 s", "--set=CONSUL_HTTP_TOKEN=not-for-printing"]
    refused = shell(shlex.join(["drain-agent", "inject", *flags, *([] if is_piped else ["my web.yaml"])]))
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "not-for-printing" not in refused.stderr
    assert "  kubectl rollout status deployment/web\n" in refused.stderr
    commands = [line for line in refused.stderr.splitlines() if line.startswith("  drain-agent inject")]
    first_install, naming, after_naming, transparent = map(shell, commands)
    assert naming.returncode == 0
    for done in (first_install, after_naming, transparent):
        agent = read(done.stdout)[0]["spec"]["template"]["spec"]["initContainers"][-1]
        variables = {each["name"]: each.get("value") for each in agent["env"]}
        assert variables.items() >= (secret | {"DRAIN_QUIET": "2 s"}).items()
