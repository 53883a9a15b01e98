"""Load balancers between a client and two instances. Each moves new connections when it is told to."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import trustme

from benchmarks.machine import program
from tests.support.net import free_port
from tests.support.process import Process

# In bytes a second: 2.4 Mbit/s and 100 Mbit/s.
SLOW, FAST = 300_000, 12_500_000


@dataclass(frozen=True)
class Certificates:
    """PEM files for `localhost`. `pair` has both the key and the certificate."""

    ca: Path
    cert: Path
    key: Path
    pair: Path

    @classmethod
    def issue(cls, folder: Path) -> Self:
        files = cls(*(folder / f"{name}.pem" for name in ("ca", "cert", "key", "pair")))
        authority = trustme.CA()
        leaf = authority.issue_cert("localhost", "127.0.0.1")
        authority.cert_pem.write_to_path(files.ca)
        leaf.cert_chain_pems[0].write_to_path(files.cert)
        leaf.private_key_pem.write_to_path(files.key)
        leaf.private_key_and_cert_chain_pem.write_to_path(files.pair)
        return files


class Balancer(Process):
    """HAProxy in TCP mode. Like a mesh, it moves new connections and leaves open ones where they are.

    It has one port for each port of the app. Given a `pair`, it terminates TLS and offers `alpn`.
    """

    def __init__(
        self, folder: Path, old_ports: Sequence[int], new_ports: Sequence[int], pair: Path | None, alpn: str
    ) -> None:
        self.ports = [free_port() for _ in old_ports]
        self._admin_port, self._new_ports = free_port(), new_ports
        text = f"""
            global
                nbthread 1
                maxconn 2048
                stats socket 127.0.0.1:{self._admin_port} level admin
            defaults
                mode tcp
                retries 0
                timeout connect 30s
                timeout client 5m
                timeout server 5m\n"""
        for port, target in zip(self.ports, old_ports, strict=True):
            text += f"""
            listen port{port}
                bind 127.0.0.1:{port} {f"ssl crt {pair} alpn {alpn}" if pair else ""}
                server app 127.0.0.1:{target}\n"""
        config = folder / "haproxy.cfg"
        config.write_text(text)
        super().__init__([program("haproxy"), "-db", "-f", config], folder / "haproxy.log")

    async def move(self) -> None:
        for port, target in zip(self.ports, self._new_ports, strict=True):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._admin_port)
            with contextlib.closing(writer):
                writer.write(f"set server port{port}/app addr 127.0.0.1 port {target}\n".encode())
                await reader.read()


class Link:
    """A hop that passes resets on, as a packet router does, at `rate` bytes a second for each connection.

    HAProxy turns a reset into an orderly close, and some clients tell the two apart.
    """

    def __init__(self, old_port: int, new_port: int, rate: int) -> None:
        self.port, self._target_port, self._new_port, self._rate = free_port(), old_port, new_port, rate
        self._loop = asyncio.get_running_loop()
        listener = socket.create_server(("127.0.0.1", self.port))
        self._tasks = [asyncio.create_task(self._accept(listener))]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def move(self) -> None:
        self._target_port = self._new_port

    async def _accept(self, listener: socket.socket) -> None:
        with listener:
            listener.setblocking(False)
            while True:
                client, _ = await self._loop.sock_accept(listener)
                self._tasks.append(asyncio.create_task(self._carry(client)))

    async def _carry(self, client: socket.socket) -> None:
        with client, socket.socket() as target:
            target.setblocking(False)
            try:
                await self._loop.sock_connect(target, ("127.0.0.1", self._target_port))
                async with asyncio.TaskGroup() as directions:
                    directions.create_task(self._copy(client, target))
                    directions.create_task(self._copy(target, client))
            except* OSError:
                for end in (client, target):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := await self._loop.sock_recv(source, self._rate // 20):
            await self._loop.sock_sendall(sink, data)
            await asyncio.sleep(len(data) / self._rate)
        sink.shutdown(socket.SHUT_WR)
