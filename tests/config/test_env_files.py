import codecs
import os
from pathlib import Path

import pytest

from agent.base.tls import TlsFiles
from agent.config.settings import load_settings

ROOT = Path(__file__).parents[2]
FILE = "DRAIN_LISTEN=8080\nDRAIN_APP_ADDRESS=3000\n"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + FILE.replace("\n", "\r\n").encode(),
        FILE.replace("\n", "\r"),
        FILE.encode("utf-16"),
        codecs.BOM_UTF16_BE + FILE.encode("utf-16-be"),
        ("# café\n" + FILE).encode("cp1252"),
        "export DRAIN_LISTEN = '8080' # clients\n\n  \n\tDRAIN_APP_ADDRESS=\"3000\"  ",
        FILE + FILE + "DRAIN_TIMEOUT= # later\nPATH=$PATH:/a\nPATH=/b\nKEY='two\nlines'",
    ],
    ids=["bom-crlf", "cr", "utf-16", "utf-16-be", "cp1252", "shell", "shared"],
)
def test_an_env_file_is_read_however_it_was_saved(load, content):
    assert load(content) == load()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("DRAIN_TIMEOUT: 30s", "line 4: the line with DRAIN_TIMEOUT is not NAME=value"),
        ("DRAIN_TIMEOUT", "line 4: the line with DRAIN_TIMEOUT is not NAME=value"),
        ('DRAIN_TIMEOUT="30s', "line 4: the line with DRAIN_TIMEOUT is not NAME=value"),
        ("[section]", "line 4: this line is not NAME=value"),
        ("DRAIN_LISTEN=9090", "line 4: DRAIN_LISTEN has another value on line 1"),
        ("DRAIN_CONSUL_SERVICE_ID=web-${HOSTNAME}", "line 4: DRAIN_CONSUL_SERVICE_ID refers to a variable"),
        ('DRAIN_REPORT_FILE="$HOME/report"', "line 4: DRAIN_REPORT_FILE refers to a variable"),
        ("\0", "is not UTF-8 or UTF-16 text"),
    ],
)
def test_a_doubtful_line_in_an_env_file_is_refused(problems, line, expected):
    (problem,) = problems(f"{FILE}\n{line}\n")
    assert expected in problem


def test_single_quotes_keep_a_dollar_sign(load):
    assert load(FILE + "DRAIN_REPORT_FILE='${HOME}'", env={"HOME": "/a"}).report_file == "${HOME}"


def test_the_environment_wins_over_the_file_and_is_not_changed(load, tmp_path):
    settings = load(FILE + "DRAIN_QUIET=3\nDRAIN_SPREAD=3", QUIET="4", SPREAD="")
    assert (settings.quiet, settings.spread) == (4, 3)
    before = dict(os.environ)
    load_settings(str(tmp_path / "agent.env"))
    assert dict(os.environ) == before


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.env")), ids=lambda path: path.name)
def test_the_example_files_load_without_a_warning(load, path, monkeypatch):
    monkeypatch.setattr(TlsFiles, "server_context", lambda files: None)  # their certificates do not exist
    assert load(path.read_text().replace("\n#DRAIN_", "\nDRAIN_")).warnings == []
