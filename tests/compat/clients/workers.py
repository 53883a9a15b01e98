"""The workers of every Python client."""

import asyncio
import itertools
import os

URL, VARIANT = os.environ["URL"], os.environ["VARIANT"]
WORKERS, PAUSE = int(os.environ["WORKERS"]), int(os.environ["PAUSE_MS"]) / 1000


def say(*words):
    os.write(1, (" ".join(words) + "\n").encode())


def run(connect, call):
    """`connect()` makes a client, and `await call(client, id)` returns the answer, if one is due."""

    async def work(client, worker):
        for n in itertools.count():
            piece = f"{worker}-{n}"
            try:
                if (answer := await call(client, piece)) is not None:
                    say("ok", piece, answer)
            except Exception as error:
                say("failed", piece, " ".join(repr(error).split()))
                await asyncio.sleep(0.25)
            await asyncio.sleep(PAUSE)

    async def main():
        shared = connect() if os.environ["SHARED"] else None
        await asyncio.gather(*(work(shared or connect(), worker) for worker in range(WORKERS)))

    asyncio.run(main())
