"""`drain-agent launcher PATH`: writes the launcher where the app's task can run it."""

import argparse
import os
import sys
import tempfile
from importlib.resources import files
from pathlib import Path


def script() -> str:
    return files(__package__).joinpath("launcher.sh").read_text(encoding="utf-8")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="drain-agent launcher",
        description="Write the launcher, a shell script that starts an app and delays its stop signal until "
        "the drain is over. `drain-agent inject` adds it to a Nomad job for you.",
    )
    parser.add_argument("path", metavar="PATH", type=Path, help="the file to write")
    path = parser.parse_args(argv).path
    try:
        _write(path)
    except OSError as error:
        print(f"drain-agent launcher: cannot write {str(path)!r}: {error.strerror}", file=sys.stderr)
        return 1
    return 0


def _write(path: Path) -> None:
    """Replace the file and never rewrite it, because a running shell reads its script as it goes."""
    if path.exists() and not path.is_file():  # A device, such as /dev/stdout, must not be replaced.
        path.write_text(script(), encoding="utf-8")
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "launcher.sh")
        draft.write_text(script(), encoding="utf-8")
        draft.chmod(0o755)  # The app's task may run as another user.
        os.replace(draft, path)
