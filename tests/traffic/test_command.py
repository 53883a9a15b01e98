"""`drain-agent traffic` as its users see it: arguments, output, files and exit status."""

import asyncio
import base64
import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from agent.tools.traffic.arguments import parse
from agent.tools.traffic.causes import Cause
from agent.tools.traffic.command import main
from tests.support.agent import COMMAND
from tests.support.manual import section
from tests.support.net import free_port, until
from tests.support.process import Process
from tests.support.programs import require
from tests.traffic.servers import OK, Certificates, answers, scripted, websocket_server

URL = "http://127.0.0.1:{port}/"
MARKUP = "<script>alert(1)</script><img src=x>"


def traffic(folder, *arguments, **popen):
    files = ["--json", folder / "run.json", "--html", folder / "run.html"]
    return Process([COMMAND, "traffic", *arguments, *files], folder / "output", **popen)


async def exit_status(process):
    await until(lambda: not process.running)
    return process.wait()


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "URL"),
        (["ann:SECRET@127.0.0.1"], "URL 1: it must start with"),
        ([URL, "http://ann:SECRET/x@127.0.0.1"], "URL 2: its host or port"),
        (["http://127.0.0.1:99999/?key=SECRET"], "URL 1: its host or port"),
        (["http:///SECRET"], "URL 1"),
        ([URL, "-H", "Bearer SECRET"], "'Name: value'"),
        ([URL, "-H", "X-Key: SECRET\r\nX-Other: 1"], "'Name: value'"),
        ([URL, "-H", "Authorization:", "Bearer", "SECRET"], "URL 2"),
        ([URL, "-H", "Content-Length: 3"], "leave it out"),
        ([URL, "-H", "Accept-Encoding: gzip, br"], "only gzip and deflate"),
        ([URL, "--headers=X-Key: SECRET"], "unknown option --headers"),
        ([URL, "--insecure=SECRET"], "--insecure"),
        (["http://a:SECRET@127.0.0.1:{port}", "-H", "Authorization: SECRET"], "only one"),
        ([URL, "--duration", "soon"], "--duration"),
        ([URL, "--timeout", "0"], "--timeout"),
        ([URL, "--rate", "nan"], "--rate"),
        ([URL, "--connections", "0"], "--connections"),
        ([URL, "--method", "GET /"], "--method"),
        ([URL, "--expect", "2xx"], "--expect"),
        ([URL, "--body", "@missing"], "cannot read missing"),
        ([URL, "--cacert", os.devnull], "no PEM certificate"),
        (["grpcs://127.0.0.1:{port}", "--insecure"], "use --cacert"),
        (["grpc://127.0.0.1:{port}", "-H", "X-Key: SECRET\u00e9"], "plain ASCII"),
        ([URL, "--json", "missing/run.json"], "cannot write missing/run.json"),
        ([URL, "--html", "."], "cannot write ."),
        ([URL, "--json", "run", "--html", "./run"], "the same file"),
    ],
)
def test_bad_usage_exits_2_before_the_run_and_shows_no_secret(
    arguments, complaint, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(["--duration=1ms", *(each.format(port=free_port()) for each in arguments)]) == 2
    output = capsys.readouterr()
    assert complaint in output.err
    assert "SECRET" not in output.err + output.out
    assert not list(tmp_path.iterdir())


def test_bad_usage_leaves_an_earlier_result_alone(tmp_path):
    (earlier := tmp_path / "run.json").write_text("earlier")
    assert main(["nonsense", "--json", str(earlier)]) == 2
    assert earlier.read_text() == "earlier"


def test_a_grpc_url_without_the_extra_says_what_to_install(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "agent.tools.traffic.grpc_client", raising=False)
    monkeypatch.setitem(sys.modules, "grpc", None)
    assert main([f"grpc://127.0.0.1:{free_port()}", "--duration=1ms"]) == 2
    assert "pip install grpcio grpcio-health-checking" in capsys.readouterr().err


def test_body_headers_and_authorities_come_from_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("body").write_bytes(b"\xff\n")
    Path("headers").write_text("A: 1\r\n\nB: x:y\n")
    Path("ca.pem").write_text(pem := Certificates().pem)
    _, (one, _) = parse(["https://a", "-d", "@body", "-H", "@headers", "wss://b", "--cacert", "ca.pem"])
    assert (one.options.method, one.options.body, one.options.authorities) == ("POST", b"\xff\n", pem)
    assert one.headers == [("A", "1"), ("B", "x:y")]


async def test_a_run_that_got_no_answer_is_no_pass(tmp_path):
    async with scripted(lambda peer: peer.reader.read()) as (address, _):
        with traffic(tmp_path, f"http://{address}", "--duration", "300ms") as process:
            assert await exit_status(process) == 1
    assert "FAILED: nothing succeeded" in process.output


async def test_ctrl_c_on_a_terminal_ends_live_progress_with_a_summary(tmp_path):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(screen, 65536))
        return text in shown

    popen = {"stdout": terminal, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    with open(screen), open(terminal):
        async with scripted(answers(OK, forever=True)) as (address, requests):
            with traffic(tmp_path, f"http://{address}", **popen) as process:
                await until(
                    lambda: shows(b" ok, 0 failed") and shown.count(b"\r\x1b[K") > 1 and requests[20:]
                )
                process.signal(signal.SIGINT)
                await until(lambda: shows(b"nothing failed"))
                assert await exit_status(process) == 0
    assert b"No connection moved" in shown
    assert json.loads((tmp_path / "run.json").read_text())["passed"]


async def test_a_closed_pipe_costs_neither_the_files_nor_the_exit_status(tmp_path):
    async with scripted(answers(OK, forever=True)) as (address, requests):
        with traffic(tmp_path, f"http://{address}", stdout=subprocess.PIPE) as process:
            process.popen.stdout.close()
            await until(lambda: len(requests) > 20)
            process.signal(signal.SIGTERM)
            assert await exit_status(process) == 0
    assert "Error" not in process.output
    assert json.loads((tmp_path / "run.json").read_text())["counts"]["ok"] >= 10


@pytest.fixture(scope="module")
def rude_run(tmp_path_factory):
    """A run against a server that echoes secrets, markup and terminal codes in its close reason."""
    folder = tmp_path_factory.mktemp("rude")

    async def echo(socket):
        secrets = [socket.request.headers["Authorization"], socket.request.headers["X-Key"][6:]]
        await socket.close(1008, f"{MARKUP}\x1b[2J\n {' '.join(secrets)} {socket.request.path}")

    async def run():
        async with websocket_server(echo) as address:
            url = f"ws://SECRET1:SECRET2@{address}/?token=SECRET3"
            with traffic(folder, url, "-H", "X-Key: Token SECRET4") as process:
                await until(lambda: "error code" in process.output)
                process.signal()
                assert await exit_status(process) == 1

    asyncio.run(run())
    return folder


@pytest.mark.parametrize("name", ["output", "run.json", "run.html"])
def test_no_secret_and_no_terminal_code_comes_out_even_if_the_server_echoes_it(rude_run, name):
    text = (rude_run / name).read_text()
    assert "alert(1)" in text
    assert "SECRET" not in text
    assert base64.b64encode(b"SECRET1:SECRET2").decode()[:12] not in text
    assert "\x1b" not in text


def test_a_browser_shows_the_servers_markup_as_text_and_has_nothing_to_fetch(rude_run, tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update dump-dom" + (" no-sandbox" if os.geteuid() == 0 else "")
    command = [require("chromium"), *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (rude_run / "run.html").as_uri()]
    page = Elements(subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout)
    assert MARKUP in page.text
    assert Cause.WEBSOCKET_ERROR.cure in page.text
    assert "rect" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}


def test_the_manual_lists_every_cause_and_option(capsys):
    manual = section("Options of `traffic`")
    assert main(["--help"]) == 0
    options = {word for word in capsys.readouterr().out.split() if word.startswith("--")} - {"--help"}
    assert [name for name in [*options, *(c.name.lower() for c in Cause)] if f"`{name}" not in manual] == []
