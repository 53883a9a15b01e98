"""An edit inside a block that `inject` added is kept or refused, and never dropped."""

import json

import pytest

from agent.inject.nomad import uninject
from tests.nomad.injecting import Injected, run
from tests.nomad.samples import CONNECT, DOCKER, OLD_STYLE, RAW_EXEC, changed, in_task
from tests.nomad.test_inject_json import AS_SAVED

ADDED = " # added by drain-agent\n"


def test_a_mode_in_the_added_network_is_kept():
    edited = changed(Injected(OLD_STYLE).text, "network {" + ADDED, f'network {{{ADDED}mode = "bridge"\n')
    assert 'mode = "bridge"' in uninject(edited).text
    assert Injected(edited).group.first("network").text("mode") == "bridge"


@pytest.mark.parametrize(
    ("job", "old", "new"),
    [
        (OLD_STYLE, "network {" + ADDED, f'network {{{ADDED}port "mine" {{}}\n'),
        (CONNECT, "proxy { local_service_port = 7710 }" + ADDED, f'proxy {{{ADDED}mine = "1"\n}}\n'),
        (DOCKER, "meta { drain_agent_admin_port", "meta { mine"),
        (RAW_EXEC, 'port "drain" {}', 'port "drain" { host_network = "mine" }'),
    ],
    ids=["network", "proxy", "meta", "port"],
)
@pytest.mark.parametrize("name", ["inject", "uninject"])
def test_any_other_edit_is_refused_with_its_line(job, old, new, name):
    edited = changed(Injected(job).text, old, new)
    line = edited[: edited.index("mine")].count("\n") + 1
    status, _, message = run(edited, name=name)
    assert status == 2
    assert f"Line {line}: " in message


@pytest.mark.parametrize("name", ["inject", "uninject"])
def test_in_json_an_edit_is_refused_and_a_default_of_nomads_is_not(name):
    job = json.loads(Injected(AS_SAVED["wrapped"] + "\n").text)
    port = job["Job"]["TaskGroups"][0]["Networks"][0]["DynamicPorts"][0]
    port["HostNetwork"] = "default"
    assert run(json.dumps(job), name=name)[0] == 0
    port["HostNetwork"] = "private"
    status, _, message = run(json.dumps(job), name=name)
    assert status == 2
    assert "the port's host_network was edited" in message


@pytest.mark.parametrize(
    "tags", ["", "tags = []", 'tags = ["a"]', 'tags = [\n"a",\n]', 'tags = split(",", "a")']
)
def test_a_tag_that_is_added_beside_ours_is_kept_or_refused(tags):
    job = changed(DOCKER, 'name = "shop"', f'provider = "nomad"\n{tags}\nname = "shop"')
    injected = Injected(job).text
    assert uninject(injected).text == job
    status, restored, message = run(
        changed(injected, 'PORT_drain}"', 'PORT_drain}", "mine"'), name="uninject"
    )
    assert (status, restored, "tags was edited" in message) == (2, "", True)
    if "a" in tags.removeprefix("tags"):
        assert uninject(changed(injected, '"a"', '"mine"')).text == changed(job, '"a"', '"mine"')


@pytest.mark.parametrize("tags", [None, [], ["a"]])
def test_in_json_a_tag_that_is_added_beside_ours_is_kept_or_refused(tags):
    job = json.loads(AS_SAVED["wrapped"])
    job["Job"]["TaskGroups"][0]["Services"][0] |= {"Provider": "nomad", "Tags": tags}
    text = json.dumps(job, indent=4) + "\n"
    injected = Injected(text).text
    assert uninject(injected).text == text
    job = json.loads(injected)
    job["Job"]["TaskGroups"][0]["Services"][0]["Tags"].append("mine")
    status, restored, message = run(json.dumps(job), name="uninject")
    assert '"mine"' in restored or (status == 2 and "tags was edited" in message)


def test_the_notes_ask_for_the_longest_kill_timeout_that_is_written():
    job = in_task(DOCKER, 'kill_timeout = "40s"')
    assert "max_kill_timeout is 87s or more" in Injected(job).notes
    followed = Injected(job, DRAIN_TIMEOUT="45s")
    assert followed.app.text("kill_timeout") == "87s"
    assert "max_kill_timeout to 87s or more" in followed.notes
