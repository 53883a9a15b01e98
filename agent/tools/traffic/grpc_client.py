"""gRPC health calls. Importing this needs the `grpc` extra."""

import os

# gRPC's core would write its own lines, with servers' text in them, straight to stderr.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from agent.base.address import join_host_port
from agent.tools.traffic.causes import Cause, Failure, reset
from agent.tools.traffic.client import Client

CHANNEL_OPTIONS = [
    ("grpc.enable_retries", 0),  # This turns off gRPC's transparent retries too.
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise all channels would share one connection.
    ("grpc.enable_http_proxy", 0),
]
HTTP1_HEADERS = {"connection", "content-type", "host", "te", "upgrade"}
# gRPC gives every broken connection the status UNAVAILABLE. Only the text tells them apart.
CONNECT_CLUES = {
    Cause.UNKNOWN_HOST: ("dns resolution failed", "errors resolving"),
    Cause.REFUSED: ("connection refused",),
    Cause.TLS: ("ssl_error", "certificate", "peer name", "hostname verification", "alpn"),
    Cause.WRONG_PROTOCOL: ("failed parsing http/2", "http1.x server"),
}
RESET_CLUES = ("socket closed", "connection reset", "broken pipe", "end of tcp stream", "stream removed")
Health = health_pb2.HealthCheckResponse


class GrpcClient(Client):
    def is_connecting(self) -> bool:
        return self._channel.get_state() is not grpc.ChannelConnectivity.READY

    async def converse(self) -> None:
        """Make calls until the connection fails. The channel is then dropped, as it would not try again."""
        self._channel = self._open_channel()
        async with self._channel:
            check = health_pb2_grpc.HealthStub(self._channel).Check
            request = health_pb2.HealthCheckRequest(service=self.target.url.path.removeprefix("/"))
            metadata = [
                (name.lower(), value.encode() if name.lower().endswith("-bin") else value)
                for name, value in self.target.headers
                if name.lower() not in HTTP1_HEADERS
            ]
            first_call = True
            while True:
                self.reused = not self.is_connecting()
                began, failure = self.tally.elapsed(), None
                async with self.awaiting_answer():
                    try:
                        status = (await check(request, metadata=metadata)).status
                    except grpc.aio.AioRpcError as error:
                        failure = _explain(error, self.reused)
                    else:
                        if status != Health.SERVING:
                            names = {number: name for name, number in Health.ServingStatus.items()}
                            failure = Failure(Cause.GRPC_NOT_SERVING, names.get(status, str(status)))
                if failure and self.is_connecting():
                    raise failure
                if not self.reused:
                    self.connected()
                    self.tally.now.moves += not first_call
                if failure:
                    self.tally.failed(failure)
                else:
                    self.tally.answered(self.tally.elapsed() - began)
                first_call = False
                await self.turn()

    def _open_channel(self) -> grpc.aio.Channel:
        url = self.target.url
        address = f"dns:///{join_host_port(url.raw_host or '', url.port or 0)}"
        authority = [
            ("grpc.default_authority", v) for name, v in self.target.headers if name.lower() == "host"
        ]
        if not self.target.secure:
            return grpc.aio.insecure_channel(address, [*CHANNEL_OPTIONS, *authority])
        authorities = self.options.authorities
        credentials = grpc.ssl_channel_credentials(authorities.encode() if authorities else None)
        return grpc.aio.secure_channel(address, credentials, [*CHANNEL_OPTIONS, *authority])


def _explain(error: grpc.aio.AioRpcError, reused: bool) -> Failure:
    detail = f"{error.code().name}: {error.details() or ''}"
    text = detail.lower()
    if error.code() is grpc.StatusCode.UNAVAILABLE:
        connecting = "failed to connect to all addresses" in text
        for cause, clues in CONNECT_CLUES.items():
            if (connecting or cause is Cause.UNKNOWN_HOST) and any(clue in text for clue in clues):
                return Failure(cause, detail)
        turned_away = "rst_stream" in text or "goaway" in text
        if not turned_away and any(clue in text for clue in RESET_CLUES):
            return reset(reused and not connecting, detail)
        if connecting:
            return Failure(Cause.UNREACHABLE, detail)
    return Failure(Cause.GRPC_ERROR, detail)
