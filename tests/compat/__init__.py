"""Redeploy an app under each real client, with and without the agent, and count what is lost.

`rows.py` lists the redeploys. Each uses one program of `clients/` and one of `servers/`, which share a
convention. They take their options from the environment, and report in lines on stdout.

A client runs WORKERS workers against URL until it is killed. Each has a connection of its own, unless SHARED
is set. A worker does one piece of work after another, PAUSE_MS apart, and never retries: only its library
may. It waits a quarter of a second longer after a failure. The id of a piece is `WORKER-N`, both from 0.

    ok ID INSTANCE     the instance, `old` or `new`, answered in full or sent an event
    failed ID WHY      the library gave its caller an error
    sent ID            work with no answer was handed to the library; it has failed unless a server ran it

A server is the instance NAME on PORT, with TLS if CERT and KEY are set. Work takes WORK_MS, and its answer is
NAME. Three pieces of each worker differ, so that no row depends on luck:

    0   is answered at once, and shows that the worker is connected.
    1   is the long one, in flight when the stop begins. It takes LONG_MS if that is set, and LONG_BYTES
        spaces come before its answer.
    2   takes STAGGER_MS longer for each worker than for the one before. From then on the workers take
        turns to pause, so some call is in flight whenever a delay ends.

    ran ID             the server did this work

VARIANT picks among the things that one program can do.
"""
