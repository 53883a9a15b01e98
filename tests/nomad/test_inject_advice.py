"""Follows the advice of every refusal and every note, and finds that the message has gone."""

import ast
import json
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from agent.inject import nomad
from tests.nomad.cluster import JOBS, RELEASED_JOB
from tests.nomad.injecting import run
from tests.nomad.samples import (
    CONNECT,
    DOCKER,
    DOCKER_ON_HOST,
    FROM_VARIABLES,
    HTTP_CHECK,
    LONE,
    NO_COMMAND,
    OLD_STYLE,
    RAW_EXEC,
    RESTARTED_BY_CHECKS,
    STATIC_ON_HOST,
    TRANSPARENT_PROXY,
    changed,
    in_check,
    in_group,
    in_task,
    inspection,
    with_port,
    with_proxy,
    with_task,
)


@dataclass
class Advice:
    """`follow` gets the job, its flags and the message. It returns the new job and flags."""

    message: str
    text: str
    follow: Callable | None  # None where the advice is about the cluster, and the job is right as it is
    flags: Sequence[str] = ()
    status: int = 0


def refusal(*arguments, **options):
    return Advice(*arguments, **options, status=2)


def edit(*pairs):
    return lambda text, flags, _: (changed(text, *pairs), flags)


def instead(text, *flags):
    return lambda *_: (text, flags)


def add_the_printed_flag(text, flags, message):
    return text, [*flags, *shlex.split(re.search(r"(?:add|as in) (--.*?)\.?$", message)[1])]


def put_the_printed_line(before):
    def follow(text, flags, message):
        line = re.findall(r"`([^`]*[={][^`]*)`|(\w+ = \"\w+\")", message)[0]
        return changed(text, before, f"{''.join(line)}\n{before}"), flags

    return follow


def inspect_the_printed_image(text, flags, message):
    name = re.search(r'--inspect "\$\(docker image inspect (\S+)\)"', message)[1]
    return text, ["--inspect", inspection(name, Cmd=["shop"])]


def injected(text, *flags):
    return run(text, *flags)[1]


IN_THE_TASK = put_the_printed_line("      config {")
IN_THE_NETWORK = put_the_printed_line('      port "http"')
NO_SERVICE = changed(DOCKER, 'port = "http"', "")
STATIC_AND_RAW = changed(RAW_EXEC, '"http" {}', '"http" { static = 80 }')
TLS = [f"--set=DRAIN_TLS_{name}=${{NOMAD_SECRETS_DIR}}/tls.pem" for name in ("CERT", "KEY")]
TEMPLATE = 'template {\n destination = "secrets/tls.pem"\n data = <<E\n  x\nE\n }\n restart { delay'
OF_VERSION_0_2 = (Path(__file__).parents[1] / "released/nomad/static.injected.hcl").read_text()
PORT_IN_JSON = {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}
TASK_IN_JSON = {"Name": "app", "Driver": "docker", "Config": {"image": "shop:1"}}
JSON = json.dumps({"Job": {"TaskGroups": [{"Name": "web", **PORT_IN_JSON, "Tasks": [TASK_IN_JSON]}]}})
OTHER_TASK = with_task(with_port(DOCKER, "side", 81), "other", 'env { A = "${NOMAD_PORT_side}" }')
UNMAPPED = changed(RAW_EXEC, '"http" {}', '"http" { to = 81 }', HTTP_CHECK, "")
SHARED_LABEL = with_task(OLD_STYLE, "other", 'resources {\nnetwork {\nport "http" {} # other\n}\n}')

# test_files.py follows this advice, with Nomad's own command.
FOR_NOMAD_TO_READ = {
    "port is computed": changed(DOCKER, 'port = "http"', 'port = lower("HTTP")'),
    'dynamic "group"': changed(
        DOCKER, 'group "web" {', 'dynamic "group" {\nfor_each = ["a", "b"]\nlabels = [group.value]\ncontent {'
    )
    + "}\n",
    'dynamic "service"': in_group(
        DOCKER, 'dynamic "service" {\nfor_each = [1]\ncontent { port = "http" }\n}'
    ),
    "is in no group": changed(OLD_STYLE, '  group "web" {\n    count = 2\n', "").removesuffix("}\n"),
    "depends on the default": FROM_VARIABLES,
}

