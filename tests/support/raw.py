"""A client and an app whose every byte the test chooses."""

import contextlib
import queue
import socket
import struct
import threading

from tests.support.messages import frames
from tests.support.net import free_port

PATIENCE = 30


class Peer:
    def __init__(self, sock):
        self.sock = sock
        sock.settimeout(PATIENCE)

    def send(self, data):
        self.sock.sendall(data)
        return self

    def read(self, count):
        data = bytearray()
        while len(data) < count:
            piece = self.sock.recv(min(count - len(data), 1 << 20))
            assert piece, f"the connection ended after {bytes(data[-200:])}"
            data += piece
        return bytes(data)

    def expect(self, data):
        assert self.read(len(data)) == data
        return self

    def read_to_end(self):
        """Raises if the end is a reset."""
        return b"".join(iter(lambda: self.sock.recv(1 << 20), b""))

    def read_frame(self):
        header = self.read(9)
        return frames(header + self.read(int.from_bytes(header[:3])))[0]

    def half_close(self):
        self.sock.shutdown(socket.SHUT_WR)

    def close(self):
        self.sock.close()

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()


class RawApp:
    """Hands the test each connection that carries a byte, which leaves out the agent's health checks."""

    def __init__(self, greeting=b"", path=None):
        self.port = free_port()
        self._greeting, self._path = greeting, path
        self._arrivals = queue.Queue()
        self.on_arrival = self._arrivals.put
        self._peers = []
        self.listen()

    def listen(self):
        if self._path:
            self._server = socket.create_server(str(self._path), family=socket.AF_UNIX)
        else:
            self._server = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        self._acceptor = threading.Thread(target=self._accept_all, daemon=True)
        self._acceptor.start()

    def stop_listening(self):
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._server.close()

    def accept(self):
        return self._arrivals.get(timeout=PATIENCE)

    def connect(self, port, host="127.0.0.1"):
        """A client's connection, closed with the app's."""
        self._peers.append(client := Peer(socket.create_connection((host, port))))
        return client

    def pair(self, port, opening):
        """A client that has sent `opening`, and the app's end, which has read it."""
        return self.connect(port).send(opening), self.accept().expect(opening)

    def close(self):
        self.stop_listening()
        for peer in self._peers:
            peer.close()

    def _accept_all(self):
        with contextlib.suppress(OSError):
            while True:
                self._peers.append(peer := Peer(self._server.accept()[0]))
                threading.Thread(target=self._await_first_byte, args=(peer,), daemon=True).start()

    def _await_first_byte(self, peer):
        with contextlib.suppress(OSError):
            if self._greeting:
                peer.send(self._greeting)
            if peer.sock.recv(1, socket.MSG_PEEK):
                self.on_arrival(peer)
                return
        peer.close()
