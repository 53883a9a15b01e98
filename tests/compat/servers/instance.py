"""What every Python server shares."""

import os
import random

NAME, PORT = os.environ["NAME"], int(os.environ["PORT"])
CERT, KEY = os.environ.get("CERT"), os.environ.get("KEY")


def begin(piece):
    """Report the work, and return how many seconds it takes."""
    os.write(1, f"ran {piece}\n".encode())
    long = piece.endswith("-1") and int(os.environ["LONG_MS"])
    return (long or int(os.environ["WORK_MS"]) * random.uniform(0.5, 1.5)) / 1000
