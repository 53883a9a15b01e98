import contextlib
import socket

import pytest

from agent.relay.private_api import accept


def test_accept_gives_what_the_public_one_would():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        accepted, peer = accept(server)
        with contextlib.closing(accepted):
            assert peer == client.getsockname() == accepted.getpeername()
            assert (accepted.family, accepted.type) == (socket.AF_INET, socket.SOCK_STREAM)
            assert not socket.socket.get_inheritable(accepted)  # or a wrapped app could keep it open
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            accept(server)
