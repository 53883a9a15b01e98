"""The real relay on a thread of its own, so that a test can give the lifecycle's orders itself."""

import asyncio
import threading

import uvloop

from agent.base.ports import Address, Port
from agent.relay.server import Relay
from tests.support.net import free_port
from tests.support.settings import make_settings

SETTINGS = {"idle_grace": 60, "ws_reply_wait": 0, "hold": 60}


class Rig:
    def __init__(self, app_port, port=None, **settings):
        self.port, self.closings, self.arrivals = free_port(), [], 0
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.relay = relay = self.call(Relay, make_settings(**SETTINGS | settings), 5000)
        relay.observer, relay.on_app_doubt = self, lambda: None
        addresses = Address("127.0.0.1", self.port), Address("127.0.0.1", app_port)
        self.call(relay.add_port, Port("main", *addresses, **port or {}))
        self.app_listens(True)

    def call(self, function, *arguments):
        async def run():
            return function(*arguments)

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result(30)

    def app_listens(self, listens):
        return self.call(self.relay.set_app_listens, "main", listens, "127.0.0.1")

    def tell_all(self, order):
        self.call(lambda: [getattr(each, order)() for each in list(self.relay.open_connections)])

    @property
    def figures(self):
        return self.call(self.relay.figures)

    @property
    def edited(self):
        return self.call(lambda: sum(bool(each.editor) for each in self.relay.open_connections))

    def close(self):
        errors = self.figures.errors
        self.call(self.relay.close)
        buffered = self.figures.buffered_bytes
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert (errors, buffered) == (0, 0)

    # As the relay's observer.

    def client_arrived(self):
        self.arrivals += 1

    def connection_closed(self, connection, closing):
        self.closings.append(closing)

    def connection_opened(self, connection):
        pass

    def pace_changed(self, connection):
        pass
