"""WebSocket, with the websockets library's parsers as both peers."""

from websockets.frames import Opcode
from websockets.protocol import CLIENT, OPEN, SERVER, Protocol

from tests.fuzz.scene import Scene
from tests.support.messages import UPGRADE, UPGRADED

PEERS_CLOSE_CODE = 4000


class Peer:
    def __init__(self, side, outbox, pick):
        self.protocol, self._outbox, self._pick = Protocol(side), outbox, pick
        self.sent, self.received = [], []  # whole messages
        self._sending = self._receiving = b""

    def acts(self):
        if self.protocol.state is not OPEN:
            return
        step = self._pick(*["message"] * 12, *["fragment"] * 4, *["ping"] * 3, "close")
        if step == "ping":
            self.protocol.send_ping(b"ping")
        elif step == "close" and not self._sending:
            self.protocol.send_close(PEERS_CLOSE_CODE)
        else:
            self._send(bytes([len(self.sent) % 256]) * self._pick(1, 7, 126, 300), fin=step != "fragment")
        self._flush()

    def winds_down(self):
        if self._sending and self.protocol.state is OPEN:
            self._send(b"", fin=True)
            self._flush()

    def reads(self, data):
        self.protocol.receive_data(data)
        for frame in self.protocol.events_received():
            if frame.opcode in (Opcode.BINARY, Opcode.CONT):
                self._receiving += frame.data
                if frame.fin:
                    self.received.append(self._receiving)
                    self._receiving = b""
        self._flush()

    def _send(self, part, fin):
        (self.protocol.send_continuation if self._sending else self.protocol.send_binary)(part, fin)
        self._sending += part
        if fin:
            self.sent.append(self._sending)
            self._sending = b""

    def _flush(self):
        self._outbox += b"".join(self.protocol.data_to_send())


class WebSocketScene(Scene):
    def __init__(self, choices):
        super().__init__(choices)
        self.wire.client(UPGRADE)
        self.wire.app(UPGRADED)
        self.wire.to_app = self.wire.to_client = b""
        self.client, self.app = (
            Peer(CLIENT, self.from_client, self.pick),
            Peer(SERVER, self.from_app, self.pick),
        )
        self.client_acts, self.client_reads = self.client.acts, self.client.reads
        self.app_acts, self.app_reads = self.app.acts, self.app.reads

    def wind_down(self):
        self.client.winds_down()
        self.app.winds_down()

    def judge(self):
        client, app, out = self.client, self.app, self.wire.out
        # A peer may answer a Close between its own fragments, as RFC 6455 allows and this parser does not.
        faults = [fault for peer in (client, app) if (fault := peer.protocol.parser_exc)]
        assert all("incomplete fragmented" in str(fault) for fault in faults)
        assert not client.protocol.parser_exc or client.protocol.close_rcvd.code == PEERS_CLOSE_CODE
        assert client.received == app.sent[: len(client.received)]
        assert app.received == client.sent[: len(app.received)]
        if out.forced or self.app_died or faults:
            return
        assert client.protocol.close_rcvd and app.protocol.close_rcvd, "half a handshake is not counted"
        assert app.received == client.sent
        assert len(app.sent) - len(client.received) == out.undelivered
