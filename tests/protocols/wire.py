"""Plays bytes through a tracker, and through its goodbye, as the relay does but with no sockets."""

import random
from dataclasses import replace

from agent.base.pace import Turn
from agent.protocols.editor import Editor
from agent.protocols.goodbye import Terms
from agent.protocols.sniffing import Sniffer
from agent.protocols.tracker import Context
from tests.support.settings import make_settings

SEEDS = range(40)


def whole(data):
    return [data]


def bytewise(data):
    return [data[i : i + 1] for i in range(len(data))]


def at_random(seed):
    chance = random.Random(seed)

    def split(data):
        cuts = sorted(chance.sample(range(len(data)), min(len(data), chance.randrange(8))))
        return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True) if a < b]

    return split


class Wire:
    def __init__(self, split=whole, health_path=None, context=None):
        self.context = context or Context(health_path)
        # With these two times, the order to `end` needs no evidence.
        self.terms = Terms(make_settings(stream_grace=0, ws_reply_wait=0), draining=True)
        self.counts = self.context.requests
        self.tracker = Sniffer(self.context)
        self.editor = None
        self.to_client = self.to_app = b""
        self.gives_turns = True  # Like a pacer with time to spare, it gives a turn as soon as one is wanted.
        self._split = split

    @property
    def now(self):
        return self.context.moment.now

    @now.setter
    def now(self, now):
        self.context.moment.now = now

    def client(self, data):
        """Returns what reached the app meanwhile."""
        before = len(self.to_app)
        for piece in self._split(data):
            if self.editor:
                self.editor.from_client(piece, self.now)
                self._collect()
            else:
                self.to_app += piece
                self.tracker = self.tracker.from_client(piece) or self.tracker
        return self.to_app[before:]

    def app(self, data):
        """Returns what reached the client meanwhile."""
        before = len(self.to_client)
        for piece in self._split(data):
            if self.editor:
                self.editor.from_app(piece, self.now)
                self._collect()
            else:
                self.to_client += piece
                self.tracker = self.tracker.from_app(piece) or self.tracker
        return self.to_client[before:]

    def withdraw(self):
        self.editor = self.editor or Editor(self.tracker, self.terms)

    def leave(self):
        self.withdraw()
        self.editor.leave(self.now)
        return self._collect()

    def end(self):
        self.withdraw()
        self.editor.end(self.now)
        return self._collect()

    def last_call(self):
        sent = self.end()
        self.editor.last_call(self.now)
        return sent + self._collect()

    def is_left_to_app(self, last_chance=False):
        return self.editor.goodbye.is_left_to_app(self.now, last_chance)

    def hand_over(self):
        self.editor.hand_over(self.now)
        return self._collect()

    def stay(self):
        self.withdraw()
        self.editor.stay(self.now)
        return self._collect()

    def resume(self):
        """Like the relay, it goes back to watching if the goodbye allows that."""
        sent = self.stay()
        if self.editor.is_passive:
            self.editor = None
        return sent

    def agree(self, deadline=None, **settings):
        self.terms.settings = replace(self.terms.settings, **settings)
        self.terms.deadline = deadline or self.terms.deadline
        if deadline:
            self.terms.last_close_at = deadline - 2

    def wait(self, seconds):
        """Wakes the editor only when it asked for that."""
        until, sent = self.now + seconds, b""
        while self.editor and self.editor.goodbye.wake_at <= until:
            assert self.editor.goodbye.wake_at > self.now, "it would spin"
            self.now = self.editor.goodbye.wake_at
            self.editor.wake(self.now)
            sent += self._collect()
        self.now = until
        return sent

    def hang_up(self):
        self.editor.goodbye.client_ended()
        self.editor.goodbye.app_ended(self.tracker.unfinished)
        return self._collect()

    @property
    def out(self):
        return self.editor.out

    @property
    def state(self):
        tracker = self.tracker
        verdict = self.editor and (self.out.finished, self.out.forced, self.out.undelivered)
        return tracker.protocol, tracker.requests_in_flight, tracker.unfinished, self.counts, verdict

    def _collect(self):
        out, self.tracker = self.editor.out, self.editor.goodbye.tracker
        if out.turn is Turn.WANTED and self.gives_turns:
            self.editor.end(self.now)
        sent = b"".join(out.to_client)
        self.to_client += sent
        self.to_app += b"".join(out.to_app)
        out.to_client.clear()
        out.to_app.clear()
        return sent


def assert_splits_agree(steps, seed):
    """`steps` are (method, arguments…) of a Wire. Returns the wire that saw them whole."""
    wires = [Wire(split) for split in (whole, bytewise, at_random(seed))]
    for name, *arguments in steps:
        for wire in wires:
            getattr(wire, name)(*arguments)
        first, *others = [(wire.state, wire.to_client, wire.to_app) for wire in wires]
        assert others == [first, first], f"after {name}{arguments}"
    return wires[0]


def with_drain(steps, chance):
    """The same steps with a drain's put in at random, even in the middle of a message."""
    pieces = [(side, piece) for side, data in steps for piece in at_random(chance.random())(data)]
    drain = [("withdraw",), ("leave",), ("wait", 1.5), ("end",), ("wait", 1.5)]
    for place, step in reversed([*zip(sorted(chance.choices(range(len(pieces)), k=5)), drain, strict=True)]):
        pieces.insert(place, step)
    return pieces
