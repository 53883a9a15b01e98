"""Which tasks `inject` starts through the launcher, and with what command."""

import pytest

from tests.nomad.injecting import Injected
from tests.nomad.samples import (
    COMPUTED,
    DOCKER,
    NO_COMMAND,
    RAW_EXEC,
    changed,
    in_task,
    inspection,
)

LAUNCHER = '"${NOMAD_ALLOC_DIR}/drain-launcher.sh"'


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (DOCKER, f'entrypoint = ["/bin/sh", {LAUNCHER}, /* drain-agent: up to here */ "/shop"]'),
        (COMPUTED, f'entrypoint = concat(["/bin/sh", {LAUNCHER}], /* drain-agent: up to here */ var.start)'),
        (RAW_EXEC, f'[{LAUNCHER}, "/usr/bin/shop", /* drain-agent: up to here */ "serve"]'),
        (changed(DOCKER, 'entrypoint = ["/shop"]', 'command = "node"'), f'[{LAUNCHER}, "node", '),
        (
            in_task(
                changed(DOCKER, 'entrypoint = ["/shop"]', 'command = "shop"'),
                "meta { drain_launcher = true }",
            ),
            f'[{LAUNCHER}, "shop", ',
        ),
    ],
    ids=["entrypoint", "variable", "raw_exec", "a runtime", "insisted on"],
)
def test_a_command_that_is_spelled_out_starts_through_the_launcher(text, start):
    job = Injected(text)
    assert start in job.text
    assert "drain-launcher" in job.tasks


@pytest.mark.parametrize(
    "text",
    [
        changed(DOCKER, 'entrypoint = ["/shop"]', ""),
        changed(DOCKER, 'entrypoint = ["/shop"]', 'command = "serve"'),
        in_task(
            changed(RAW_EXEC, "/usr/bin/shop", "shop"), 'artifact { source = "https://example.com/shop" }'
        ),
        changed(DOCKER, "/shop", "/init"),
    ],
    ids=["the image's own", "perhaps an argument", "downloaded", "s6-overlay"],
)
def test_any_other_command_is_left_alone_and_the_loss_is_named(text):
    job = Injected(text)
    assert job.app.source in text
    assert "still cuts its connections" in job.notes


@pytest.mark.parametrize(
    ("line", "signal"),
    [("", "auto"), ('kill_signal = "SIGQUIT"', "SIGQUIT"), ('template { change_signal = "SIGWINCH" }', None)],
)
def test_the_launcher_is_told_the_apps_stop_signal(line, signal):
    job = Injected(in_task(DOCKER, f'{line}\n      env {{ A = "1" }}'))
    assert job.app.first("env").text("DRAIN_STOP_SIGNAL") == signal


@pytest.mark.parametrize("form", ["meta { drain_launcher = false }", 'meta = { drain_launcher = "false" }'])
def test_an_image_with_no_shell_can_do_without_the_launcher(form):
    job = Injected(text := in_task(DOCKER, form))
    assert (job.app.source in text, job.notes) == (True, "")


@pytest.mark.parametrize(
    ("own", "image", "entrypoint", "args"),
    [
        ("", {"Cmd": ["shop", "-v"]}, [], ["shop", "-v"]),
        ("", {"Entrypoint": ["/start"], "Cmd": ["serve"]}, ["/start"], ["serve"]),
        ("", {"Entrypoint": ["/start"]}, ["/start"], None),
        ('args = ["-q"]', {"Entrypoint": ["/start"], "Cmd": ["serve"]}, ["/start"], ["-q"]),
        ('command = "work"', {"Entrypoint": ["/start"], "Cmd": ["serve"]}, ["/start"], None),
        ('entrypoint = [""]\n command = "work"', {"Entrypoint": ["/start"]}, [], None),
        ("", {"Cmd": ["sh", "-c", "shop ${PORT:-80} %{x}"]}, [], ["sh", "-c", "shop $${PORT:-80} %%{x}"]),
    ],
)
def test_with_its_image_inspected_a_task_runs_what_docker_would_have(own, image, entrypoint, args):
    text = changed(NO_COMMAND, '"shop:1"', f'"docker.io/library/shop"\n        {own}')
    job = Injected(text, "--inspect", inspection("shop:latest", StopSignal="SIGUSR1", **image))
    config = job.app.first("config")
    assert config.value("entrypoint") == ["/bin/sh", LAUNCHER.strip('"'), *entrypoint]
    assert (config.value("args"), job.app.mapping("env")) == (args, {"DRAIN_STOP_SIGNAL": "SIGUSR1"})
    assert job.env["DRAIN_HOLD"] == "20s"


def test_each_inspect_flag_counts():
    wanted, other = (["--inspect", inspection(name, Cmd=["shop"])] for name in ("shop:1", "cart:1"))
    assert "drain-launcher" in Injected(NO_COMMAND, *wanted, *other).tasks


def test_what_was_inspected_is_not_applied_to_another_image():
    first = Injected(NO_COMMAND, "--inspect", inspection(Cmd=["shop"])).text
    again = Injected(changed(first, '"shop:1"', '"shop:2"'))
    assert ("drain-launcher" in again.tasks, "inspect shop:2" in again.notes) == (False, True)
