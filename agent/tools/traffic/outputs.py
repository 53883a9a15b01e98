"""The `--json` and `--html` files: checked before a run, written after it."""

import argparse
import json
import os
import sys

from agent.base.printable import printable
from agent.tools.traffic.terminal import say


def add_arguments(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", metavar="FILE", type=_writable, help="write the figures here")
    parser.add_argument("--html", metavar="FILE", type=_writable, help="write a page with a timeline here")


def check(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    paths = [os.path.realpath(path) for path in (arguments.json, arguments.html) if path]
    if len(set(paths)) < len(paths):
        parser.error("--json and --html name the same file")


def write(arguments: argparse.Namespace, figures: object, page: str) -> bool:
    """Write the files that were asked for, and return True if all of them were written."""
    written = True
    for path, text in ((arguments.json, json.dumps(figures, indent=2) + "\n"), (arguments.html, page)):
        try:
            if path:
                with open(path, "w", encoding="utf-8") as file:
                    file.write(text)
        except OSError as error:
            say(sys.stderr, f"cannot write {printable(path)}: {error.strerror}\n")
            written = False
    return written


def _writable(path: str) -> str:
    """Check that the path can be written, but keep an earlier result until there is a new one."""
    if path == "-":
        raise argparse.ArgumentTypeError("it takes a file's name; standard output holds the summary")
    try:
        if not os.path.exists(path):
            with open(path, "a"):
                os.unlink(os.path.realpath(path))
        elif os.path.isfile(path) or os.path.isdir(path) or not os.access(path, os.W_OK):
            # A writable pipe is not opened, as its reader would take the close for the end of the output.
            open(path, "a").close()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write {printable(path)}: {error.strerror}") from None
    return path
