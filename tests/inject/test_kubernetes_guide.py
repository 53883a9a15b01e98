"""The commands in the Kubernetes guide are those that the tests on a real cluster run."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def one_line(command):
    return " ".join(command.split())


def test_each_command_in_the_guide_is_run_by_a_cluster_test():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "kubernetes.md").read_text(), re.DOTALL)
    printed = {one_line(line) for block in blocks for line in block.replace("\\\n", "").splitlines()}
    tested = {
        one_line(node.value)
        for path in (ROOT / "tests" / "kubernetes").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    assert len(printed) > 5
    assert printed - tested == set()
