"""One traffic port: its listener, its app address and its connections."""

import asyncio
import errno
from typing import TYPE_CHECKING

from agent.config.settings import Port
from agent.protocols.tracker import Context
from agent.relay.connection import Connection
from agent.relay.dialer import Dialer
from agent.relay.listener import Listener
from agent.relay.side import Side

if TYPE_CHECKING:
    from agent.relay.server import Relay


class TrafficPort:
    def __init__(self, settings: Port, relay: "Relay") -> None:
        self.name = settings.name
        self.relay = relay
        self.context = Context(relay.health_path, recognise=settings.protocol == "auto")
        self.connections: set[Connection] = set()
        self.app_listens = False
        self.dialer = Dialer(settings.app_address, self._dial_failed)
        self.listener = Listener(settings.listen, self._accept, self._note_failure)

    def forget(self, connection: Connection) -> None:
        if connection in self.connections:
            self.connections.remove(connection)
            self.relay.note_closed(connection)

    def _accept(self) -> asyncio.Protocol:
        connection = Connection(self)
        self.connections.add(connection)
        self.relay.note_accepted()
        connection.dial()
        return connection.client

    def _dial_failed(self, app: Side, error: OSError) -> None:
        app.connection.app_unreachable()
        self._note_failure(error)

    def _note_failure(self, error: OSError) -> None:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            self.relay.note_limit("descriptors")
        else:
            self.relay.on_app_doubt()
