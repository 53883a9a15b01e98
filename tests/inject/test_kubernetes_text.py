"""The text around the changes survives, however it was written or saved."""

import difflib
import json
import subprocess
import sys

import pytest
import yaml

from agent.inject import kubernetes, source
from agent.inject.options import Options
from tests.inject.manifests import IMAGE, container, inject_text, read, refusal, service, workload, written

BY_HAND = """\
# Café 🙂, by hand.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
    selector:
        matchLabels: &labels
            app: web
    template:
        metadata:
            labels: *labels
            annotations:   # none yet
        spec:
            terminationGracePeriodSeconds:   45  # for uploads
            initContainers: [ ]

            containers:
                -   # the app
                    name: web
                    image: "web:1"
                    ports: [{name: 'http', containerPort: 8080},]
                    readinessProbe: &probe
                        httpGet: {path: /, port: "http"}
                    livenessProbe: *probe
                    lifecycle:
                        preStop:  # for the balancer
                            sleep:
                                seconds: 9  # measured
                    args:
                    - |+
                      keep these lines

# The end of the pod.
...
---
apiVersion: v1
kind: Service
metadata:
    name: web
    annotations: {}
spec:
    selector: {app: web}
    ports:
        - port: 80
          targetPort: 8080  # the app
---
"""
HOOKS = [
    {},
    {"lifecycle": None},
    {"lifecycle": {"preStop": {"sleep": {"seconds": 9}}}},
    {"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "a\nb\n"]}}}, "volumeMounts": []},
]


def as_list(objects):
    return {"apiVersion": "v1", "items": objects, "kind": "List"}


def items(text):
    return [item for each in read(text) for item in each.get("items", [each])]


LAYOUTS = {
    "sorted": lambda objects: written(*objects, sort_keys=True),
    "wide": lambda objects: written(*objects, indent=4),
    "flow": lambda objects: written(*objects, default_flow_style=True),
    "mixed": lambda objects: written(*objects, default_flow_style=None),
    "list": lambda objects: written(as_list(objects), sort_keys=True),
    "json": lambda objects: json.dumps(as_list(objects), indent=4) + "\n",
}


def test_only_the_lines_that_must_change_do():
    text = inject_text(BY_HAND).text
    changes = difflib.unified_diff(BY_HAND.splitlines(), text.splitlines(), n=0)
    assert [line[1:].split(":")[0].strip() for line in changes if line.startswith("- ")] == [
        "annotations",
        "terminationGracePeriodSeconds",
        "initContainers",
        "ports",
        "httpGet",
        "sleep",
        "seconds",
        "annotations",
        "targetPort",
    ]
    assert all(f"# {line.partition('# ')[2]}\n" in text for line in BY_HAND.splitlines() if "# " in line)
    web = read(text)[0]["spec"]["template"]["spec"]["containers"][0]
    assert web["args"] == ["keep these lines\n\n"]
    assert web["livenessProbe"]["httpGet"]["port"] == "http-app"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("hook", HOOKS, ids=["none", "null", "sleep", "command"])
def test_every_layout_gives_the_same_objects(layout, hook):
    def without_records(text):
        objects = items(text)
        del objects[0]["spec"]["template"]["metadata"]["annotations"], objects[1]["metadata"]["annotations"]
        return objects

    objects = [workload(container(**hook)), service(8080)]
    text = inject_text(LAYOUTS[layout](objects)).text
    plain = kubernetes.inject(written(*objects), Options(IMAGE)).text
    assert without_records(text) == without_records(plain)
    assert layout != "json" or json.loads(text)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_uninject_needs_only_the_objects_and_not_their_text(layout):
    handed_back = LAYOUTS[layout](read(kubernetes.inject(BY_HAND, Options(IMAGE)).text))
    text = kubernetes.uninject(handed_back).text
    assert items(text) == read(BY_HAND)
    assert layout != "json" or json.loads(text)


def test_uninject_keeps_what_was_added_since():
    (changed,) = read(inject_text(written(workload())).text)
    changed["spec"]["template"]["metadata"]["annotations"]["restartedAt"] = "noon"
    changed["spec"]["template"]["spec"]["initContainers"].append(container("migrate", None))
    expected = workload(initContainers=[container("migrate", None)])
    expected["spec"]["template"]["metadata"]["annotations"] = {"restartedAt": "noon"}
    assert read(kubernetes.uninject(written(changed)).text) == [expected]


def shared_container():
    web = container()
    return yaml.safe_dump(as_list([workload(web), workload(web, name="b", annotations={"inject": "false"})]))


def doubling_aliases():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (shared_container(), "anchor"),
        (BY_HAND.replace("45", "{{ .Values.grace }}"), "Line 14 is part of a template"),
        (BY_HAND.replace("    template:", "    {{- if .Values.x }}\n    template:"), "part of a template"),
        (BY_HAND.replace("web:1", "web:{{ tag }}"), "image, near line 20, is part of a template"),
        (BY_HAND.replace("targetPort: 8080", "targetPort: ${PORT}"), "part of a template"),
        (BY_HAND.replace("    template:", "\ttemplate:"), "Line 9 is not valid YAML"),
        ("- " * 100_000 + "\n", "nested more than 100 deep"),
        (doubling_aliases(), "stand for more than"),
        ("a: &a [*a]\n", "alias"),
        ('{"Job": {}}\n', "Nomad job in JSON"),
        ("some words\n", "neither a Kubernetes object"),
    ],
    ids=lambda value: value[:24],
)
def test_text_that_cannot_be_edited_is_refused_with_its_cause(text, cause):
    assert cause in refusal(text)


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte order mark": lambda text: "\ufeff" + text,
    "no last newline": lambda text: text.removesuffix("\n"),
    "mixed endings": lambda text: text.replace("\n", "\r\n", 25),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_is_written_back_as_it_was_saved(way):
    original = source.Source(SAVED[way](BY_HAND))
    assert original.text == BY_HAND
    clean = kubernetes.inject(BY_HAND, Options(IMAGE)).text
    injected = source.Source(original.as_saved(clean).decode())
    assert injected.text == clean
    assert injected.as_saved(BY_HAND) == original.saved.encode()


