"""Runs the `inject` command in this process, and reads its result."""

import contextlib
import io
import tempfile
from pathlib import Path

from agent.inject import command
from agent.inject.nomad import uninject
from agent.inject.nomad.hcl_file import HclFile
from agent.inject.nomad.json_file import JsonFile


def run(text, *flags, name="inject"):
    """Return the exit status, the result and the messages."""
    output, messages = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job")
        path.write_text(text)
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(messages):
            image = ["--image=agent:1"] if name == "inject" else []
            status = getattr(command, name)([*image, *flags, str(path)])
    return status, output.buffer.getvalue().decode(), messages.getvalue()


def values(stanza):
    return {name: stanza.text(name) for name in stanza.attributes}


class Injected:
    """A job after `inject`, which a second `inject` with no flags keeps and `uninject` restores."""

    def __init__(self, text, *flags, **variables):
        flags = [*flags, *(f"--set={name}={value}" for name, value in variables.items())]
        status, self.text, self.notes = run(text, *flags)
        assert status == 0, self.notes
        assert uninject(self.text).text == uninject(text).text
        assert all(run(self.text, *again)[1] == self.text for again in {(), tuple(flags)})
        (job,) = (JsonFile if text.startswith("{") else HclFile)(self.text).jobs
        self.group = job.first("group")
        self.tasks = {task.label: task for task in self.group.all("task")}
        self.app, self.agent = self.tasks.get("app"), self.tasks["drain-agent"]
        self.env = self.agent.mapping("env")
        self.ports = {port.label: values(port) for port in self.group.first("network").all("port")}
        self.service = next((each for each in self.group.walk() if each.kind == "service"), None)
        self.checks = [values(check) for check in self.service.all("check")] if self.service else []
