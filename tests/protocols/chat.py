"""A WebSocket on a `Wire`, to which tests give whole messages."""

from tests.protocols.wire import Wire
from tests.support.dialects import Framer
from tests.support.messages import ws_close


class Chat:
    def __init__(self, script, wire=None, *, compressed=False):
        self.script, self.wire = script, wire or Wire()
        self.framers = {
            side: Framer(mask=side == "client", compresses=compressed) for side in ("client", "app")
        }
        self.wire.agree(ws_reply_wait="auto", timeout=20)
        request, response = script.handshake("permessage-deflate" if compressed else None)
        self.wire.client(request)
        self.wire.app(response)
        for side, message in script.opening:
            getattr(self, side)(message)

    def client(self, message, fragments=1):
        return self.wire.client(self.framers["client"](message, fragments))

    def app(self, message, fragments=1):
        return self.wire.app(self.framers["app"](message, fragments))

    def call(self, number, text="", fragments=1):
        return self.client(self.script.call(number, text), fragments)

    def answer(self, number, text="", fragments=1):
        return self.app(self.script.answer(number, text), fragments)

    def drain(self):
        """Give the order to close, with a deadline 20 s away."""
        self.wire.agree(deadline=self.wire.now + 20)
        self.wire.end()

    def feed_for(self, seconds):
        for _ in range(round(seconds * 4)):
            self.app(self.script.news)
            self.wire.wait(0.25)

    @property
    def is_closed(self):
        return self.wire.to_client.endswith(ws_close())

    @property
    def open_calls(self):
        """This is None for a socket of no known dialect."""
        dialect = self.wire.tracker.dialect
        return dialect and len(dialect.calls) + len(dialect._uncertain)

    @property
    def verdict(self):
        out = self.wire.out
        return (
            "open" if not self.is_closed else "forced" if out.forced else "unsure" if out.doubt else "clean"
        )
