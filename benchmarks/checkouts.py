"""The two versions of the agent that a benchmark compares: this checkout and an earlier commit.

Both run on this interpreter with the same installed packages, so only the project's own code differs.
"""

import compileall
import subprocess
import sys
from pathlib import Path

from benchmarks.machine import ROOT, BenchmarkError

RELEASE_0_2 = "0deff22"
# With -P the working directory cannot shadow the source that PYTHONPATH names.
COMMAND = (sys.executable, "-P", "-m", "agent")


def short_hash(commit: str) -> str:
    return _git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").decode()[:7]


def export(commit: str, folder: Path) -> Path:
    """Unpack that commit's source under `folder`, and return the directory to put on PYTHONPATH."""
    source = folder / commit
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=_git("archive", commit, "agent"), check=True)
    return source


def compile_source(source: Path) -> None:
    """An installed agent has bytecode, so neither version may spend its start-up on compiling."""
    compileall.compile_dir(source / "agent", quiet=1)


def _git(*arguments: str) -> bytes:
    result = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True)
    if result.returncode:
        raise BenchmarkError(
            f"the baseline cannot be read from git ({result.stderr.decode().strip()}). "
            "Give --baseline a commit of this clone, or leave `baseline` out of --proxies"
        )
    return result.stdout