@pytest.mark.parametrize(
    ("text", "is_job"),
    [
        ('# A job.\n\njob "web" {\n', True),
        ("variable image {}\n", True),
        ("/* A job. */\n", True),
        ("---\n", False),
        ("metadata: {name: a=b}\n", False),
    ],
)
def test_a_job_is_told_from_a_manifest(text, is_job):
    assert source.Source(text).is_nomad_job == is_job


def run(*arguments, stdin):
    return subprocess.run([sys.executable, "-m", "agent", *arguments], input=stdin, capture_output=True)


def test_the_commands_write_the_result_to_stdout_and_notes_to_stderr(tmp_path):
    (tmp_path / "web.yaml").write_bytes(saved := SAVED["crlf"](BY_HAND).encode())
    injected = run("inject", "--image", IMAGE, "--set", "DRAIN_QUIET=2s", tmp_path / "web.yaml", stdin=b"")
    assert b"DRAIN_QUIET\r\n" in injected.stdout
    assert b"Deployment web: added the agent" in injected.stderr
    assert run("uninject", stdin=injected.stdout).stdout == saved


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], b"#" * (source.MAX_BYTES + 1), "larger than 4 MiB"),
        ([], BY_HAND.encode("utf-16"), "not UTF-8"),
        ([], b"\n", "is empty"),
        ([], b"a: 1\rb: 2\r", "bare CR"),
        (["--set", "DRAIN_TIMOUT=5s"], b"", "The nearest is DRAIN_TIMEOUT"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_exits_2_and_writes_nothing(arguments, stdin, cause):
    refused = run("inject", "--image", IMAGE, *arguments, stdin=stdin)
    assert (refused.returncode, refused.stdout) == (2, b"")
    assert cause in refused.stderr.decode()
