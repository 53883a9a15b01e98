"""HTTP/1.1 with h11 as both peers. The client pipelines, so each response has a parser of its own."""

import h11

from tests.fuzz.replies import REPLIES
from tests.fuzz.scene import Scene


class Exchange:
    def __init__(self, reply, is_poll):
        self.reply, self.is_poll = reply, is_poll
        self.client = h11.Connection(h11.CLIENT)
        self.head, self.received, self.complete = None, b"", False


class Http1Scene(Scene):
    def __init__(self, choices):
        super().__init__(choices)
        self.wire.context.long_poll_paths = (b"/poll",)
        self.exchanges = []
        self.sent = b""
        self.answered = 0  # whole responses that the client has read
        self.told_to_close = False
        self.app = h11.Connection(h11.SERVER)
        self.seen = 0  # requests whose head the app has read
        self.unsent = None  # of the response in progress

    def client_acts(self):
        if self.told_to_close or len(self.exchanges) - self.answered > self.pick(0, 0, 0, 1):
            return
        reply = self.pick(*REPLIES)
        exchange = Exchange(reply, reply.method == "GET" and self.pick(False, False, True))
        self.exchanges.append(exchange)
        framing = self.pick(("content-length", "4"), ("transfer-encoding", "chunked"))
        fields = [("host", "a"), framing] if reply.method == "POST" else [("host", "a")]
        events = [
            h11.Request(method=reply.method, target="/poll" if exchange.is_poll else "/", headers=fields)
        ]
        events += [h11.Data(b"body")] * (reply.method == "POST") + [h11.EndOfMessage()]
        request = b"".join(map(exchange.client.send, events))
        self.sent += request
        self.from_client += request

    def client_reads(self, data):
        while data:
            assert self.answered < len(self.exchanges), "a response that nobody asked for"
            exchange = self.exchanges[self.answered]
            exchange.client.receive_data(data)
            while not exchange.complete and (event := exchange.client.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Response):
                    assert not self.told_to_close, "a response after `Connection: close`"
                    exchange.head = event
                    self.told_to_close = (b"connection", b"close") in list(event.headers)
                elif isinstance(event, h11.Data):
                    exchange.received += event.data
                exchange.complete = isinstance(event, h11.EndOfMessage)
            self.answered += exchange.complete
            data = exchange.client.trailing_data[0] if exchange.complete else b""

    def app_reads(self, data):
        self.app.receive_data(data)
        self._app_parses()

    def app_acts(self):
        app = self.app
        if app.their_state is not h11.DONE:
            return
        if app.our_state is h11.SEND_RESPONSE:
            reply = self.exchanges[self.seen - 1].reply
            sized = not reply.is_stream and self.pick(True, False)
            fields = [*reply.fields, *[("content-length", str(len(reply.body)))] * sized]
            if self.pick(False, False, False, True):
                self.from_app += app.send(h11.InformationalResponse(status_code=103, headers=[]))
            self.from_app += app.send(h11.Response(status_code=200, headers=fields))
            self.unsent = reply.body
        elif self.unsent:
            size = self.pick(1000, 1, 3, 8, 9, 14, 30)
            self.from_app += app.send(h11.Data(self.unsent[:size]))
            self.unsent = self.unsent[size:]
        else:
            self.from_app += app.send(h11.EndOfMessage())
            app.start_next_cycle()
            self._app_parses()

    def wind_down(self):
        self.app_acts()

    def judge(self):
        wire = self.wire
        assert self.sent.startswith(wire.to_app)
        for exchange in self.exchanges[: self.answered]:
            exchange.reply.check_proper_end(exchange.received)
        unanswered = self.exchanges[self.answered :]
        if self.told_to_close:
            answers = sum(exchange.head is not None for exchange in self.exchanges)
            assert wire.to_app.count(b"host: a\r\n\r\n") <= answers, "the app got a request after the last"
        if wire.out.forced or not unanswered:
            return
        first, *others = unanswered
        if self.app_died and not wire.out.finished:
            assert first.head is None and self.seen == self.answered, "a cut is not counted"
        elif first.head:
            assert wire.terms.settings.stream_end == "abrupt", "a cut is not counted"
            first.reply.check_drop(first.received)
        elif not first.is_poll:
            # Only a request that came too late for the app may go unanswered, behind a stream that we ended.
            assert self.seen == self.answered, "a request that the app saw is lost, and not counted"
            assert self.app_died or self.exchanges[self.answered - 1].reply.is_stream
        assert not others or wire.counts["http1"] <= self.answered + 1

    def _app_parses(self):
        while (event := self.app.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
            self.seen += isinstance(event, h11.Request)
