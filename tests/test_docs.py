"""Holds the manual to the code.

The settings, the agent's metrics and `traffic` are compared with the reference beside their own tests.
"""

import re
import subprocess

import pytest
from ruamel.yaml import YAML

from agent import __version__
from agent.admin import push, report_file
from agent.config.names import is_setting
from agent.config.settings import VARIABLE_NAMES
from agent.controller.metrics import Metrics as ControllerMetrics
from agent.inject.kubernetes import annotations
from agent.lifecycle.report import Problem, Report
from agent.protocols.table import PROTOCOLS
from agent.relay.shared import LIMITS
from tests.support.agent import COMMAND
from tests.support.manual import ROOT, metrics_in, names_in, section

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*MANUAL, ROOT / "benchmarks/results.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def headings(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    return re.findall(r"^#+ (.+)", prose, re.MULTILINE)


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings(page)}


def source_texts():
    """Yield the project's own text files, without installed packages or the copies of earlier releases."""
    yield from ((ROOT / name, (ROOT / name).read_text()) for name in ("Makefile", "Dockerfile"))
    suffixes = {"", ".py", ".sh", ".env", ".hcl", ".yml", ".yaml", ".json", ".txt", ".tpl"}
    for folder in ("agent", "benchmarks", "configs", "deploy", "tests", ".ci"):
        for path in (ROOT / folder).rglob("*"):
            is_ours = not {"released", "node_modules"} & set(path.relative_to(ROOT).parts)
            if is_ours and path.suffix in suffixes and path.is_file():
                yield path, path.read_text(errors="replace")


def help_of(*arguments):
    return subprocess.run([COMMAND, *arguments, "--help"], capture_output=True, text=True, check=True).stdout


def labels_by_metric(registry):
    found = {}
    for family in registry.collect():
        name = family.name + ("_total" if family.type == "counter" else "")
        found[name] = {label for sample in family.samples for label in sample.labels} - {"le"}
    return {name: labels for name, labels in found.items() if name.startswith("drain_agent_")}


@each_page
def test_links_and_make_targets_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    assert set(re.findall(r"(?:`|^)make ([a-z-]+)", text, re.MULTILINE)) <= set(targets)


def test_pages_and_headings_that_the_source_names_exist():
    pattern = r'(?:"([^"\n]+)" in )?\b((?:docs|benchmarks)/[\w-]+\.md)(?:#([\w-]+))?'
    mentions = [(path, *found) for path, text in source_texts() for found in re.findall(pattern, text)]
    assert mentions
    for path, heading, page, anchor in mentions:
        assert (ROOT / page).exists(), f"{path} names {page}"
        assert not anchor or anchor in anchors(ROOT / page), f"{path} names {page}#{anchor}"
        assert not heading or heading in headings(ROOT / page), f"{path} names {heading!r} in {page}"


def test_source_files_that_the_contributing_page_names_exist():
    named = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", (ROOT / "docs/contributing.md").read_text())
    assert named
    assert [name for name in named if not ((ROOT / "agent" / name).exists() or (ROOT / name).exists())] == []


@each_page
def test_every_setting_that_a_page_names_exists(page):
    named = set(re.findall(r"\bDRAIN_\w*[A-Z]\b", page.read_text()))
    assert [name for name in named if not is_setting(name, VARIABLE_NAMES)] == []


def test_the_readme_lists_every_page():
    readme = MANUAL[0].read_text()
    assert [page.name for page in MANUAL[1:] if f"](docs/{page.name})" not in readme] == []


def test_the_manual_can_be_read_in_an_hour():
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 16_000


def test_the_manual_names_only_this_versions_image():
    tags = {tag for page in MANUAL for tag in re.findall(r"drain-agent:(\d[\d.]*\d)", page.read_text())}
    assert tags == {__version__}


def test_clients_need_at_most_four_lines_of_settings():
    rows = re.findall(r"^\|.*`DRAIN_", section("Settings for clients", "clients.md"), re.MULTILINE)
    assert 0 < len(rows) <= 4


def test_the_reference_lists_every_command():
    assert names_in("Commands") == sorted(re.findall(r"^    ([a-z]+)\b", help_of(), re.MULTILINE))


def test_the_reference_lists_every_option_of_inject():
    options = re.findall(r"^  (--[a-z-]+)", help_of("inject"), re.MULTILINE)
    assert names_in("Options of `inject`") == sorted(options)


def test_the_reference_lists_every_annotation():
    source = (ROOT / "agent/inject/kubernetes/annotations.py").read_text()
    names = ["inject", *re.findall(r'case "([a-z-]+)"', source), *annotations._RESOURCES]
    assert names_in("Annotations") == sorted(annotations.PREFIX + name for name in names)


def test_the_charts_values_in_the_reference_exist():
    values = YAML().load(ROOT / "deploy/helm/drain-agent/values.yaml")
    listed = [name.partition(".") for name in names_in("The controller's chart")]
    assert listed
    assert all(top in values and (not key or key in values[top]) for top, _, key in listed)


def test_the_reference_lists_every_route():
    routes = re.findall(r'\.add_get\("(.+?)"', (ROOT / "agent/admin/server.py").read_text())
    assert names_in("Routes") == sorted(routes)


def test_the_reference_lists_every_limit():
    assert names_in("Limits") == sorted(LIMITS)


def test_the_reference_lists_every_alert():
    files = (ROOT / "configs/prometheus").glob("*alerts.yml")
    alerts = [name for file in files for name in re.findall(r"- alert: (\w+)", file.read_text())]
    assert names_in("Alerts") == sorted(alerts)


def test_the_reference_lists_every_pushed_metric():
    registry = push._metrics(Report(tuple(PROTOCOLS)).as_dict())
    assert metrics_in("Pushed metrics") == labels_by_metric(registry)


def test_the_reference_lists_every_metric_of_the_controller():
    listed, metrics = metrics_in("The controller's metrics"), ControllerMetrics()
    served = labels_by_metric(metrics.registry)
    assert sorted(listed) == sorted(served)
    assert all(listed[name] == labels for name, labels in served.items() if labels)


def test_the_manual_explains_every_field_and_problem_of_the_report(monkeypatch):
    for name in ("POD_NAMESPACE", "POD_NAME", "NOMAD_JOB_ID", "NOMAD_ALLOC_ID"):
        monkeypatch.setenv(name, "web")
    fields = [*Report(tuple(PROTOCOLS)).as_dict(), *report_file.report_origin.__wrapped__()]
    assert names_in("The report", "drain.md") == sorted(fields)
    assert names_in("If the report lists `problems`", "operations.md") == sorted(Problem)


@pytest.mark.parametrize(
    "line",
    ["the deadline cuts what is left", "a connection was cut", "unsure whether", "waiting for the app"],
)
def test_the_log_lines_that_the_manual_says_to_search_for_exist(line):
    assert f"`{line}`" in (ROOT / "docs/operations.md").read_text()
    assert any(f'"{line}' in path.read_text() for path in (ROOT / "agent/lifecycle").glob("*.py"))