ADVICE = [
    Advice("command is in its image", NO_COMMAND, inspect_the_printed_image),
    Advice(
        "downloaded or rendered",
        in_task(changed(RAW_EXEC, "/usr/bin/shop", "shop"), 'artifact { source = "x" }'),
        IN_THE_TASK,
    ),
    Advice("it has no command", changed(RAW_EXEC, "command ", "other "), edit("other ", "command ")),
    Advice("now starts through /bin/sh", DOCKER, IN_THE_TASK),
    Advice("not Nomad's SIGINT", RAW_EXEC, IN_THE_TASK),
    Advice(
        "names another signal",
        in_task(DOCKER, 'template { change_signal = "SIGQUIT" }'),
        edit("driver ", 'kill_signal = "SIGINT"\ndriver '),
    ),
    Advice("follows no redirect", DOCKER, add_the_printed_flag),
    Advice(
        "in spite of DRAIN_HOLD",
        in_check(DOCKER, 'method = "POST"'),
        edit("POST", "GET"),
        ["--set=DRAIN_HOLD=9s"],
    ),
    Advice("every update is an outage", LONE, edit("count = 1", "count = 2")),
    Advice("every update is an outage", LONE, edit("count = 1", "update { canary = 1 }")),
    Advice("A drain ends after 28s", in_task(DOCKER, 'kill_timeout = "40s"'), add_the_printed_flag),
    Advice('"metrics" is not drained', with_port(DOCKER, "metrics", 81), edit(*('"metrics"', '"stats"') * 3)),
    Advice(
        "no service leads there",
        with_port(DOCKER, "b", 81, service=False),
        instead(with_port(DOCKER, "b", 81)),
    ),
    Advice(
        '"side" is not drained: another task', OTHER_TASK, instead(OTHER_TASK, "--app=other"), ["--app=app"]
    ),
    Advice(
        "a number on the node", in_group(DOCKER, "service { port = 81 }"), instead(with_port(DOCKER, "b", 81))
    ),
    Advice(
        "admits only the mesh",
        in_group(TRANSPARENT_PROXY, "service { port = 81 }"),
        edit("{ port = 81 }", "{\nport = 81\nconnect {\nsidecar_service {}\n}\n}"),
    ),
    Advice("holds the static port", STATIC_AND_RAW, IN_THE_NETWORK),
    Advice("relays only TCP", with_port(STATIC_ON_HOST, "b", 81), edit(*('"http"', '"udp"') * 3)),
    Advice("has no service", NO_SERVICE, instead(DOCKER)),
    Advice(
        "tags or meta give out",
        changed(DOCKER, "name = ", 'tags = ["a.server.port=${NOMAD_PORT_http}"]\nname = '),
        instead(DOCKER),
    ),
    Advice("cannot see a certificate", injected(DOCKER, *TLS), edit("restart { delay", TEMPLATE)),
    Advice("no longer logs in", OF_VERSION_0_2, add_the_printed_flag),
    Advice(
        "was computed",
        changed(injected(DOCKER, "--set=DRAIN_QUIET=3s"), '"3s"\n      }\n    }\n  }', "f(1)\n}\n}\n}"),
        lambda text, *_: (text, ["--set=DRAIN_QUIET=3s"]),
    ),
    Advice("on the nodes' PATH", RAW_EXEC, None),
    Advice("allow_caps", DOCKER, None, ["--transparent"]),
    refusal("not valid HCL from line", changed(DOCKER, "count = 2", "count = = 2"), edit("= =", "=")),
    refusal(
        "template that is not rendered", changed(DOCKER, "count = 2", "count = [[ .count ]]"), instead(DOCKER)
    ),
    refusal("is part of a template", changed(DOCKER, "shop:1", "[[ .image ]]"), instead(DOCKER)),
    refusal("nested more than 64", changed(DOCKER, "count = 2", "count = " + "[" * 100_000), instead(DOCKER)),
    refusal("larger than 2 MiB", DOCKER + "#" * 2**21 + "\n", instead(DOCKER)),
    refusal("has 2 job blocks", DOCKER + DOCKER, instead(DOCKER)),
    refusal(
        "have the same name", DOCKER.removesuffix("}\n") + 'group "web" {}\n}\n', edit('"web" {}', '"b" {}')
    ),
    refusal("batch job", changed(DOCKER, "  group", '  type = "batch"\n  group'), None),
    refusal("which task is the app: app, other", with_task(DOCKER, "other"), add_the_printed_flag),
    refusal(
        "is the leader",
        with_task(DOCKER, "logs", "leader = true\nlifecycle { sidecar = true }"),
        edit("leader = true", ""),
    ),
    refusal('driver "qemu"', changed(DOCKER, '"docker"', '"qemu"'), edit("qemu", "docker")),
    refusal("no config block", changed(DOCKER, "config {", "other {"), edit("other", "config")),
    refusal(
        "which the group does not have", changed(DOCKER, 'port = "http"', 'port = "web"'), IN_THE_NETWORK
    ),
    refusal(
        "sidecar needs a network",
        changed(CONNECT, 'mode = "bridge"', "# here"),
        put_the_printed_line("# here"),
    ),
    refusal("is part of a template", changed(DOCKER, 'job "shop"', 'job "${name}"'), instead(DOCKER)),
    refusal("has no variable for the port", DOCKER.replace('"http" ', '"a.b" '), instead(DOCKER)),
    refusal(
        "network_mode",
        changed(DOCKER, "image ", 'network_mode = "weave"\nimage '),
        edit('network_mode = "weave"', ""),
    ),
    refusal(
        "address of the app's container",
        changed(DOCKER, "name = ", 'address_mode = "driver"\nname = '),
        instead(DOCKER),
    ),
    refusal(
        "leads out of the allocation", with_proxy('local_service_address = "db"'), instead(with_proxy(""))
    ),
    refusal(
        'needs the label "drain"', with_port(DOCKER, "drain", 1, service=False), edit('"drain"', '"sink"')
    ),
    refusal(
        "progress_deadline",
        changed(DOCKER, "count = 2", 'update { progress_deadline = "9s" }'),
        edit('"9s"', '"27s"'),
    ),
    refusal("kill_timeout cannot be read", in_task(DOCKER, 'kill_timeout = "soon"'), edit("soon", "30s")),
    refusal("nothing maps port", UNMAPPED, edit("to = 81", "static = 81")),
    refusal("nothing maps port", UNMAPPED, edit("to = 81", "")),
    refusal("has that label too", SHARED_LABEL, edit('"http" {} # other', '"side" {}'), ["--app=app"]),
    refusal("port_map is computed", changed(OLD_STYLE, "8080", "1 + 1"), edit("1 + 1", "2")),
    refusal(
        "does not have the task's ${A}",
        in_task(changed(OLD_STYLE, '"a"', '"${A}"'), 'env { A = "a" }'),
        edit("${A}", "a"),
    ),
    refusal(
        "must move, and shares a line",
        changed(RESTARTED_BY_CHECKS, "3 }", "3 } /* a */"),
        edit("/* a */", "\n/* a */"),
    ),
    refusal(
        "a comment could not keep",
        changed(RAW_EXEC, "/usr/bin/shop", "/opt/*/shop"),
        lambda text, *_: ('locals { c = "/opt/*/shop" }\n' + changed(text, '"/opt/*/shop"', "local.c"), []),
    ),
    refusal(
        "closing brace shares",
        changed(DOCKER, "8080 }\n    }", "8080 } /* a */\n    /* b */ }"),
        edit("/* b */ ", "/* b */\n"),
    ),
    refusal("could drain no port", changed(STATIC_AND_RAW, 'port = "http"', ""), IN_THE_NETWORK),
    refusal("No group has a task with a port", 'job "a" {\ngroup "a" {}\n}\n', instead(DOCKER)),
    refusal("an agent that inject did not add", RELEASED_JOB.read_text(), None),
    refusal('task "app" runs an agent', (JOBS / "wrapper.nomad.hcl").read_text(), None),
    refusal("a network that is the group's own", DOCKER_ON_HOST, IN_THE_NETWORK, ["--transparent"]),
    refusal("already redirects", TRANSPARENT_PROXY, instead(TRANSPARENT_PROXY), ["--transparent"]),
    refusal('no task "api"', DOCKER, instead(DOCKER, "--app=app"), ["--app=api"]),
    refusal("must match the job's ports", DOCKER, instead(DOCKER), ["--set=DRAIN_LISTEN=80"]),
    refusal(
        "would not start",
        DOCKER,
        instead(DOCKER, "--set=DRAIN_MIN_DELAY=1m"),
        ["--set=DRAIN_MIN_DELAY=1m", "--set=DRAIN_TIMEOUT=9s"],
    ),
    refusal(
        "DRAIN_TLS_CLIENT_CA needs",
        DOCKER,
        lambda text, flags, _: (text, [*flags, *TLS]),
        ["--set=DRAIN_TLS_CLIENT_CA=/ca.pem"],
    ),
    refusal("--inspect does not hold", DOCKER, instead(DOCKER, "--inspect", inspection()), ["--inspect=[]"]),
    refusal(
        "does not describe",
        DOCKER,
        instead(DOCKER, "--inspect", inspection()),
        ["--inspect", inspection("b:1")],
    ),
    refusal("not valid JSON", JSON[:-1], instead(JSON)),
    refusal("same key twice", changed(JSON, '"Name": "web"', '"Name": "a", "Name": "b"'), instead(JSON)),
    refusal("no TaskGroups", '{"job": {"shop": {"group": {}}}}', instead(JSON)),
    refusal("not a list of objects", changed(JSON, '[{"Label": "http"}]', "1"), instead(JSON)),
    refusal("is damaged", changed(injected(JSON), '\\"path', '\\"?'), instead(JSON)),
    refusal(
        "would be lost",
        changed(injected(DOCKER), "meta { drain_agent_admin_port", "meta { mine"),
        lambda text, flags, _: (
            changed(
                run(changed(text, "{ mine", "{ drain_agent_admin_port"), name="uninject")[1],
                "name = ",
                "meta { mine = 1 }\nname = ",
            ),
            flags,
        ),
    ),
]


