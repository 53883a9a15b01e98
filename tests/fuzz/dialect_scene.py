"""A WebSocket that speaks a dialect, with calls, a feed, and now and then a message that is damaged."""

from unittest import mock

from agent.protocols.websocket import inflater
from tests.protocols.chat import Chat
from tests.support.dialects import SCRIPTS
from tests.support.messages import ws_close

JUNK = (b'"', b"\\", b"[", b"{", b"}", b",", b"\x1e", b"\xff", b"1e999", b"null", b"[]", b"{}", b"9" * 400)


class DialectScene:
    """It keeps its own list of open calls, and the agent must never close early while one is on that list."""

    def __init__(self, choices):
        self._choices = list(reversed(choices))
        self.chat = Chat(self.pick(*SCRIPTS.values()), compressed=self.pick(False, True))
        self.wire = self.chat.wire
        self.open, self.made = [], 0
        self.is_damaged = False  # Nobody can say what a damaged message meant.
        self.sent = {"client": self.wire.to_app, "app": self.wire.to_client}

    def pick(self, *options):
        return options[self._choices.pop() % len(options)] if self._choices else options[0]

    def play(self):
        with mock.patch.object(inflater, "MAX_KEPT_STREAMS", self.pick(inflater.MAX_KEPT_STREAMS, 0)):
            self._play()

    def _play(self):
        self.wire.gives_turns = self.pick(True, False)
        wire, script, may_damage = self.wire, self.chat.script, self.pick(False, True)
        steps = [
            *[self._call, self._answer, self._answer] * 3,
            *[lambda: self._send("app", script.news)] * 2,
            lambda: self._send("client", script.heartbeat[0]),
            lambda: self._send("app", script.heartbeat[1]),
            *[lambda: wire.wait(self.pick(0.01, 0.06, 0.3))] * 3,
            lambda: self.pick(wire.end, wire.end, wire.resume)(),
            *[self._send_damaged] * may_damage,
        ]
        while self._choices and not self.chat.is_closed and wire.now < 15:
            self.pick(*steps)()
        assert wire.to_app == self.sent["client"]
        assert self.sent["app"].startswith(wire.to_client.removesuffix(ws_close()))
        if self.chat.is_closed:
            assert self.is_damaged or not self.open, "it was closed with a call open"
        else:
            assert wire.to_client == self.sent["app"]
            wire.agree(deadline=wire.now + 5)
            wire.last_call()
            wire.wait(3.6)
            assert self.chat.is_closed, "the goodbye never ends"
            assert self.is_damaged or not self.open or self.chat.verdict != "clean", "a loss is not counted"

    def _payload(self):
        return self.pick("", "a", 'x","id":1}', "é" * 70, "b" * 600, "c" * 70_000)

    def _call(self):
        self.made += 1
        self.open.append(self.made)
        self._send("client", self.chat.script.call(self.made, self._payload()))

    def _answer(self):
        if self.open:
            number = self.pick(*self.open)
            if self._send("app", self.chat.script.answer(number, self._payload())):
                self.open.remove(number)

    def _send_damaged(self):
        script, self.is_damaged = self.chat.script, True
        text = self.pick(script.call(1, ""), script.answer(1, "b" * 600), script.news).encode()
        start = self.pick(*range(-60, 120))
        junk = self.pick(*JUNK, bytes(self._choices[-8:]))
        damaged = text[:start] + junk + text[start + self.pick(0, 1, 3, 9, 1000) :]
        self._send(self.pick("client", "app"), self.pick(damaged.decode(errors="replace"), damaged))

    def _send(self, side, message):
        """Return True if the whole message got through."""
        frames = self.chat.framers[side](message, self.pick(1, 1, 1, 3))
        self.sent[side] += frames
        cut = self.pick(0, 0, 1, 3, 7, 50, 66_000)
        return b"".join(getattr(self.wire, side)(piece) for piece in (frames[:cut], frames[cut:])).startswith(
            frames
        )
