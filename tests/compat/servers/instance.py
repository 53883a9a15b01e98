"""What every Python server shares."""

import os

NAME, PORT = os.environ["NAME"], int(os.environ["PORT"])
CERT, KEY = os.environ.get("CERT"), os.environ.get("KEY")


def begin(piece):
    """Report the work, and return how many seconds it takes."""
    os.write(1, f"ran {piece}\n".encode())
    worker, number = map(int, piece.split("-"))
    work, long, stagger = (int(os.environ[name]) for name in ("WORK_MS", "LONG_MS", "STAGGER_MS"))
    return {0: 0, 1: long or work, 2: work + worker * stagger}.get(number, work) / 1000