@pytest.mark.parametrize("advice", ADVICE, ids=lambda advice: advice.message)
def test_following_the_advice_gives_a_job_and_the_message_goes(advice):
    status, result, messages = run(advice.text, *advice.flags)
    assert (status, advice.message in messages, bool(result)) == (advice.status, True, not advice.status), (
        messages
    )
    if advice.follow:
        printed = (
            messages if status else next(line for line in messages.splitlines() if advice.message in line)
        )
        text, flags = advice.follow(advice.text, advice.flags, printed.strip())
        status, _, messages = run(text, *flags)
        assert (status, advice.message in messages) == (0, False), messages


@pytest.mark.parametrize(
    "text",
    [
        changed(RAW_EXEC, '"http" {}', '"http" { to = 81 }'),
        in_task(UNMAPPED, 'env { PORT = "${NOMAD_HOST_PORT_http}" }'),
        changed(UNMAPPED, "to = 81", "\nstatic = 81\nto = 81\n"),
    ],
    ids=["a check passes there", "the app is told", "both are the same"],
)
def test_an_unmapped_port_is_accepted_if_the_job_shows_that_the_app_is_on_the_nodes_port(text):
    assert run(text)[0] == 0


def test_no_message_is_missing_from_these_tests():
    inputs = [(each.text, *each.flags) for each in ADVICE] + [(text,) for text in FOR_NOMAD_TO_READ.values()]
    printed = "".join(run(*each)[2] for each in inputs)
    for path in Path(nomad.__file__).parent.glob("*.py"):
        for call in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)):
            if re.search(r"(RefusalError|\.refusal|\.note)$", ast.unparse(call.func)):
                parts = (node.value for node in ast.walk(call.args[0]) if isinstance(node, ast.Constant))
                assert max(map(str, parts), key=len, default="") in printed, f"{path.name}:{call.lineno}"
