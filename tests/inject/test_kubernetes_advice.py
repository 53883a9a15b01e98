"""Each refusal and note names its cause, and doing what it says works."""

import copy
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from agent.inject import command, kubernetes
from tests.inject.inputs import ACCEPTED, NOTED, REFUSED
from tests.inject.manifests import (
    IMAGE,
    Injected,
    container,
    inject_text,
    read,
    refusal,
    service,
    with_labels,
    workload,
    written,
)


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


def test_the_note_on_a_missing_service_names_each_port():
    ports = [{"name": "http", "containerPort": 8080}, {"name": "grpc", "containerPort": 9000}]
    notes = Injected(workload(container(ports=ports))).notes
    assert "targetPort: http (not 8080), targetPort: grpc (not 9000)" in notes


@pytest.mark.parametrize("indent", [4, None])
def test_json_documents_in_a_row_are_refused_with_a_fix_that_works(indent):
    documents = [json.dumps(each, indent=indent) for each in (workload(), service())]
    assert "-o yaml" in refusal("\n".join(documents))
    assert IMAGE in inject_text("\n---\n".join(documents)).text


@pytest.mark.parametrize(("run", "flags"), [(command.inject, ["--image", IMAGE]), (command.uninject, [])])
@pytest.mark.parametrize(("extra", "words"), [("b.yaml", "--- between"), ("--typo", "unrecognized")])
def test_a_second_file_is_told_from_an_unknown_flag(capsys, run, flags, extra, words):
    with pytest.raises(SystemExit, match="2"):
        run([*flags, "a.yaml", extra])
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("value", ["true", "false"])
def test_uninject_names_the_label_that_makes_the_controller_add_the_agent(value):
    text = written(with_labels(workload(), **{"drain-agent/inject": value}))
    result = kubernetes.uninject(text)
    assert result.text == text
    assert ("remove that label" in result.notes[-1]) == (value == "true")


def test_a_workload_behind_a_headless_service_can_be_left_out_as_the_refusal_says():
    rest = [workload(), service(), service(name="db", app="db", clusterIP="None")]
    assert 'pod annotation drain-agent/inject: "false"' in refusal(*rest, workload(name="db"))
    left_out = workload(name="db", annotations={"inject": "false"})
    assert Injected(*rest, left_out).objects[-1] == left_out
